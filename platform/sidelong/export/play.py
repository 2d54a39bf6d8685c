"""`sidelong play`: an agent acting, with the expert it follows at each step."""

import itertools
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from sidelong.agent.loaded import LoadedAgent
from sidelong.config.environments import Environment
from sidelong.config.learning import Evaluation
from sidelong.errors import SidelongError, cause
from sidelong.results.text import short
from sidelong.streams.environments.episodes import Episodes
from sidelong.streams.environments.making import Description, describe, open_episodes, with_exact_id

MAX_STEPS = Evaluation().max_steps
"""For an environment that declares no time limit of its own."""
MAX_FRAMES = 1000
"""Of each episode. Frames are held in memory until the film is written."""
_SIDE, _CAPTION = 320, 44


@dataclass
class Episode:
    total: float = 0.0
    """The environment's own return."""
    experts: list[str] = field(default_factory=list)
    """The one that was followed at each step."""
    frames: list[Image.Image] = field(default_factory=list)
    finished: bool = False

    def __str__(self) -> str:
        followed = ", ".join(f"{name} x{count}" for name, count in Counter(self.experts).items())
        text = f"return {self.total:.3f} in {len(self.experts)} steps, following {followed}"
        if not self.finished:
            text += "; cut off, as the environment declares no time limit"
        if 0 < len(self.frames) < len(self.experts):
            text += f"; the first {len(self.frames)} steps were filmed"
        return text


def play(agent: LoadedAgent, task: Environment, episodes: int, seed: int, film: bool) -> Iterator[Episode]:
    task = with_exact_id(task)
    description = describe(task)
    if reason := agent.agent.shape.mismatch(description.shape):
        raise SidelongError(f"the agent does not fit {task.label}: {reason}.")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    drawing = {}
    if film:
        _check_it_can_be_filmed(task)
        drawing["render_mode"] = "rgb_array"
    game = open_episodes(task, scoring=True, bypass=agent.agent.shape.normalised, **drawing)
    agent.seed(seed)
    with closing(game.env):
        for number in range(episodes):
            title = f"episode {number + 1}" if film else None
            yield _play_one(agent, game, description, seed + number, title)


def _play_one(
    agent: LoadedAgent, game: Episodes, description: Description, seed: int, title: str | None
) -> Episode:
    """One of the environment's own episodes, through any lost lives. Given a title, it is filmed."""
    episode, adapter = Episode(), description.adapter
    observation, state = game.reset(seed), None
    for count in itertools.count(1) if description.step_limit else range(1, MAX_STEPS + 1):
        decision = agent.act(observation, state, actions=description.shape.size, adapter=adapter)
        expert = short(agent.tasks[decision.task[0]]) + ("" if decision.known[0] else " (none of my tasks)")
        episode.experts.append(expert)
        if title and count <= MAX_FRAMES:
            episode.frames.append(_frame(game.env.render(), f"{title}, step {count}\nexpert: {expert}"))
        step = game.step(decision.choice[0, ...] if adapter.box else int(decision.choice[0]))
        episode.total += step.own_reward
        episode.finished = step.own_ended
        if episode.finished:
            break
        observation, state = (game.reset(), None) if step.terminated else (step.observation, decision.state)
    return episode


def _check_it_can_be_filmed(task: Environment) -> None:
    try:
        with closing(open_episodes(task, render_mode="rgb_array").env) as env:
            env.reset()
            _frame(env.render(), "")
    except Exception as error:  # A user's environment can fail in any way.
        raise SidelongError(f"--gif: {task.label} cannot be drawn as an rgb_array: {cause(error)}") from error


def _frame(pixels: Any, caption: str) -> Image.Image:
    view = Image.fromarray(pixels)
    view = view.resize((view.width * _SIDE // view.height, _SIDE))
    frame = Image.new("RGB", (max(_SIDE, view.width), _SIDE + _CAPTION), "white")
    frame.paste(view)
    ImageDraw.Draw(frame).text((6, _SIDE + 4), caption, "black", ImageFont.load_default(14))
    return frame


def save_gif(episodes: list[Episode], path: Path) -> None:
    first, *rest = (frame for episode in episodes for frame in episode.frames)
    path.parent.mkdir(parents=True, exist_ok=True)
    first.save(path, "GIF", save_all=True, append_images=rest, duration=250, loop=0)

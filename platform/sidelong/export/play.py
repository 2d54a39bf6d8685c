"""`sidelong play`: an agent acting, with the expert it follows at each step."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from sidelong.agent.loaded import LoadedAgent
from sidelong.config.environments import Environment
from sidelong.errors import SidelongError, cause
from sidelong.results.text import short
from sidelong.streams.environments.episodes import Episodes
from sidelong.streams.environments.making import (
    Description,
    describe,
    open_episodes,
    own_actions,
    with_exact_id,
)

MAX_STEPS = 1000
"""For an environment that declares no time limit of its own."""
_SIDE, _CAPTION = 320, 44


@dataclass
class Episode:
    total: float
    experts: list[str]
    frames: list[Image.Image]

    def __str__(self) -> str:
        followed = ", ".join(f"{name} x{count}" for name, count in Counter(self.experts).items())
        return f"return {self.total:.3f} in {len(self.experts)} steps, following {followed}"


def _frame(pixels: Any, caption: str) -> Image.Image:
    view = Image.fromarray(pixels)
    view = view.resize((view.width * _SIDE // view.height, _SIDE))
    frame = Image.new("RGB", (max(_SIDE, view.width), _SIDE + _CAPTION), "white")
    frame.paste(view)
    ImageDraw.Draw(frame).text((6, _SIDE + 4), caption, "black", ImageFont.load_default(14))
    return frame


def _check_it_can_be_filmed(task: Environment) -> None:
    try:
        with closing(open_episodes(task, render_mode="rgb_array").env) as env:
            env.reset()
            _frame(env.render(), "")
    except Exception as error:  # A user's environment can fail in any way.
        raise SidelongError(f"--gif: {task.label} cannot be drawn as an rgb_array: {cause(error)}") from error


def play(agent: LoadedAgent, task: Environment, episodes: int, seed: int, film: bool) -> Iterator[Episode]:
    """Whole episodes of the environment's own, with its own returns."""
    task = with_exact_id(task)
    description = describe(task)
    if reason := agent.agent.shape.mismatch(description.shape):
        raise SidelongError(f"the agent does not fit {task.label}: {reason}.")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    drawing = {"render_mode": "rgb_array"} if film else {}
    if film:
        _check_it_can_be_filmed(task)
    game = open_episodes(task, True, **drawing)
    agent.seed(seed)
    with closing(game.env):
        for number in range(episodes):
            yield _play_one(
                agent, game, description, seed + number, f"episode {number + 1}" if film else None
            )


def _play_one(
    agent: LoadedAgent, game: Episodes, description: Description, seed: int, title: str | None
) -> Episode:
    """With a title, the episode is filmed."""
    episode, observation, state = Episode(0, [], []), game.reset(seed), None
    while description.step_limit or len(episode.experts) < MAX_STEPS:
        inputs = description.adapter.observations(observation)
        decision = agent.act(inputs, state, actions=description.shape.size)
        expert = short(agent.tasks[decision.task[0]]) + ("" if decision.known[0] else " (none of my tasks)")
        episode.experts.append(expert)
        if title:
            caption = f"{title}, step {len(episode.experts)}\nexpert: {expert}"
            episode.frames.append(_frame(game.env.render(), caption))
        step = game.step(own_actions(description.adapter, decision.choice)[0])
        episode.total += step.own_reward
        if step.own_ended:
            break
        observation, state = (game.reset(), None) if step.terminated else (step.observation, decision.state)
    return episode


def save_gif(episodes: list[Episode], path: Path) -> None:
    first, *rest = (frame for episode in episodes for frame in episode.frames)
    path.parent.mkdir(parents=True, exist_ok=True)
    first.save(path, "GIF", save_all=True, append_images=rest, duration=250, loop=0)

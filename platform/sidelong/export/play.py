"""`sidelong play`: an agent acting, with the expert it follows at each step."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
from PIL import Image, ImageDraw, ImageFont

from sidelong.agent.loaded import LoadedAgent
from sidelong.config.environments import Environment
from sidelong.errors import SidelongError, cause
from sidelong.results.text import short
from sidelong.streams.environments.making import make, shape_of, with_exact_id

MAX_STEPS = 1000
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


def _filmed(task: Environment) -> gym.Env:
    try:
        env = make(task, render_mode="rgb_array")
        env.reset()
        _frame(env.render(), "")
    except Exception as error:  # A user's environment can fail in any way.
        raise SidelongError(f"--gif: {task.label} cannot be drawn as an rgb_array: {cause(error)}") from error
    return env


def play(agent: LoadedAgent, task: Environment, episodes: int, seed: int, film: bool) -> Iterator[Episode]:
    task = with_exact_id(task)
    shape = shape_of(task)
    if reason := agent.agent.shape.mismatch(shape):
        raise SidelongError(f"the agent does not fit {task.label}: {reason}.")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    env = _filmed(task) if film else make(task)
    agent.seed(seed)
    for number in range(episodes):
        observation, _ = env.reset(seed=seed + number)
        episode, state, ended = Episode(0, [], []), None, False
        while not ended and len(episode.experts) < MAX_STEPS:
            decision = agent.act(observation, state, actions=shape.size)
            expert = short(agent.tasks[decision.task[0]]) + (
                "" if decision.known[0] else " (none of my tasks)"
            )
            episode.experts.append(expert)
            if film:
                episode.frames.append(
                    _frame(
                        env.render(), f"episode {number + 1}, step {len(episode.experts)}\nexpert: {expert}"
                    )
                )
            observation, reward, terminated, truncated, _ = env.step(decision.choice[0])
            episode.total += float(reward)
            state, ended = decision.state, terminated or truncated
        yield episode
    env.close()


def save_gif(episodes: list[Episode], path: Path) -> None:
    first, *rest = (frame for episode in episodes for frame in episode.frames)
    path.parent.mkdir(parents=True, exist_ok=True)
    first.save(path, "GIF", save_all=True, append_images=rest, duration=250, loop=0)

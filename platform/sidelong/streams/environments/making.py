"""Making one Gymnasium environment, with its spaces in the form that agents use."""

import importlib
import sys
import warnings
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformAction, TransformObservation

from sidelong.catalog import imported, is_import_path
from sidelong.config.environments import Environment
from sidelong.errors import SidelongError, cause, suggestion
from sidelong.shapes import Inputs, Part, Shape


def registered(name: str) -> str | None:
    """The Gymnasium id that `name` spells, in any letter case."""
    import minigrid  # noqa: F401  (registers its environments)

    if name in gym.registry:
        return name
    return next((known for known in gym.registry if known.lower() == name.strip().lower()), None)


def with_exact_id(task: Environment) -> Environment:
    module, colon, name = task.env.partition(":")
    if colon and (module.endswith(".py") or "/" in module):
        meant = module.removesuffix(".py").removeprefix("./").replace("/", ".")
        raise SidelongError(f"tasks: {module} is a file's name. Name its module: {meant}:{name}")
    if colon:
        return task
    if exact := registered(task.env):
        return task.model_copy(update={"env": exact})
    raise SidelongError(
        f"tasks: unknown environment {task.env!r}.{suggestion(task.env, gym.registry)} "
        "For your own, in a file mine.py beside the experiment, write mine:Class or mine:Id."
    )


def make_raw(task: Environment, **extra: Any) -> gym.Env:
    """The environment as the user described it."""
    module, _, name = task.env.rpartition(":")
    registered(name)
    with warnings.catch_warnings(action="ignore"):
        defined = dir(importlib.import_module(module)) if is_import_path(task.env) else []
        if defined and hasattr(sys.modules[module], name):
            env = imported(task.env)(**task.kwargs, **extra)
        elif defined and not any(name in (key, key.rpartition("-v")[0]) for key in gym.registry):
            hint = suggestion(name, [*defined, *gym.registry])
            raise SidelongError(f"{module} neither defines nor registers {name!r}.{hint}")
        else:
            env = gym.make(name, disable_env_checker=True, **task.kwargs, **extra)
    for wrapper in task.wrappers:
        env = imported(wrapper.name)(env, **wrapper.kwargs)
    return env


def make(task: Environment, **extra: Any) -> gym.Env:
    """The environment with one array for an observation, and with actions clipped to its bounds."""
    return _adapted(make_raw(task, **extra))[0]


def shape_of(task: Environment) -> Shape:
    """The task's spaces, after a check that it really resets and steps."""
    try:
        env, shape = _adapted(make_raw(task))
        observation, _ = env.reset(seed=0)
        _, _, _, _, _ = env.step(env.action_space.sample())
        env.close()
        if np.shape(observation) != shape.inputs.shape:
            raise ValueError(f"it declares {shape.inputs} but gives {list(np.shape(observation))}")
    except Exception as error:  # A user's environment can fail in any way.
        raise SidelongError(f"tasks: {task.label} does not work: {cause(error)}") from error
    return shape


def _adapted(env: gym.Env) -> tuple[gym.Env, Shape]:
    env, inputs = _adapt_observations(env)
    space = env.action_space
    if isinstance(space, spaces.Discrete):
        start, count = int(space.start), int(space.n)
        env = TransformAction(env, lambda action: int(action) + start, spaces.Discrete(count))
        return env, Shape(inputs, "discrete", count)
    if not isinstance(space, spaces.Box):
        raise ValueError(f"actions must be Discrete or Box, not {space}")
    low, high = space.low.ravel(), space.high.ravel()
    bounds = tuple(
        (float(a + b) / 2, float(b - a) / 2) if np.isfinite([a, b]).all() else (0.0, 1.0)
        for a, b in zip(low, high, strict=True)
    )
    env = TransformAction(
        env,
        lambda action: np.clip(action, low, high).reshape(space.shape).astype(space.dtype),
        spaces.Box(low, high, dtype=np.float32),
    )
    return env, Shape(inputs, "continuous", len(low), bounds)


def _is_text(space: gym.Space) -> bool:
    from minigrid.core.mission import MissionSpace

    return isinstance(space, spaces.Text | MissionSpace)


def _is_pixels(space: gym.Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) in (2, 3)


def _adapt_observations(env: gym.Env) -> tuple[gym.Env, Inputs]:
    """Text never reaches the agent: MiniGrid's mission would give the task away."""
    from minigrid.minigrid_env import MiniGridEnv

    space, core = env.observation_space, env.unwrapped
    if isinstance(space, spaces.Dict):
        usable = {key: part for key, part in space.items() if not _is_text(part)}
        keys = ["image"] if isinstance(core, MiniGridEnv) and "image" in usable else sorted(usable)
        if len(keys) > 1:
            return _flatten_dict(env, {key: usable[key] for key in keys})
        space = usable[keys[0]]
        env = TransformObservation(env, lambda observation: observation[keys[0]], space)
    if _is_pixels(space):
        shape = tuple(map(int, space.shape or ()))
        if isinstance(core, MiniGridEnv) and shape[0] <= max(core.width, core.agent_view_size):
            return env, Inputs("grid", shape)
        if len(shape) == 3 and shape[0] < min(shape[1:]):  # Channels or stacked frames come first.
            shape = (*shape[1:], shape[0])
            moved = spaces.Box(0, 255, shape, np.uint8)
            env = TransformObservation(env, lambda image: np.moveaxis(image, 0, -1), moved)
        return env, Inputs("image", shape)
    size = spaces.flatdim(space)
    env = TransformObservation(
        env, lambda x: np.asarray(spaces.flatten(space, x), np.float32), _vectors(size)
    )
    return env, Inputs("vector", (size,))


def _vectors(size: int) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, (size,), np.float32)


def _flatten_dict(env: gym.Env, members: dict[str, gym.Space]) -> tuple[gym.Env, Inputs]:
    def flatten(observation: dict[str, Any]) -> np.ndarray:
        pieces: list[Any] = [spaces.flatten(part, observation[key]) for key, part in members.items()]
        return np.concatenate(pieces, dtype=np.float32)

    parts = tuple(
        Part(key, spaces.flatdim(part), 255.0 if _is_pixels(part) else 1.0) for key, part in members.items()
    )
    size = sum(part[1] for part in parts)
    return TransformObservation(env, flatten, _vectors(size)), Inputs("vector", (size,), parts)

"""Making the environment that a task names, and finding out what it takes and gives."""

import importlib
import sys
import warnings
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import load_env_creator

from sidelong.adapters import Adapter
from sidelong.catalog import imported, is_import_path
from sidelong.config.environments import Environment
from sidelong.errors import SidelongError, cause, suggestion
from sidelong.shapes import Shape
from sidelong.streams.environments import wrappers
from sidelong.streams.environments.actions import describe_actions
from sidelong.streams.environments.episodes import Episodes
from sidelong.streams.environments.minigrids import view_of
from sidelong.streams.environments.observations import describe_observations, saturates


@dataclass(frozen=True)
class Description:
    shape: Shape
    adapter: Adapter
    step_limit: int | None
    """Of one episode. Where it varies, as in BabyAI, others may be longer."""
    saturating: bool
    """Whether its first observations hold numbers too large for a network that does not normalise them."""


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


def open_episodes(task: Environment, scoring: bool = False, bypass: bool = True, **extra: Any) -> Episodes:
    """The environment with its own observations and actions, as a saved agent plays it.

    Args:
        scoring: Whether each of its own episodes is played to the end.
        bypass: Whether the agent does the work of any NormalizeObservation wrapper.
        extra: Further keyword arguments of the environment.
    """
    env, named = _construct(task, extra)
    if not isinstance(env, gym.Env):
        raise SidelongError(f"it is a {type(env).__name__}, and must be a subclass of gymnasium.Env.")
    own = wrappers.own_layer(env, named)
    for wrapper in task.wrappers:
        env = imported(wrapper.name)(env, **wrapper.kwargs)
    if bypass:
        wrappers.bypass_normalisers(env)
    return Episodes(env, own, scoring)


def _construct(task: Environment, extra: dict[str, Any]) -> tuple[gym.Env, object]:
    """The environment without the task's wrappers, and the class or function that made it."""
    module, _, name = task.env.rpartition(":")
    registered(name)
    kwargs = deepcopy(task.kwargs) | extra  # Copies must not share a list that they change.
    with warnings.catch_warnings(action="ignore"):
        defined = dir(importlib.import_module(module)) if is_import_path(task.env) else []
        if defined and hasattr(sys.modules[module], name):
            named = imported(task.env)
            return named(**kwargs), named
        if defined and not any(name in (key, key.rpartition("-v")[0]) for key in gym.registry):
            hint = suggestion(name, [*defined, *gym.registry])
            raise SidelongError(f"{module} neither defines nor registers {name!r}.{hint}")
        env = gym.make(name, disable_env_checker=True, **kwargs)
    entry_point = env.unwrapped.spec.entry_point if env.unwrapped.spec else None
    return env, load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point


def describe(task: Environment) -> Description:
    """The task's spaces and time limit, after a check that it really resets and steps."""
    try:
        episodes = open_episodes(task)
        with closing(episodes.env):
            return _describe(episodes)
    except Exception as error:  # A user's environment can fail in any way.
        raise SidelongError(f"tasks: {task.label} does not work: {cause(error)}") from error


def _describe(episodes: Episodes) -> Description:
    env = episodes.env
    view = view_of(env)
    wrappers.check_normalisers(env)
    first = deepcopy(episodes.reset(seed=0))
    limit = wrappers.step_limit(env)
    samples = [first, episodes.step(wrappers.plain_action(env.action_space)).observation]
    inputs, entries = describe_observations(env.observation_space, samples, view)
    shape, adapter = describe_actions(env.action_space, inputs, entries)
    batch = adapter.stack([adapter.arrays(sample) for sample in samples])
    shape = replace(shape, normalised=bool(wrappers.normalisers(env)))
    return Description(shape, adapter, limit, saturates(inputs, batch))


def shape_of(task: Environment) -> Shape:
    return describe(task).shape


def own_actions(adapter: Adapter, choices: np.ndarray) -> list[Any]:
    """An action for each environment: a Python integer, or an array of its own."""
    actions = adapter.actions(choices)
    return [actions[row, ...] for row in range(len(actions))] if adapter.box else actions.tolist()


class Adapted(gym.Wrapper):
    """An environment in the agent's layout. Its `info` holds only `own_reward` and `own_ended`."""

    def __init__(self, episodes: Episodes, description: Description) -> None:
        super().__init__(episodes.env)
        self._episodes, self._adapter = episodes, description.adapter
        inputs, box = self._adapter.inputs, self._adapter.box
        low, high = (-np.inf, np.inf) if inputs.kind == "vector" else (0, 255)
        self.observation_space = spaces.Box(low, high, inputs.shape, self._adapter.dtype)
        if box:
            with np.errstate(over="ignore"):
                lowest, highest = (limit.astype(np.float32) for limit in box.limits)
            self.action_space = spaces.Box(lowest, highest)
        else:
            self.action_space = spaces.Discrete(description.shape.size)

    def _observe(self, observation: Any) -> np.ndarray:
        return self._adapter.stack([self._adapter.arrays(observation)])[0]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        return self._observe(self._episodes.reset(seed, options)), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        choices = np.reshape(action, (1, -1) if self._adapter.box else 1)
        step = self._episodes.step(own_actions(self._adapter, choices)[0])
        info = {"own_reward": step.own_reward, "own_ended": step.own_ended}
        return self._observe(step.observation), step.reward, step.terminated, step.truncated, info


def make(task: Environment, **extra: Any) -> gym.Env:
    """One Gymnasium environment that gives the network's inputs and takes the policy's choices."""
    description = describe(task)
    return Adapted(open_episodes(task, **extra), description)

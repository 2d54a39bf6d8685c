"""An environment's own rewards and episodes, followed beneath the wrappers that change them."""

from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from sidelong.streams.environments.wrappers import layers, step_limit

_PLAIN_NUMBERS = frozenset({int, float, np.float64})


class Transition(NamedTuple):
    """One step of one environment. The first four fields are as its wrappers give them."""

    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    own_reward: float
    own_ended: bool


class Recorder:
    """Watches one layer of an environment.

    It replaces the layer's two methods. As a wrapper, it would come between the user's wrappers and
    the attributes that they read and set on `self.env`.
    """

    def __init__(self, layer: Any) -> None:
        self._step, self._reset = layer.step, layer.reset
        layer.step, layer.reset = self.step, self.reset
        self.earned = 0.0
        """Since this was last set to zero."""
        self.pays_numbers = True
        """False if rewards are vectors, which a wrapper must then turn into the number to report."""
        self.ended = False
        self.resets = 0
        self.plays_on = False
        """While this is true, a reset only repeats the latest observation."""
        self._latest: Any = None

    def step(self, action: Any) -> Any:
        earned, resets = self.earned, self.resets  # An environment may call its own `step` and `reset`.
        result = self._step(action)
        observation, reward, terminated, truncated, _ = result
        if type(reward) in _PLAIN_NUMBERS:
            self.earned = earned + reward
        elif np.asarray(reward).size == 1:
            self.earned = earned + _number(reward)
        else:
            self.pays_numbers = False
        self.ended, self.resets = bool(terminated or truncated), resets
        # Some of MiniGrid's wrappers replace the entries of this very dict.
        self._latest = observation.copy() if type(observation) is dict else observation
        return result

    def reset(self, *arguments: Any, **options: Any) -> Any:
        if self.plays_on and not self.ended:
            return self._latest, {}
        earned = self.earned
        result = self._reset(*arguments, **options)
        self.earned, self.ended = earned, False
        self.resets += 1
        return result


class Episodes:
    """A wrapped environment that also reports what the environment itself paid, and when it ended.

    Args:
        env: The environment with all its wrappers.
        own: The layer of it whose rewards and episodes count.
        scoring: Whether to play each of its own episodes to the end, even where a wrapper would
            restart it early, as AtariPreprocessing does after a lost life.
    """

    def __init__(self, env: gym.Env, own: gym.Env, scoring: bool = False) -> None:
        self.env, self._scoring = env, scoring
        self._recorder = Recorder(own)
        self._next_start: list[Any] = []
        """The next episode's first observation, if the environment has already been reset for it."""
        self._steps_left: int | None = None

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """The first observation of the learner's next episode, which may be the next life."""
        if self._next_start and seed is None and not options:
            return self._next_start.pop()
        self._next_start.clear()
        arguments: dict[str, Any] = {"seed": seed} | ({"options": options} if options else {})
        resets, self._recorder.earned = self._recorder.resets, 0.0
        observation, _ = self.env.reset(**arguments)
        if self._recorder.resets == resets:
            observation = self._reset_beneath_life_wrapper(arguments)
        # A TimeLimit above a life wrapper would start again with each life.
        self._steps_left = step_limit(self.env) if self._scoring else None
        return observation

    def _reset_beneath_life_wrapper(self, arguments: dict[str, Any]) -> Any:
        """Start a new game where a life wrapper, unaware of a time limit, only went on with the old one."""
        resets = self._recorder.resets
        for layer in reversed(layers(self.env)[:-1]):
            layer.reset(**arguments)
            if self._recorder.resets > resets:
                break
        self._recorder.earned = 0.0
        return self.env.reset(**arguments)[0]

    def step(self, action: Any) -> Transition:
        recorder = self._recorder
        observation, reward, terminated, truncated, _ = self.env.step(action)
        reward = float(reward) if type(reward) in _PLAIN_NUMBERS else _number(reward)
        terminated, truncated = bool(terminated), bool(truncated)
        if self._steps_left is not None:
            self._steps_left -= 1
            truncated = truncated or self._steps_left <= 0
        own_ended = truncated or (terminated and recorder.ended)
        if terminated and not own_ended:
            observation = deepcopy(observation)
            own_ended = self._start_next_life()
        own_reward = recorder.earned if recorder.pays_numbers else reward
        recorder.earned = 0.0
        return Transition(observation, reward, terminated, truncated, own_reward, own_ended)

    def _start_next_life(self) -> bool:
        """Reset after an end that a wrapper made. Only that shows whether the own episode is over too."""
        recorder, resets = self._recorder, self._recorder.resets
        recorder.plays_on = self._scoring
        observation, _ = self.env.reset()
        recorder.plays_on = False
        if recorder.ended:  # The steps that wrappers take in a reset were its last.
            return True
        self._next_start.append(observation)
        return recorder.resets > resets


def _number(reward: Any) -> float:
    if np.asarray(reward).size != 1:
        raise ValueError(f"a reward must be one number, not {reward}")
    return float(np.asarray(reward).item())

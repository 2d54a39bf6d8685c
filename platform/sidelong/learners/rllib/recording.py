"""A task as RLlib's env runners step it, with a record of what happened in it."""

from dataclasses import dataclass, field
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from ray.rllib.env.env_context import EnvContext

from sidelong.learners.rllib.module import gym_spaces
from sidelong.seeds import environment_seeds
from sidelong.streams.environments.making import Adapted, open_episodes


@dataclass
class Episode:
    start: int
    """The step of the stage at which it began."""
    earned: float = 0.0
    """The environment's own return, so far."""


@dataclass
class Record:
    """What one copy of the environment has done since it was last asked."""

    observations: list[np.ndarray] = field(default_factory=list)
    """One for each step: the observation that was acted on."""
    previous: list[np.ndarray] = field(default_factory=list)
    """The observation before each of those. At an episode's start it is the same one."""
    finished: list[Episode] = field(default_factory=list)
    unfinished: Episode | None = None


class RecordedEnv(gym.Wrapper):
    """One copy of a task's environment. RLlib makes it from `env_config`, on whichever worker samples."""

    def __init__(self, config: EnvContext) -> None:
        super().__init__(Adapted(open_episodes(config["source"]), config["description"]))
        self.observation_space, actions = gym_spaces(config["shape"])
        if isinstance(actions, gym.spaces.Box):  # SAC stretches its actions over it, so it must be finite.
            self.action_space = actions
        self._names = (*config["names"], config.worker_index)
        self._copies: int = config["copies"]
        self._clock: int = config["first_step"]
        self._record = Record()
        self._budget_spent = False

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            # RLlib's seeds are consecutive, so its runners would share layouts, and might meet a test's.
            (seed,) = environment_seeds("train", 1, *self._names, seed)
        observation, _ = self.env.reset(seed=seed, options=options)
        self._latest = self._previous = observation
        return observation, {}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        record = self._record
        if not self._budget_spent:
            record.unfinished = record.unfinished or Episode(self._clock)
            record.observations.append(self._latest)
            record.previous.append(self._previous)
            self._previous, self._latest = self._latest, observation
            self._clock += self._copies
        if record.unfinished:
            record.unfinished.earned += info["own_reward"]
            if info["own_ended"]:
                record.finished.append(record.unfinished)
                record.unfinished = None
        return observation, reward, terminated, truncated, {}

    def take_record(self) -> Record:
        record, self._record = self._record, Record(unfinished=self._record.unfinished)
        return record

    def set_clock(self, step: int) -> None:
        """Say how far the stage is. Until the next call, this copy assumes that the others keep its pace."""
        self._clock = step

    def spend_budget(self) -> None:
        """From now on, only follow the episode in progress to its end."""
        self._budget_spent = True

    def is_in_episode(self) -> bool:
        return self._record.unfinished is not None

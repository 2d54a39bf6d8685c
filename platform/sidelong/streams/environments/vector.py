"""Many copies of an environment stepped together, on EnvPool where it is faithful.

Both backends reset a copy on the step after its episode ends, and ignore that step's action.
"""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple, Protocol

import numpy as np

from sidelong.config.environments import Environment
from sidelong.errors import SidelongError
from sidelong.streams.environments.episodes import Episodes, Transition
from sidelong.streams.environments.making import open_episodes, own_actions
from sidelong.streams.environments.wrappers import stagger_fixed_seeds
from sidelong.streams.tasks import Task

FAITHFUL = frozenset(
    f"MiniGrid-{name}-v0"
    for family, sizes in {
        "Empty-": ("5x5", "6x6", "8x8", "16x16", "Random-5x5", "Random-6x6"),
        "DoorKey-": ("5x5", "6x6", "8x8", "16x16"),
        "LavaGap": ("S5", "S6", "S7"),
        "SimpleCrossing": ("S9N1", "S9N2", "S9N3", "S11N5"),
        "LavaCrossing": ("S9N1", "S9N2", "S9N3", "S11N5"),
        "DistShift": ("1", "2"),
        "Unlock": ("", "Pickup"),
    }.items()
    for name in (family + size for size in sizes)
)
"""Where EnvPool matches the minigrid package in layouts and in steps: see tests/streams/test_parity.py."""


class Step(NamedTuple):
    """One step of N copies. Each field is [N, ...]."""

    observations: np.ndarray
    rewards: np.ndarray
    """What the learner is paid, after any wrappers."""
    ended: np.ndarray
    """Whether the learner's episode ended, as it may when a life is lost."""
    timeouts: np.ndarray
    """Whether it ended only by its time limit."""
    own_rewards: np.ndarray
    """What the environment itself paid. Reported returns are sums of these."""
    own_ended: np.ndarray
    """Whether the environment's own episode ended. Then `ended` is true too."""


class VectorEnv(Protocol):
    def reset(self) -> np.ndarray: ...

    def step(self, actions: np.ndarray, copies: np.ndarray | None = None) -> Step:
        """Step all copies, or only the given ones."""

    def close(self) -> None: ...


def backend_for(task: Environment) -> str:
    plain = task.env in FAITHFUL and not task.kwargs and not task.wrappers
    return "envpool" if plain and find_spec("envpool") else "gymnasium"


class Pool:
    """Copies in EnvPool's C++."""

    def __init__(self, task: Environment, seeds: list[int]) -> None:
        import envpool

        self.pool: Any = envpool.make_gymnasium(task.env, num_envs=len(seeds), num_threads=1, seed=seeds)
        self._all = self.pool.all_env_ids
        self._columns = [self.pool._state_keys.index(key) for key in ("obs:image", "reward", "done", "trunc")]

    def reset(self) -> np.ndarray:
        return self.pool.reset()[0]["image"]

    def step(self, actions: np.ndarray, copies: np.ndarray | None = None) -> Step:
        # The public step spends a quarter of its time building dictionaries.
        ids = self._all if copies is None else copies.astype(np.int32)
        self.pool._send([ids, ids, actions.astype(np.int32)])
        state = self.pool._recv()
        image, reward, done, timeout = self._columns
        # EnvPool calls success on the very last step a timeout; minigrid calls it an end.
        rewards, ended = state[reward], state[done]
        return Step(state[image], rewards, ended, state[timeout] & (rewards == 0), rewards, ended)

    def close(self) -> None:
        self.pool.close()


class Vector:
    """Copies in Python, stepped in turn. Their `info` is never read, so it may hold anything."""

    def __init__(self, task: Task, seeds: list[int], scoring: bool = False) -> None:
        assert task.adapter, "the curriculum gives each environment its adapter"
        self._name, self._adapter, self._seeds = task.name, task.adapter, seeds
        self._copies = [open_episodes(task.source, scoring) for _ in seeds]
        self._ended = [False] * len(seeds)
        if scoring:
            stagger_fixed_seeds([copy.env for copy in self._copies])

    def reset(self) -> np.ndarray:
        self._ended = [False] * len(self._copies)
        starts = (copy.reset(seed) for copy, seed in zip(self._copies, self._seeds, strict=True))
        return self._adapter.stack([self._adapter.arrays(start) for start in starts])

    def step(self, actions: np.ndarray, copies: np.ndarray | None = None) -> Step:
        indices = range(len(self._copies)) if copies is None else copies.tolist()
        observations, steps, ended = [], [], self._ended
        for index, action in zip(indices, own_actions(self._adapter, actions), strict=True):
            copy = self._copies[index]
            step = _restart(copy) if ended[index] else copy.step(action)
            ended[index] = step.terminated or step.truncated
            observations.append(self._adapter.arrays(step.observation))
            steps.append(step)
        _, *columns = zip(*steps, strict=True)
        rewards, terminated, truncated, own_rewards, own_ended = map(np.array, columns)
        if not np.isfinite(rewards).all():
            raise SidelongError(
                f"{self._name} paid a reward that is infinite or NaN, which nothing can learn."
            )
        inputs, timeouts = self._adapter.stack(observations), truncated & ~terminated
        return Step(inputs, rewards, terminated | truncated, timeouts, own_rewards, own_ended)

    def close(self) -> None:
        for copy in self._copies:
            copy.env.close()


def _restart(copy: Episodes) -> Transition:
    return Transition(copy.reset(), 0.0, False, False, 0.0, False)


class Several:
    """Different tasks side by side, for joint training."""

    def __init__(self, batches: list[VectorEnv], sizes: list[int]) -> None:
        self.batches = batches
        self._owners = np.repeat(np.arange(len(sizes)), sizes)
        self._firsts = np.cumsum(sizes) - sizes

    def reset(self) -> np.ndarray:
        return np.concatenate([batch.reset() for batch in self.batches])

    def step(self, actions: np.ndarray, copies: np.ndarray | None = None) -> Step:
        owners = self._owners if copies is None else self._owners[copies]
        steps = []
        for number, (batch, first) in enumerate(zip(self.batches, self._firsts, strict=True)):
            rows = owners == number
            if rows.any():
                steps.append(batch.step(actions[rows], None if copies is None else copies[rows] - first))
        as_asked = owners.argsort(kind="stable").argsort()
        return Step(*(np.concatenate(column)[as_asked] for column in zip(*steps, strict=True)))

    def close(self) -> None:
        for batch in self.batches:
            batch.close()


def open_environments(
    copies: Sequence[tuple[Task, int]], seeds: list[int], scoring: bool = False
) -> VectorEnv:
    """So many copies of each task, with one seed for each copy.

    Args:
        scoring: Whether each copy is to play one of the environment's own episodes, to its end.
    """
    remaining = iter(seeds)
    batches: list[VectorEnv] = []
    for task, count in copies:
        own_seeds = [next(remaining) for _ in range(count)]
        on_envpool = task.backend == "envpool"
        batches.append(Pool(task.source, own_seeds) if on_envpool else Vector(task, own_seeds, scoring))
    return batches[0] if len(batches) == 1 else Several(batches, [count for _, count in copies])

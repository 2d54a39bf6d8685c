"""Many copies of an environment stepped together, on EnvPool where it is faithful.

Both backends reset a copy on the step after its episode ends, and ignore that step's action.
"""

from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium.vector import SyncVectorEnv

from sidelong.config.environments import Environment
from sidelong.streams.environments.making import make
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
"""Where EnvPool matches the minigrid package in layouts and in steps: see tests/rl/test_parity.py."""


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
    def __init__(self, task: Environment, seeds: list[int]) -> None:
        self.envs, self.seeds = SyncVectorEnv([partial(make, task)] * len(seeds)), seeds

    def reset(self) -> np.ndarray:
        return self.envs.reset(seed=list(self.seeds))[0]

    def step(self, actions: np.ndarray, copies: np.ndarray | None = None) -> Step:
        results: Any
        if copies is None:
            results = self.envs.step(actions)[:4]
        else:
            steps = [self.envs.envs[i].step(a)[:4] for i, a in zip(copies, actions, strict=True)]
            results = map(np.array, zip(*steps, strict=True))
        observations, rewards, terminated, truncated = results
        ended = terminated | truncated
        return Step(observations, rewards, ended, truncated & ~terminated, rewards, ended)

    def close(self) -> None:
        self.envs.close()


class Several:
    """Different tasks side by side, for joint training."""

    def __init__(self, batches: list[VectorEnv], sizes: list[int]) -> None:
        self.batches, self.cuts = batches, np.cumsum(sizes)[:-1]

    def reset(self) -> np.ndarray:
        return np.concatenate([batch.reset() for batch in self.batches])

    def step(self, actions: np.ndarray, copies: np.ndarray | None = None) -> Step:
        parts = zip(self.batches, np.split(actions, self.cuts), strict=True)
        steps = [batch.step(part) for batch, part in parts]
        return Step(*map(np.concatenate, zip(*steps, strict=True)))

    def close(self) -> None:
        for batch in self.batches:
            batch.close()


def open_environments(copies: Sequence[tuple[Task, int]], seeds: list[int]) -> VectorEnv:
    """So many copies of each task, with one seed for each copy."""
    remaining = iter(seeds)
    batches: list[VectorEnv] = [
        (Pool if task.backend == "envpool" else Vector)(task.source, [next(remaining) for _ in range(count)])
        for task, count in copies
    ]
    return batches[0] if len(batches) == 1 else Several(batches, [count for _, count in copies])

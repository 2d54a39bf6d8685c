"""Sampling straight into arrays, with no Python object for a step or an episode."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor

from sidelong.accelerate.compiler import Function, compiled
from sidelong.accelerate.repeats import distinct, row_hashes
from sidelong.models.distributions import Distribution
from sidelong.models.model import Model
from sidelong.streams.environments.vector import VectorEnv


@dataclass
class Rollout:
    """T steps of N copies, each column [T, N, ...]. The first three have a row T too, to bootstrap from."""

    observations: np.ndarray
    hashes: np.ndarray
    outputs: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    ended: np.ndarray
    timeouts: np.ndarray
    real: np.ndarray
    """False for the row after an episode's end, which holds its last observation and only resets."""
    novel: np.ndarray
    """Whether the step led to an observation that is new to its episode."""
    returns: np.ndarray
    """The episode's return, where it ended."""

    @classmethod
    def beside(cls, rollouts: Sequence["Rollout"]) -> "Rollout":
        if len(rollouts) == 1:
            return rollouts[0]
        return cls(*(np.concatenate([getattr(r, f.name) for r in rollouts], 1) for f in fields(cls)))


class EpisodeMemory:
    """Which observations each copy has met in its current episode."""

    def __init__(self, copies: int) -> None:
        self._episodes = np.arange(copies, dtype=np.uint64) << np.uint64(40)
        self._open = np.empty((2, 0), np.uint64)

    def novel(self, hashes: np.ndarray, real: np.ndarray) -> np.ndarray:
        """For hashes [T + 1, N], whether each of rows 1 to T is the first of its kind in its episode."""
        episodes = self._episodes + np.cumsum(np.vstack([np.zeros_like(real[0]), ~real]), 0, np.uint64)
        keys = hashes + episodes * np.uint64(0x9E3779B97F4A7C15)
        met = np.hstack([self._open, np.stack([keys.ravel(), episodes.ravel()])])
        first = np.zeros(met.shape[1], bool)
        first[distinct(met[0])[0]] = True
        self._episodes = episodes[-1]
        current = met[1] == self._episodes[met[1] >> np.uint64(40)]
        self._open = met[:, first & current]
        return first[-keys.size :].reshape(keys.shape)[1:] & real


class Sampler:
    def __init__(self, expert: Model, distribution: Distribution, horizon: int, compile: bool) -> None:
        self.expert, self.distribution, self.horizon = expert, distribution, horizon
        self._compile = compile
        self._act: Function | None = None
        self._batch: VectorEnv | None = None

    def restart(self, batch: VectorEnv, seed: int) -> None:
        self.close()
        self._batch, self._random = batch, torch.Generator().manual_seed(seed)
        self._latest = batch.reset()
        copies = len(self._latest)
        self._ended, self._earned = np.zeros(copies, bool), np.zeros(copies)
        self._memory = EpisodeMemory(copies)

    def close(self) -> None:
        if self._batch:
            self._batch.close()
        self._batch = None

    def _decide(self, observations: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.expert(observations)
        return outputs, self.distribution.pick(self.distribution.parameters(outputs), noise)

    @torch.no_grad()
    def sample(self, track_novelty: bool) -> Rollout:
        assert self._batch, "restart the sampler first"
        self.expert.eval()
        device = next(self.expert.parameters()).device
        observations = np.empty((self.horizon + 1, *self._latest.shape), self._latest.dtype)
        observations[0] = self._latest
        rows = torch.from_numpy(observations).unbind()
        noise = self.distribution.noise(*observations.shape[:2], generator=self._random).to(device).unbind()
        if self._act is None:
            example = (rows[0].to(device), noise[0])
            self._act = compiled(self._decide, example) if self._compile else self._decide
        act, step, on_cpu = self._act, self._batch.step, device.type == "cpu"
        outputs, steps = [], []
        for t in range(self.horizon):
            output, action = act(rows[t] if on_cpu else rows[t].to(device), noise[t])
            actions = (action if on_cpu else action.cpu()).numpy()
            observations[t + 1], *results = step(actions)
            outputs.append(output)
            steps.append((actions, *results))
        outputs.append(act(rows[-1].to(device), noise[-1])[0])

        actions, rewards, ended, timeouts, _, _ = map(np.array, zip(*steps, strict=True))
        real = ~np.vstack([self._ended, ended[:-1]])
        self._latest, self._ended = observations[-1], ended[-1]
        hashes = row_hashes(observations.reshape(-1, *observations.shape[2:])).reshape(-1, real.shape[1])
        novel = self._memory.novel(hashes, real) if track_novelty else np.zeros_like(real)
        return Rollout(
            observations,
            hashes,
            torch.stack(outputs).cpu().numpy(),
            actions,
            rewards.astype(np.float32),
            ended,
            timeouts,
            real,
            novel,
            self._returns(rewards, ended),
        )

    def _returns(self, rewards: np.ndarray, ended: np.ndarray) -> np.ndarray:
        totals = np.vstack([np.zeros_like(self._earned), self._earned + rewards.cumsum(0, float)])
        last_end = np.maximum.accumulate(ended * np.arange(1, len(ended) + 1)[:, None])
        banked = np.take_along_axis(totals, np.vstack([np.zeros_like(last_end[0]), last_end]), 0)
        self._earned = totals[-1] - banked[-1]
        return totals[1:] - banked[:-1]

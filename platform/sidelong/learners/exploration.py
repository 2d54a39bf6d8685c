"""What the tuned PPO is paid: rewards on a scale near 1, and a bonus for novelty that fades."""

import numpy as np
import torch
from torch import Tensor

from sidelong.accelerate.repeats import distinct
from sidelong.config.learning import PPO

RECENT_EPISODES = 100


class NoveltyTracker:
    """Which observations each copy has met in its current episode."""

    def __init__(self, copies: int) -> None:
        # An episode's number holds its copy's in the high bits.
        self._episodes = np.arange(copies, dtype=np.uint64) << np.uint64(40)
        self._open = np.empty((2, 0), np.uint64)

    def novel(self, hashes: np.ndarray, real: np.ndarray) -> np.ndarray:
        """For hashes [T + 1, N], whether each of rows 1 to T is the first of its kind in its episode."""
        episodes = self._episodes + np.cumsum(np.vstack([np.zeros_like(real[0]), ~real]), 0, np.uint64)
        keys = hashes + episodes * np.uint64(0x9E3779B97F4A7C15)
        met = np.hstack([self._open, np.stack([keys.ravel(), episodes.ravel()])])
        met_keys, met_episodes = met
        is_first = np.zeros(len(met_keys), bool)
        is_first[distinct(met_keys)[0]] = True
        self._episodes = episodes[-1]
        is_still_open = met_episodes == self._episodes[met_episodes >> np.uint64(40)]
        self._open = met[:, is_first & is_still_open]
        return is_first[-keys.size :].reshape(keys.shape)[1:] & real


class RewardShaping:
    """It lasts for a whole stage, however often the method calls `lesson.train`."""

    def __init__(self) -> None:
        self._recent_returns = np.empty(0)
        self._squared_scales, self._rollouts = 0.0, 0

    def add_returns(self, returns: np.ndarray) -> None:
        self._recent_returns = np.concatenate([self._recent_returns, returns])[-RECENT_EPISODES:]

    @property
    def exploring(self) -> float:
        """1 while the task earns nothing, falling to 0 as its returns near 1."""
        return 1 - float(np.clip(self._recent_returns.mean(), 0, 1)) if len(self._recent_returns) else 1.0

    def rewards(
        self, paid: np.ndarray, novel: np.ndarray, steps: int, ends: int, settings: PPO
    ) -> np.ndarray:
        """A rollout's rewards, scaled down if discounted returns exceed 1, plus the novelty bonus."""
        horizon = min(1 / (1 - settings.gamma + 1e-9), steps / max(1, ends))
        self._squared_scales += float(horizon * np.abs(paid).sum() / steps) ** 2
        self._rollouts += 1
        scale = max(1.0, (self._squared_scales / self._rollouts) ** 0.5)
        return (paid / scale + settings.novelty * self.exploring * novel).astype(np.float32)

    def state(self) -> dict[str, Tensor]:
        return {
            "recent_returns": torch.from_numpy(self._recent_returns),
            "squared_scales": torch.tensor(self._squared_scales, dtype=torch.float64),
            "rollouts": torch.tensor(self._rollouts),
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        self._recent_returns = state["recent_returns"].numpy()
        self._squared_scales, self._rollouts = float(state["squared_scales"]), int(state["rollouts"])

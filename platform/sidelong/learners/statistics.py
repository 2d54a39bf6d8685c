"""What a stage has done so far, and the training rewards that follow from it."""

from dataclasses import dataclass, field

import numpy as np

from sidelong.config.learning import PPO
from sidelong.learners.rollout import Rollout

WINDOW = 100
SAMPLE = 8192
"""About how many observations of a stage are set aside for its identifier."""


@dataclass
class Tally:
    threshold: float
    budget: int
    steps: int = 0
    steps_to_threshold: int | None = None
    recent: np.ndarray = field(default_factory=lambda: np.empty(0))
    """The returns of the last 100 episodes, with no bonus in them."""
    finished: np.ndarray | np.bool_ = np.False_
    """Which copies have ended an episode. Until all have, `recent` holds only the quickest ones."""
    squares: float = 0.0
    rollouts: int = 0
    seen: list[np.ndarray] = field(default_factory=list)
    """[2, K, ...] for each rollout: some of its observations, and the ones before them."""
    latest: np.ndarray | None = None
    """The last rollout's observations."""

    def count(self, rollout: Rollout, copies: slice, random: np.random.Generator) -> None:
        """Add a rollout, of which the given copies ran the current task."""
        real, ended = rollout.real[:, copies], rollout.ended[:, copies]
        returns = np.concatenate([self.recent, rollout.returns[:, copies][ended]])
        if self.steps_to_threshold is None and len(returns) >= WINDOW:
            sums = np.concatenate([[0], returns.cumsum()])
            passing = np.flatnonzero(sums[WINDOW:] - sums[:-WINDOW] > self.threshold * WINDOW)
            if len(passing):
                row = ended.nonzero()[0][passing[0] + WINDOW - 1 - len(self.recent)]
                self.steps_to_threshold = self.steps + int(real[: row + 1].sum())
        self.recent = returns[-WINDOW:]
        self.finished = self.finished | ended.any(0)
        self.steps += int(real.sum())
        self._set_aside(rollout.observations[:, copies], real, random)

    def _set_aside(self, observations: np.ndarray, real: np.ndarray, random: np.random.Generator) -> None:
        """Sample the whole of training: knowing only expert play, an identifier cannot undo a wrong guess."""
        rows, copies = real.nonzero()
        self.latest = observations[rows, copies]
        eligible = np.flatnonzero(rows > 0) if rows.any() else np.arange(len(rows))
        count = min(len(eligible), -(-SAMPLE * len(rows) // self.budget))
        chosen = random.choice(eligible, count, replace=False)
        rows, copies = rows[chosen], copies[chosen]
        before = np.where(real[rows - 1, copies] & (rows > 0), rows - 1, rows)
        self.seen.append(np.stack([observations[rows, copies], observations[before, copies]]))

    @property
    def exploring(self) -> float:
        """1 while the task earns nothing, falling to 0 as its returns near 1."""
        return 1 - float(np.clip(self.recent.mean(), 0, 1)) if len(self.recent) else 1.0

    def training_rewards(self, rollout: Rollout, settings: PPO) -> np.ndarray:
        """The rewards plus the novelty bonus, scaled down if discounted returns are larger than 1."""
        self.rollouts += 1
        horizon = min(1 / (1 - settings.gamma + 1e-9), rollout.real.sum() / max(1, rollout.ended.sum()))
        self.squares += float(horizon * np.abs(rollout.rewards).sum() / rollout.real.sum()) ** 2
        scale = max(1.0, (self.squares / self.rollouts) ** 0.5)
        return (rollout.rewards / scale + settings.novelty * self.exploring * rollout.novel).astype(
            np.float32
        )

"""The returns of training episodes, and the one rule by which they become a curve.

Short episodes end first, so a mean over the latest to *end* favours whichever outcome is quickest.
Here each episode counts at the step at which it *began*, and every one that began is played to its end.
When an episode begins does not depend on how it will go, so the mean is unbiased.
"""

import numpy as np

from sidelong.learners.job import ThresholdPass

WINDOW = 100
DEFAULT_THRESHOLD = 0.9
"""For tasks whose returns run from 0 to 1."""


class EpisodeLog:
    def __init__(self) -> None:
        self._starts: list[np.ndarray] = [np.empty(0, np.int64)]
        self._returns: list[np.ndarray] = [np.empty(0)]

    def __len__(self) -> int:
        return sum(map(len, self._starts))

    def add(self, starts: np.ndarray, returns: np.ndarray) -> None:
        """Episodes that have ended: the step at which each began, and the environment's own return."""
        self._starts.append(np.asarray(starts, np.int64))
        self._returns.append(np.asarray(returns, float))

    def in_order(self) -> tuple[np.ndarray, np.ndarray]:
        """The starts and the returns, by start."""
        starts, returns = np.concatenate(self._starts), np.concatenate(self._returns)
        order = starts.argsort(kind="stable")
        self._starts, self._returns = [starts[order]], [returns[order]]
        return self._starts[0], self._returns[0]

    def mean_return(self, steps: np.ndarray) -> np.ndarray:
        """At each of these steps, the mean of the last 100 episodes begun by then.

        Episodes that began at the same step count together, so the window may hold a few more.
        """
        starts, returns = self.in_order()
        last = np.maximum(starts.searchsorted(steps, side="right"), 1)
        first = starts.searchsorted(starts[np.maximum(last - WINDOW, 0)], side="left")
        totals = np.concatenate([[0], returns.cumsum()])
        return (totals[last] - totals[first]) / (last - first)

    def first_pass(self, threshold: float | None) -> ThresholdPass:
        """When the mean return first exceeded the threshold.

        A few episodes may pass by luck, so an early pass counts only if it holds until there are 100.
        """
        starts, returns = self.in_order()
        if not len(starts):
            return ThresholdPass(threshold)
        if threshold is None:
            if returns.min() < 0 or returns.max() > 1 + 1e-6:
                return ThresholdPass()
            threshold = DEFAULT_THRESHOLD
        above = self.mean_return(starts) > threshold
        full = min(WINDOW, len(starts)) - 1
        if above[full]:
            dips = np.flatnonzero(~above[:full])
            return ThresholdPass(threshold, int(starts[dips[-1] + 1 if len(dips) else 0]))
        later = np.flatnonzero(above[full:])
        return ThresholdPass(threshold, int(starts[full + later[0]]) if len(later) else None)


class OpenEpisodes:
    """The episode that each copy of an environment is in the middle of."""

    def __init__(self, copies: int, steps: int) -> None:
        self.starts = np.full(copies, steps)
        self.earned = np.zeros(copies)

    def advance(
        self, rewards: np.ndarray, ended: np.ndarray, steps: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Add T steps [T, N], after each of which the stage had run for `steps` [T].

        Returns the starts and the returns of the episodes that ended, in the order that they did.
        """
        totals = np.vstack([np.zeros_like(self.earned), self.earned + rewards.cumsum(0, float)])
        # For each step, one more than the row of the copy's last end before it, or 0 if there was none.
        ends = np.maximum.accumulate(ended * np.arange(1, len(ended) + 1)[:, None])
        previous_end = np.vstack([np.zeros_like(ends[0]), ends])
        banked = np.take_along_axis(totals, previous_end, 0)
        starts = np.where(previous_end > 0, steps[previous_end - 1], self.starts)
        self.starts, self.earned = starts[-1], totals[-1] - banked[-1]
        return starts[:-1][ended], (totals[1:] - banked[:-1])[ended]

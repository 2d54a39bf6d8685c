"""Entering whole rollouts into a stage's progress."""

import numpy as np

from sidelong.learners.episodes import OpenEpisodes
from sidelong.learners.progress import Progress
from sidelong.learners.rollout import Rollout


class RolloutAccounts:
    """For one batch of copies of the current task, from their first reset until they are played out."""

    def __init__(self, progress: Progress, copies: int, random: np.random.Generator) -> None:
        self._progress, self._random = progress, random
        self._own = OpenEpisodes(copies, progress.steps)
        self._as_paid = OpenEpisodes(copies, progress.steps)

    @property
    def oldest_open(self) -> int:
        return int(self._own.starts.min())

    def add(self, rollout: Rollout) -> np.ndarray:
        """Returns what the episodes that ended in it paid the learner."""
        progress = self._progress
        steps = progress.steps + rollout.real.sum(1).cumsum()
        progress.episodes.add(*self._own.advance(rollout.own_rewards, rollout.own_ended, steps))
        progress.steps = int(steps[-1])
        self._set_aside(rollout.observations, rollout.real)
        return self._as_paid.advance(rollout.rewards, rollout.ended, steps)[1]

    def close(self, played_out: np.ndarray) -> None:
        """Enter the episodes that were still open, given what `Sampler.play_out` returned."""
        was_open = ~np.isnan(played_out)
        self._progress.episodes.add(self._own.starts[was_open], (self._own.earned + played_out)[was_open])
        self._progress.settle()

    def _set_aside(self, observations: np.ndarray, real: np.ndarray) -> None:
        rows, copies = real.nonzero()
        self._progress.latest = observations[rows, copies]
        # The observation before the first row's belongs to the last rollout.
        eligible = np.flatnonzero(rows > 0) if rows.any() else np.arange(len(rows))
        count = min(len(eligible), self._progress.quota(len(rows)))
        chosen = self._random.choice(eligible, count, replace=False)
        rows, copies = rows[chosen], copies[chosen]
        rows_before = np.where(real[rows - 1, copies] & (rows > 0), rows - 1, rows)
        self._progress.set_aside(observations[rows, copies], observations[rows_before, copies])

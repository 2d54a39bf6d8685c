"""Summaries over seeds, after Agarwal et al. 2021."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

RESAMPLES = 2000


@lru_cache(2)
def _resamples(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The seeds that each resample draws, and each seed's share of it."""
    draws = np.random.default_rng(0).integers(count, size=(RESAMPLES, count))
    return draws, np.array([np.bincount(row, minlength=count) for row in draws]) / count


def interval(values: Any, statistic: Callable[..., Any] | None = None) -> tuple[Any, Any]:
    """The 95% percentile bootstrap interval of the mean over the first axis, or of another statistic.

    It is NaN for a single seed.
    """
    values = np.asarray(values, float)
    if len(values) < 2:
        unknown = np.full(values.shape[1:], np.nan)[()]
        return unknown, unknown
    draws, shares = _resamples(len(values))
    resampled = statistic(values[draws], axis=1) if statistic else shares @ values
    low, high = np.quantile(resampled, [0.025, 0.975], axis=0)
    return low, high


def interquartile_mean(values: Any, axis: int = 0) -> Any:
    """The mean after dropping the lowest and the highest quarter, each rounded down."""
    ordered = np.sort(values, axis)
    count = ordered.shape[axis]
    return ordered.take(range(count // 4, count - count // 4), axis).mean(axis)


def probability_of_improvement(ours: Any, theirs: Any) -> float:
    """The chance that one of our seeds beats one of theirs, with ties counted as half."""
    return float((np.sign(np.subtract.outer(np.asarray(ours), np.asarray(theirs))).mean() + 1) / 2)


def censored_median(steps: Any) -> float:
    """The median of steps to a threshold, where NaN means never. Infinite if half never passed."""
    return float(np.median(np.nan_to_num(np.asarray(steps, float), nan=np.inf)))

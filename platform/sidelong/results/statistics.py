"""Summaries over seeds, which lie along the first axis of every argument.

The interquartile mean and the probability of improvement follow Agarwal et al. 2021. Their bootstrap
pools many tasks' runs; on the two to five seeds of one experiment it covers far too little, so the
intervals here are Student's.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    """A statistic and the ends of its confidence interval, which are NaN for a single seed."""

    value: Any
    low: Any
    high: Any


def _student_margin(values: np.ndarray, kept: int) -> Any:
    """Half the width of Yuen's interval. With every seed kept, that is Student's interval of the mean."""
    if kept < 2:
        return np.nan
    squared_deviations = len(values) * values.var(axis=0)
    standard_error = np.sqrt(squared_deviations / (kept * (kept - 1)))
    return stdtrit(kept - 1, (1 + CONFIDENCE) / 2) * standard_error


def mean(values: ArrayLike) -> Estimate:
    seeds = np.asarray(values, float)
    centre, margin = seeds.mean(axis=0), _student_margin(seeds, len(seeds))
    return Estimate(centre, centre - margin, centre + margin)


def interquartile_mean(values: ArrayLike) -> Estimate:
    """The mean after dropping the lowest and the highest quarter, each rounded down."""
    seeds = np.sort(np.asarray(values, float), axis=0)
    quarter = len(seeds) // 4
    middle = seeds[quarter : len(seeds) - quarter]
    winsorised = np.clip(seeds, middle[0], middle[-1])
    # Yuen's interval alone covers 93% on four or five seeds, as the middle two can tie by chance.
    margin = np.maximum(_student_margin(winsorised, len(middle)), _student_margin(seeds, len(seeds)))
    centre = middle.mean(axis=0)
    return Estimate(centre, centre - margin, centre + margin)


def probability_of_improvement(ours: ArrayLike, theirs: ArrayLike) -> float:
    """The chance that one of our seeds beats one of theirs, with ties counted as half."""
    differences = np.subtract.outer(np.asarray(ours), np.asarray(theirs))
    return float((differences > 0).mean() + (differences == 0).mean() / 2)


def censored_median(steps: ArrayLike) -> float:
    """The median of steps to a threshold, where NaN means never. Infinite if half never passed."""
    return float(np.median(np.nan_to_num(np.asarray(steps, float), nan=np.inf)))

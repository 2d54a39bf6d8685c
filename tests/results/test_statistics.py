import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sidelong.results import statistics

EXPERIMENTS = 20_000


def coverage(statistic, population, seeds):
    """The share of simulated experiments whose interval holds the population's own value."""
    random = np.random.default_rng(0)
    truth = statistic(population.rvs(400_000, random_state=random)).value
    _, low, high = statistic(population.rvs((seeds, EXPERIMENTS), random_state=random))
    return np.mean((low <= truth) & (truth <= high))


@pytest.mark.parametrize("seeds", [2, 3, 4, 5, 10])
def test_intervals_cover_95_percent_on_few_seeds(seeds):
    scores = stats.norm(0.8, 0.05)
    assert coverage(statistics.mean, scores, seeds) == pytest.approx(0.95, abs=0.005)
    assert 0.945 < coverage(statistics.interquartile_mean, scores, seeds) < 0.99


@pytest.mark.parametrize("seeds", [2, 3, 4, 5])
@pytest.mark.parametrize("statistic", [statistics.mean, statistics.interquartile_mean])
def test_intervals_lose_little_on_scores_skewed_by_a_ceiling(statistic, seeds):
    assert coverage(statistic, stats.beta(20, 2), seeds) > 0.915


def test_the_interval_of_the_mean_is_students_and_absent_for_one_seed():
    values = [0.91, 0.95, 0.84]
    assert statistics.mean(values)[1:] == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())
    for statistic in (statistics.mean, statistics.interquartile_mean):
        assert statistic([1.0]) == pytest.approx((1, math.nan, math.nan), nan_ok=True)


@given(st.lists(st.floats(0, 1), min_size=2, max_size=12), st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_statistics_agree_with_scipy(ours, theirs):
    assert statistics.interquartile_mean(ours).value == pytest.approx(stats.trim_mean(ours, 0.25))
    wins = stats.mannwhitneyu(ours, theirs).statistic
    assert statistics.probability_of_improvement(ours, theirs) == pytest.approx(
        wins / len(ours) / len(theirs)
    )


def test_a_seed_that_never_passes_counts_against_the_median():
    assert statistics.censored_median([10, 20, math.nan]) == 20
    assert statistics.censored_median([10, math.nan]) == math.inf

import itertools

import pytest

from results.run_folders import TWO_ROOMS, flat, results_of, scored
from sidelong.report.figures import comparisons, curves, matrices, sweeps
from sidelong.results.tables import Results
from support import EMPTY, ROOT, UNLOCK


def only(figures):
    ((_, figure),) = figures
    return figure


def test_a_stage_with_no_threshold_has_no_line_and_is_not_drawn_as_never():
    results = results_of(TWO_ROOMS, lambda trial, number: {"threshold": [0.7, None][number - 1]})
    thresholds = [
        [line.get_ydata()[0] for line in axes.lines if line.get_label() == "threshold"]
        for axes in only(curves.training_curves(results)).axes
    ]
    assert thresholds == [[0.7], []]
    panels = only(comparisons.sample_complexity(results)).axes
    assert [axes.get_title() for axes in panels] == ["1. Empty-5x5\nthreshold 0.7"]

    without = results_of(TWO_ROOMS, lambda trial, number: {"threshold": None})
    assert list(comparisons.sample_complexity(without)) == []
    assert only(matrices.heatmaps(without)).get_suptitle().startswith("Mean return")


def test_a_stage_with_no_points_keeps_its_panel():
    results = results_of(TWO_ROOMS, lambda trial, number: {"curve": []} if number == 1 else {})
    assert [axes.get_title() for axes in only(curves.training_curves(results)).axes] == [
        "1. Empty-5x5",
        "2. Unlock",
    ]


def test_a_band_is_students_interval_and_leaves_the_scale_to_the_seeds():
    results = results_of(TWO_ROOMS | {"seeds": 2}, lambda trial, _: {"curve": flat(0.4 + 0.2 * trial.seed)})
    figure = only(curves.training_curves(results))
    assert "2 seeds, 95% intervals" in figure.get_suptitle()
    heights = figure.axes[0].collections[0].get_paths()[0].vertices[:, 1]
    assert (heights.min(), heights.max()) == pytest.approx((0.5 - 1.2706, 0.5 + 1.2706), abs=1e-3)
    low, high = figure.axes[0].get_ylim()
    assert 0.3 < low < high < 1


def test_one_seed_claims_no_interval_and_stages_are_whole_numbers():
    figure = only(curves.forgetting_curves(Results.load(ROOT / "tests/data/format-1/classifier")))
    assert figure.get_suptitle().endswith("(1 seed)")
    assert all(tick.is_integer() for axes in figure.axes for tick in axes.get_xticks())


def test_sizes_are_compared_only_between_variants_with_the_same_tasks():
    apart = TWO_ROOMS | {"sweep": {"tasks": [[EMPTY], [UNLOCK]]}}
    assert list(comparisons.score_against_bytes(results_of(apart))) == []


def test_a_sweep_shows_its_values():
    results = results_of(
        TWO_ROOMS | {"sweep": {"ppo.clip": [0.25, 0.9958]}},
        lambda trial, number: {"scores": scored(trial, trial.swept["ppo.clip"])},
    )
    (top,) = only(sweeps.sweeps(results)).axes[0].child_axes
    assert [label.get_text() for label in top.get_xticklabels()] == ["0.250", "0.996"]


@pytest.mark.filterwarnings("error:constrained_layout")
def test_long_names_do_not_overprint():
    sweep = {"ppo.lr": [0.1, 0.2], "ppo.gamma": [0.5, 0.6]}
    sweep |= {
        f"ppo.{key}": [0.123456] for key in ("gae_lambda", "value_weight", "advantage_floor", "entropy")
    }
    figure = only(comparisons.sample_complexity(results_of(TWO_ROOMS | {"sweep": sweep})))
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_yticklabels()]
    assert len(boxes) == 4
    assert not any(upper.overlaps(lower) for upper, lower in itertools.pairwise(boxes))

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from sidelong.results import metrics

R = [[0.8, 0.2, 0.1], [0.9, 0.7, 0.3], [0.5, 0.6, 1.0]]


def history(matrix, order="abc", **extra):
    scores = {(i + 1, "abc"[j]): value for (i, j), value in np.ndenumerate(np.array(matrix))}
    return metrics.History(scores, dict(enumerate(order, 1)), **extra)


def curves(**heights):
    return {task: [(0, height), (100, height)] for task, height in heights.items()}


def one_seed(returns):
    return metrics.Baseline(returns, [returns])


def test_metrics_match_values_worked_out_by_hand():
    h = history(
        R,
        untrained=dict.fromkeys("abc", 0.1),
        image_counts={"a": 700, "b": 200, "c": 100},
        returns=curves(a=0.5, b=0.8, c=0.2),
        baseline=one_seed(curves(b=0.6, c=0.2)),
    )
    assert {metric.__name__: metric(h) for metric in metrics.IMAGE_METRICS} == pytest.approx(
        {
            "average": 0.7,
            "last_accuracy": 0.57,
            "forgetting": 0.25,
            "backward_transfer": -0.2,
            "zero_shot_transfer": 0.15,
            "forward_transfer": 0.25,
        }
    )


def test_the_area_is_by_trapezoids_and_counts_no_gap_as_zero():
    assert metrics.area([(0, 0.0), (10, 1.0), (40, 1.0)]) == 35 / 40
    assert metrics.area([(30, 0.8), (40, 0.8)]) == pytest.approx(0.8)
    assert metrics.area([(0, 0.3)]) == 0.3


def test_a_task_that_recurs_last_cannot_have_been_forgotten():
    assert metrics.forgetting(history([row[:2] for row in R], "aba")) == pytest.approx(0.1)


def test_a_metric_that_cannot_be_computed_says_why():
    with pytest.raises(metrics.Undefined, match="two tasks"):
        metrics.forgetting(history([[1.0]], "a"))
    with pytest.raises(metrics.Undefined, match="how many images"):
        metrics.last_accuracy(history(R))


@pytest.mark.parametrize(
    ("ours", "scratch", "reason"),
    [
        (curves(b=0.5, c=20), curves(b=0.5, c=0.5), "returns from 0 to 1"),
        (curves(b=0.5, c=0.5), {"b": [(0, -5), (10, 6)], "c": [(0, 0.5)]}, "returns from 0 to 1"),
        (curves(b=1, c=1), curves(b=1, c=1), "earns 1 from the start"),
        (curves(b=0.5) | {"c": []}, curves(b=0.5, c=0.5), "no training return"),
    ],
)
def test_forward_transfer_needs_returns_from_0_to_1_with_room_to_improve(ours, scratch, reason):
    with pytest.raises(metrics.Undefined, match=reason):
        metrics.forward_transfer(history(R, returns=ours, baseline=one_seed(scratch)))


@given(arrays(float, (3, 3), elements=st.floats(0, 1)))
def test_forgetting_is_never_negative_nor_below_the_loss_since_learning(matrix):
    h = history(matrix)
    assert metrics.forgetting(h) >= max(0, -metrics.backward_transfer(h)) - 1e-12

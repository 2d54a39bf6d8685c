import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from sidelong.results import metrics


def history(matrix, order="abc", **extra):
    scores = {(i + 1, "abc"[j]): value for (i, j), value in np.ndenumerate(np.array(matrix))}
    return metrics.History(scores, dict(enumerate(order, 1)), **extra)


R = [[0.8, 0.2, 0.1], [0.9, 0.7, 0.3], [0.5, 0.6, 1.0]]


def test_metrics_match_values_worked_out_by_hand():
    h = history(
        R,
        untrained=dict.fromkeys("abc", 0.1),
        areas={1: 0.5, 2: 0.8, 3: 0.2},
        scratch_areas={"b": 0.6, "c": 0.2},
    )
    found = {name: metric(h) for name, metric in metrics.METRICS.items()}
    assert found == pytest.approx(
        {
            "average": 0.7,
            "forgetting": 0.25,
            "backward_transfer": -0.2,
            "zero_shot_transfer": 0.15,
            "forward_transfer": 0.25,
        }
    )
    assert metrics.area([(10, 0.0), (40, 1.0)]) == 0.75
    assert metrics.area([]) == 0


def test_a_task_that_recurs_last_cannot_have_been_forgotten():
    assert metrics.forgetting(history([row[:2] for row in R], "aba")) == pytest.approx(0.1)


def test_a_metric_that_cannot_be_computed_says_why():
    with pytest.raises(metrics.Undefined, match="two tasks"):
        metrics.forgetting(history([[1.0]], "a"))
    with pytest.raises(metrics.Undefined, match="method: scratch"):
        metrics.forward_transfer(history(R, areas={2: 1, 3: 1}))


@given(arrays(float, (3, 3), elements=st.floats(0, 1)))
def test_forgetting_is_never_negative_nor_below_the_loss_since_learning(matrix):
    h = history(matrix)
    assert metrics.forgetting(h) >= max(0, -metrics.backward_transfer(h)) - 1e-12

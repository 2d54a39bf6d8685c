import numpy as np
import pytest

from results.run_folders import TWO_ROOMS, flat, results_of
from sidelong.results import metrics, statistics
from support import EMPTY, UNLOCK


def transfer(results):
    return results.summary.query("metric == 'forward_transfer'").set_index("variant")


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("steps", [4096, 8192]),
        ("tasks.1.steps", [4096, 8192]),
        ("tasks", [[EMPTY, UNLOCK], [UNLOCK, EMPTY]]),
        ("ppo.lr", [0.001, 0.002]),
        ("ppo.gamma", [0.9, 0.99]),
    ],
)
def test_each_variant_is_measured_against_the_scratch_variant_that_matches_it(key, values):
    labels = []

    def stage(trial, number):
        if trial.swept[key] not in labels:
            labels.append(trial.swept[key])
        from_scratch = [0.2, 0.6][labels.index(trial.swept[key])]
        return {"curve": flat(from_scratch if trial.settings.method == "scratch" else 0.8)}

    results = results_of(TWO_ROOMS | {"sweep": {"method": ["scratch", "fine-tuning"], key: values}}, stage)
    assert transfer(results)["mean"].tolist() == pytest.approx([0, 0, 0.75, 0.5])


def test_a_variant_with_no_matching_scratch_says_what_differs():
    sweep = [
        {"method": ["scratch"]},
        {"method": ["fine-tuning"], "ppo.lr": [0.01]},
        {"method": ["fine-tuning"], "steps": [8192]},
        {"method": ["side-tuning"], "side.alpha": [0.3], "evaluation.episodes": [7]},
    ]
    needs = "it needs a variant with `method: scratch` and the same "
    notes = transfer(results_of(TWO_ROOMS | {"sweep": sweep}))["note"]
    assert notes.tolist() == ["", needs + "ppo.lr", needs + "steps", ""]
    assert "in the same experiment" in transfer(results_of(TWO_ROOMS))["note"].item()


def test_budgets_match_wherever_they_are_given():
    own_budgets = [{"env": env, "steps": TWO_ROOMS["steps"]} for env in TWO_ROOMS["tasks"]]
    sweep = [{"method": ["scratch"]}, {"method": ["fine-tuning"], "tasks": [own_budgets]}]
    assert transfer(results_of(TWO_ROOMS | {"sweep": sweep}))["note"].tolist() == ["", ""]


def test_scratch_is_zero_on_every_seed_and_a_seed_that_it_lacks_is_left_out():
    def stage(trial, number):
        if trial.settings.method != "scratch":
            return {"curve": flat(0.8)}
        return None if (trial.seed, number) == (0, 2) else {"curve": flat(0.2 * trial.seed)}

    results = results_of(TWO_ROOMS | {"seeds": 3, "sweep": {"method": ["scratch", "fine-tuning"]}}, stage)
    trials = results.metrics.query("metric == 'forward_transfer'")
    assert trials.query("method == 'scratch'")["value"].tolist() == [0, 0]
    assert "has not finished the same seed" in trials.query("seed == 0")["note"].item()
    summary = transfer(results).loc["method=fine-tuning"]
    assert (summary["mean"], summary["seeds"]) == (pytest.approx((0.8 - 0.3) / (1 - 0.3)), 2)


def test_the_interval_of_forward_transfer_allows_for_the_baselines_own_noise():
    random, covered = np.random.default_rng(0), []
    for _ in range(600):
        ours, scratch = ([{"b": [(0, value)]} for value in random.normal(0.5, 0.05, 5)] for _ in range(2))
        transfers = [
            metrics.forward_transfer(
                metrics.History({}, {1: "a", 2: "b"}, returns=own, baseline=metrics.Baseline(same, scratch))
            )
            for own, same in zip(ours, scratch, strict=True)
        ]
        _, low, high = statistics.mean(transfers)
        covered.append(low <= 0 <= high)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.025)

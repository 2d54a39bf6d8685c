import math

import pytest

from results.run_folders import TWO_ROOMS, results_of, unequal_tasks
from sidelong.results.tables import Results
from support import DIGITS, EMPTY, ROOT, TINY_RL, train

FORMAT_1 = ROOT / "tests/data/format-1"


def test_last_accuracy_weighs_each_task_by_its_images():
    means = results_of(DIGITS, unequal_tasks).summary.set_index("metric")["mean"]
    assert (means["average"], means["last_accuracy"]) == pytest.approx((0.75, 0.95))
    assert "last_accuracy" not in set(results_of(TWO_ROOMS).summary["metric"])


def test_no_threshold_is_not_never_and_step_zero_is_a_pass():
    def stage(trial, number):
        if number == 2:
            return {"threshold": None}
        return {"steps_to_threshold": [0, 0, None][trial.seed], "episodes": 40, "experts": 1}

    results = results_of(TWO_ROOMS | {"seeds": 3}, stage)
    assert results.sample_complexity.to_numpy().tolist() == [["default", 1, EMPTY, 0.9, 2, 3, 0, "0 0 never"]]
    assert results.stages.loc[0, ["episodes", "experts"]].tolist() == [40, 1]


def test_format_1_runs_keep_their_threshold_and_say_what_they_lack():
    policy, classifier = Results.load(FORMAT_1 / "policy"), Results.load(FORMAT_1 / "classifier")
    assert policy.sample_complexity[["threshold", "median"]].to_numpy().tolist() == [[0.9, math.inf]] * 2
    assert policy.stages[["episodes", "experts"]].isna().all(axis=None)
    assert classifier.sample_complexity.empty
    assert classifier.summary.query("metric == 'last_accuracy'")["note"].str.contains("did not record").all()
    assert Results.together([policy, classifier]).default_variant.reason.endswith("different tasks")


def test_last_accuracy_of_a_real_run_is_not_the_average_of_unequal_tasks():
    tasks = {"dataset": "digits", "classes": [list("01234567"), list("89")]}
    results = train(DIGITS | {"tasks": tasks, "method": "fine-tuning", "steps": 4000}).results
    means = results.summary.query("routing == 'none'").set_index("metric")["mean"]
    # Fine-tuning keeps only the last task: half of the tasks, but a fifth of the images.
    assert (means["average"], means["last_accuracy"]) == pytest.approx((0.5, 0.2), abs=0.06)


def test_a_real_sweep_of_budgets_has_no_transfer_from_scratch_and_a_winner_on_validation(local_ray):
    rooms = {"tasks": [EMPTY, "MiniGrid-Empty-6x6-v0"], "method": "scratch"}
    results = train(TINY_RL | rooms | {"sweep": {"steps": [512, 2048]}}).results
    assert set(results.metrics.query("metric == 'forward_transfer'")["value"]) == {0}
    assert results.default_variant.is_best

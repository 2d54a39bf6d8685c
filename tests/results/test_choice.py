import pytest

from results.run_folders import TWO_ROOMS, results_of, scored
from support import DIGITS, DOORKEY, EMPTY, UNLOCK

RATES = {"sweep": {"ppo.lr": [0.1, 0.2, 0.3]}}
FIRST, SECOND, THIRD = "ppo.lr=0.1", "ppo.lr=0.2", "ppo.lr=0.3"


def by_position(test, validation=None, routings=None):
    """Stages whose scores and routings depend on the variant's place in the experiment."""
    names = []

    def stage(trial, number):
        if trial.variant not in names:
            names.append(trial.variant)
        index = names.index(trial.variant)
        own = [routings[index]] if routings else ["none"]
        record = {"scores": scored(trial, test[index], own)}
        return record | ({"validation": scored(trial, validation[index], own)} if validation else {})

    return stage


def test_the_best_is_chosen_on_validation_whatever_the_test_scores_say():
    results = results_of(TWO_ROOMS | RATES, by_position([0.1, 0.2, 0.9], [0.5, 0.7, 0.6]))
    choice = results.default_variant
    assert (choice.variant, choice.is_best) == (SECOND, True)
    assert choice.reason == "the highest validation average: 0.7 on 1 seed, routing none"
    assert results.headline == {FIRST: "none", SECOND: "none", THIRD: "none"}
    assert list(results.headline) == [FIRST, SECOND, THIRD]


def test_with_only_test_scores_none_is_best_and_a_validation_split_gives_one():
    document = DIGITS | {"method": "fine-tuning", "sweep": {"train.lr": [0.1, 0.2]}}
    on_test = results_of(document, by_position([0.1, 0.9])).default_variant
    assert (on_test.variant, on_test.is_best) == ("train.lr=0.1", False)
    assert "evaluation.split: validation" in on_test.reason
    held_out = results_of(document | {"evaluation": {"split": "validation"}}, by_position([0.1, 0.9]))
    assert (held_out.default_variant.variant, held_out.default_variant.is_best) == ("train.lr=0.2", True)


@pytest.mark.parametrize(
    ("routings", "variant", "is_best"),
    [
        (["oracle", "inferred", "none"], SECOND, True),
        (["batch", "oracle", "none"], THIRD, False),
        (["batch", "oracle", "oracle"], FIRST, False),
    ],
)
def test_a_score_that_needed_a_task_label_never_wins(routings, variant, is_best):
    scores = [0.9, 0.6, 0.5]
    choice = results_of(TWO_ROOMS | RATES, by_position(scores, scores, routings)).default_variant
    assert (choice.variant, choice.is_best) == (variant, is_best)
    assert "without a task label" in choice.reason


@pytest.mark.parametrize(
    ("sweep", "comparable"),
    [
        ({"tasks": [[UNLOCK], [EMPTY]]}, False),
        ({"tasks": [[EMPTY, UNLOCK], [EMPTY, UNLOCK, DOORKEY]]}, False),
        ({"tasks": [[{"env": UNLOCK, "name": "room"}], [{"env": EMPTY, "name": "room"}]]}, False),
        ({"evaluation.max_steps": [10, 100]}, False),
        ({"evaluation.cut_at": [10, 100]}, False),
        ({"tasks": [[EMPTY, UNLOCK], [UNLOCK, EMPTY]]}, True),
        ({"tasks.1.steps": [4096, 8192]}, True),
    ],
)
def test_only_variants_with_the_same_tasks_are_compared(sweep, comparable):
    results = results_of(TWO_ROOMS | {"sweep": sweep}, by_position([0.1, 0.9], [0.1, 0.9]))
    first, second = results.variants
    choice = results.default_variant
    assert (choice.variant, choice.is_best) == ((second, True) if comparable else (first, False))


def test_variants_are_compared_on_the_seeds_that_all_of_them_finished():
    def stage(trial, number):
        if trial.variant == THIRD and trial.seed == 1:
            return None
        lucky_seed = 0.4 * (trial.seed == 0)
        return {"validation": scored(trial, lucky_seed + (0.5 if trial.variant == SECOND else 0.4))}

    assert results_of(TWO_ROOMS | RATES | {"seeds": 2}, stage).default_variant.variant == SECOND


def test_a_tie_is_named_and_a_run_with_no_finished_trial_has_no_default():
    tied = results_of(TWO_ROOMS | RATES, by_position([0, 0, 1], [0, 1, 1])).default_variant
    assert tied.variant == SECOND
    assert tied.reason.endswith("the first of 2 that tie")
    assert results_of(TWO_ROOMS | RATES, lambda trial, number: None).default_variant.variant == ""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidelong import SidelongError
from sidelong.plan import spec
from sidelong.plan.variants import variant
from support import CLEAN


def load(text, **overrides):
    Path("e.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return spec.load("e.yaml", {key.replace("__", "."): value for key, value in overrides.items()})[1][0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "stpes: 5", "unknown key 'stpes'. Did you mean 'steps'?"),
        ("tasks: digits\nsweep: {lr: [1e-3]}", "unknown key 'lr'. Did you mean 'ppo.lr' or 'train.lr'?"),
        ("tasks: digits\nppo: {learning_rate: 1e-3}", "ppo: unknown key 'learning_rate'. Did you mean 'lr'?"),
        (CLEAN + "compile: [true, false]", "list them under `sweep`"),
        ("tasks: [{env: CartPole-v1, gravity: 3}]", "under `kwargs`"),
        (CLEAN + "side: {alhpa: 1}", "side: unknown key 'alhpa'. Did you mean 'alpha'?"),
        (CLEAN + "Steps: 5", "duplicate key 'Steps'"),
        (CLEAN + "ppo.lr: 1", "duplicate key 'ppo.lr'"),
        (CLEAN.replace("0.05", "1.5"), "side.alpha: expected a number from 0 to 1 or 'learned', not 1.5"),
        (CLEAN.replace("0.001", "0,001"), "ppo.lr: '0,001' has a comma"),
        (CLEAN.replace("0.001", "-1"), "ppo.lr: should be greater than 0"),
        (CLEAN.replace("0.001", ".nan"), "ppo.lr"),
        (CLEAN.replace("steps: 500000\n", "steps: 500.000\n"), "steps: 500.000 is ambiguous"),
        (CLEAN.replace("steps: 500000\n", "steps: yes\n"), "steps: expected a number"),
        (CLEAN.replace("steps: 500000}", "steps: 0}"), "tasks.steps: should be greater"),
        (CLEAN.replace("side-tuning", "sidetunning"), "Did you mean 'side-tuning'?"),
        (CLEAN.replace("side-tuning", "ewc"), "side.alpha: would have no effect"),
        (CLEAN.replace("side-tuning", "lwf"), "lwf works only on images"),
        (CLEAN + "prune: 0.5", "prune: would have no effect"),
        (CLEAN + "train: {epochs: 2}", "train.epochs: would have no effect"),
        (
            CLEAN.replace("side-tuning", "bayesian-pruning") + "side: {defer: true}",
            "side.defer: would have no",
        ),
        (CLEAN + "evaluation: {routings: [batch]}", "evaluation.routings: batch would have no effect"),
        (CLEAN + "algorithm: rllib-ppo", "ppo.lr: would have no effect"),
        (CLEAN + "rllib: {lr: 0.1}", "rllib.lr: would have no effect"),
        (CLEAN + "options: {a: 1}", "options.a: would have no effect"),
        ("tasks: digits\nmethod: streaming-lda\ntrain: {lr: 0.1}", "train.lr: would have no effect"),
        ("tasks: digits\nmethod: identifier-only\nnetwork: conv", "network: would have no effect"),
        ("tasks: digits\nsteps: 5\ntrain: {epochs: 9}", "train.epochs: would have no effect"),
        (
            "tasks: digits\nbayes: {prior: gaussian, narrow_std: 0.1}",
            "bayes.narrow_std: would have no effect",
        ),
        ("tasks: digits\nresources: {env_runners: 2}", "resources.env_runners: would have no effect"),
        ("tasks: [CartPole-v1]\nmethod: joint\nalgorithm: rllib-dqn", "joint plays several tasks at once"),
        (CLEAN + "seeds: [1, 1]", "seeds: list at least one seed, and each only once"),
        (CLEAN + "seeds: 6000", "12,000 trials are more than the limit of 10,000"),
        (CLEAN.replace("[0.05, learned]", "0.05"), "needs a list of values"),
        ("steps: 5", "tasks: this key is required"),
        ("tasks: [MiniGrid-Unlock-v0, mnist]", "cannot be mixed"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_a_bad_file_gets_one_message_naming_file_key_and_cause(text, message):
    with pytest.raises(SidelongError, match=f"^e.yaml.*{re.escape(message)}"):
        load(text)


def test_an_override_takes_effect_even_on_a_swept_key_or_a_tasks_own_steps():
    (only,) = load(CLEAN, side__alpha=0.3, steps="2k").variants
    assert (
        only.settings.method_settings["side"]["alpha"],
        only.settings.steps,
        only.settings.tasks[0].steps,
    ) == (0.3, 2000, None)
    assert [each.name for each in load(CLEAN, method="ewc").variants] == ["default"]
    assert len(load(CLEAN, sweep__ppo__lr=[1, 2]).variants) == 4


def test_a_key_is_swept_only_for_the_methods_that_read_it():
    names = [each.name for each in load(CLEAN + "  method: [scratch, side-tuning]").variants]
    assert names == [
        "method=scratch",
        "side.alpha=0.05, method=side-tuning",
        "side.alpha=learned, method=side-tuning",
    ]


@given(st.sets(st.integers(1, 9), min_size=1), st.sets(st.sampled_from([0.1, 0.5, "learned"]), min_size=1))
def test_a_sweep_is_the_product_of_its_lists(epochs, alphas):
    (experiment,) = spec.load(
        {"tasks": ["x"], "sweep": {"ppo.epochs": list(epochs), "side.alpha": list(alphas)}}
    )[1]
    found = [
        (each.settings.ppo.epochs, each.settings.method_settings["side"]["alpha"])
        for each in experiment.variants
    ]
    assert len(found) == len(set(found))
    assert set(found) == {(epoch, alpha) for epoch in epochs for alpha in alphas}


JUNK = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=4,
)


@pytest.mark.parametrize(
    "key",
    [
        "tasks",
        "method",
        "network",
        "side.alpha",
        "ppo",
        "seeds",
        "sweep",
        "search",
        "base",
        "evaluation.routings",
    ],
)
@given(value=JUNK)
def test_any_value_is_either_accepted_consistently_or_refused_with_a_message(key, value):
    try:
        (experiment,) = spec.load({"tasks": ["x"]} | {key: value})[1]
    except SidelongError as error:
        message = str(error)
    else:
        settings = experiment.variants[0].settings
        assert variant(settings.as_document(), {}).settings.as_document() == settings.as_document()
        return
    assert message.startswith("experiment: ")


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("tasks.0.kwargs.size", [1, "1"]),
        ("tasks.0.kwargs.wind", [[1, 2], "1 2"]),
        ("tasks.0.kwargs.map", ["/data/a/map.txt", "/data/b/map.txt"]),
        ("tasks.0.kwargs.api_key", ["first-secret", "second-secret"]),
    ],
)
def test_different_values_with_one_label_stay_different_variants(key, values):
    variants = spec.load({"tasks": ["x"], "sweep": {key: [*values, values[0]]}})[1][0].variants
    assert [next(iter(each.settings.tasks[0].kwargs.values())) for each in variants] == values
    assert len({each.name for each in variants}) == 2
    assert not any(word in each.name for each in variants for word in ("secret", "/data"))

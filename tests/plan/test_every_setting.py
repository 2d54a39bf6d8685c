"""Every setting that is accepted changes something. A new one fails here until it has a row."""

import functools
import json

import pytest
from pydantic import BaseModel

from sidelong import SidelongError
from sidelong.agent import storage
from sidelong.config.variant import GENERAL_KEYS
from sidelong.plan.usage import method_keys
from support import EMPTY, plan, train

GRID = {
    "tasks": [EMPTY, "MiniGrid-LavaGapS5-v0"],
    "steps": 256,
    "ppo": {"envs": 8, "horizon": 8, "minibatch": 32, "epochs": 2},
    "evaluation": {"episodes": 8, "cut_at": 40},
    "identifier": {"name": "mixture", "options": {"components": 2}},
}
ONE_ROOM = GRID | {"tasks": [EMPTY]}
IMAGES = {
    "tasks": {"dataset": "digits", "split": 3, "size": 4},
    "network": {"name": "mlp", "options": {"width": 8}},
    "steps": 512,
    "train": {"batch": 32},
}


def on_images(method, **more):
    return IMAGES | {"method": method} | more


SECOND_VALUES = [
    (ONE_ROOM, {"ppo.envs": 9, "ppo.horizon": 9, "ppo.epochs": 3, "ppo.minibatch": 16, "ppo.lr": 0.01}),
    (
        ONE_ROOM,
        {"ppo.anneal": 1, "ppo.gamma": 0.5, "ppo.gae_lambda": 0.5, "ppo.clip": 0.001, "ppo.entropy": 1},
    ),
    (ONE_ROOM, {"ppo.value_weight": 2, "ppo.grad_clip": 0.01, "ppo.advantage_floor": 1, "ppo.novelty": 0.1}),
    (ONE_ROOM, {"ppo.barrier": 1, "memory": True, "threshold": -1, "checkpoint_steps": 100}),
    (ONE_ROOM, {"evaluation.episodes": 20, "evaluation.greedy": True, "evaluation.cut_at": 4}),
    (GRID, {"side.defer": False}),
    (on_images("side-tuning"), {"side.network": "mlp-small", "side.alpha": 0.2, "side.init": "zero"}),
    (on_images("side-tuning"), {"side.blend": "features", "side.over": "all", "identifier": "autoencoder"}),
    (
        on_images("fine-tuning"),
        {"train.batch": 16, "train.lr": 0.1, "train.dropout": 0.5, "train.smoothing": 0},
    ),
    (
        on_images("fine-tuning"),
        {"method": "l2", "network": "mlp-small", "steps": 256, "evaluation.every": 100},
    ),
    (on_images("fine-tuning"), {"evaluation.routings": ["none"], "evaluation.split": "validation"}),
    (on_images("fine-tuning", steps=None, train={"epochs": 1}), {"train.epochs": 2}),
    (on_images("bayesian-pruning"), {"prune": 0.9, "prune_by": "random", "bayes.prior_std": 1}),
    (on_images("bayesian-pruning"), {"bayes.initial_std": 0.1, "bayes.kl_weight": 0.5}),
    (on_images("bayesian-pruning"), {"bayes.distil": 0, "bayes.distil_up_to": 0.5}),
    (
        on_images("bayesian-pruning", bayes={"prior": "mixture"}),
        {"bayes.prior": "gaussian", "bayes.narrow_std": 0.01},
    ),
    (on_images("l2"), {"l2.strength": 1}),
    (on_images("ewc", ewc={"samples": 8}), {"ewc.strength": 1, "ewc.decay": 0.5, "ewc.samples": 9}),
    (on_images("si"), {"si.strength": 9, "si.damping": 1}),
    (
        on_images("imm"),
        {"imm.merge": "mean", "imm.alpha": 0.9, "imm.l2": 1, "imm.drop": 0.5, "imm.rate": 0.5},
    ),
    (on_images("lwf"), {"lwf.strength": 9, "lwf.temperature": 1}),
    (on_images("der-replay"), {"replay.size": 9, "replay.batch": 9, "replay.strength": 9, "der.strength": 9}),
    (on_images("packnet"), {"packnet.keep": 0.5, "packnet.retrain": 0.5}),
]
TESTED_ELSEWHERE = {
    "tasks": "everywhere",
    "start_from": "agent/test_continuing.py",
    "base": "plan/test_bases.py",
    "compile": "accelerate/test_optimiser.py",
    "algorithm": "learners/test_rllib.py",
    "rllib": "learners/test_rllib.py",
    "options": "test_docs.py",
    "evaluation.max_steps": "evaluation/test_scoring.py",
}


def test_the_table_has_every_setting():
    keys = set()
    for name, field in (GENERAL_KEYS | method_keys()).items():
        is_section = isinstance(field.default, BaseModel)
        keys |= {f"{name}.{key}" for key in type(field.default).model_fields} if is_section else {name}
    assert keys == {key for _, values in SECOND_VALUES for key in values} | TESTED_ELSEWHERE.keys()


@functools.cache
def outcome(document, change="{}"):
    """The agent's tensors and the results, none of which merely repeats the settings, and the key."""
    document, change = json.loads(document), json.loads(change)
    trained = train({key: value for key, value in document.items() if value is not None}, overrides=change)
    tensors = {name: tensor.numpy().tobytes() for name, tensor in storage.decode(trained.data)[0].items()}
    results = trained.results
    tables = [results.scores, results.timeline, results.stages[["steps_to_threshold"]]]
    return (tensors, [table.to_csv() for table in tables]), plan(document, change)[1][0].id


@pytest.mark.parametrize(
    ("document", "key", "value"),
    [
        pytest.param(document, *pair, id=pair[0])
        for document, values in SECOND_VALUES
        for pair in values.items()
    ],
)
def test_a_second_value_changes_the_outcome_and_the_key(document, key, value, local_ray):
    before, after = outcome(json.dumps(document)), outcome(json.dumps(document), json.dumps({key: value}))
    assert before[0] != after[0]
    assert before[1] != after[1]


@pytest.mark.parametrize(
    ("document", "key"),
    [
        ({"tasks": ["CartPole-v1"], "ppo": {"novelty": 0.1}}, "ppo.novelty"),
        ({"tasks": ["Pendulum-v1"], "sweep": {"ppo.barrier": [0, 0.012]}}, "ppo.barrier"),
        ({"tasks": [EMPTY], "network": "conv", "sweep": {"side.defer": [True, False]}}, "side.defer"),
    ],
)
def test_a_setting_that_these_spaces_leave_unused_is_refused(document, key):
    with pytest.raises(SidelongError, match=f"{key}: would have no effect"):
        plan(document)


def test_one_file_may_switch_off_what_its_environment_never_uses():
    (trial,) = plan(
        {"tasks": ["Pendulum-v1"], "ppo": {"novelty": 0, "barrier": 0}, "side": {"defer": False}}
    )[1]
    assert trial.settings.ppo.novelty == 0

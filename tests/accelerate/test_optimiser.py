import copy

import pytest
import torch
from torch import nn

from sidelong.accelerate import compiler
from sidelong.accelerate.optimiser import Optimiser
from sidelong.models.weights import stored
from support import DIGITS, TINY_RL, UNLOCK, needs_compiler, records, train

POLICY = TINY_RL | {"tasks": [UNLOCK], "steps": 256, "method": "fine-tuning"}


def test_steps_match_torchs_adam_with_clipping():
    ours, x = nn.Linear(4, 2), torch.randn(8, 4)
    theirs = copy.deepcopy(ours)
    optimiser = Optimiser(ours, lambda batch: ours(*batch).square().sum(), clip=0.5)
    adam = torch.optim.Adam(theirs.parameters(), 0.1)
    for _ in range(5):
        optimiser.step(0.1, [x])
        adam.zero_grad()
        theirs(x).square().sum().backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        adam.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@needs_compiler
@pytest.mark.parametrize(
    ("document", "rate"),
    [
        (POLICY | {"network": "mlp"}, "ppo.lr"),
        (POLICY | {"network": "conv"}, "ppo.lr"),
        (DIGITS | {"tasks": "digits", "steps": 512}, "train.lr"),
    ],
    ids=["mlp policy", "conv policy", "Bayesian classifier"],
)
def test_compiled_and_eager_learners_take_the_same_steps(document, rate, local_ray):
    fast, eager, idle = (
        stored(train(document | {"compile": compile}, overrides={rate: lr}).learned.experts[0])
        for compile, lr in ((True, 1e-3), (False, 1e-3), (False, 1e-12))
    )
    moved = torch.cat([(eager[name] - idle[name]).flatten() for name in eager])
    apart = torch.cat([(eager[name] - fast[name]).flatten() for name in eager])
    assert 0 < apart.norm() < 0.01 * moved.norm()


@needs_compiler
def test_code_is_compiled_once_reads_captured_tensors_afresh_and_is_repaired(tmp_path, monkeypatch):
    monkeypatch.setenv("SIDELONG_CACHE", str(tmp_path))
    x = torch.arange(6.0).view(3, 2)
    for value in (2.0, 5.0):
        scale = torch.tensor([value, 1.0])
        function = compiler.compiled(lambda rows, scale=scale: ((rows * scale).sum(0),), [x], ragged=1)
        scale[1] = 10
        assert function(x)[0].tolist() == [6 * value, 90]
        assert function(x[1:2])[0].tolist() == [2 * value, 30]
    (package,) = tmp_path.glob("compiled/*.pt2")

    damaged = bytearray(package.read_bytes())
    damaged[len(damaged) // 2] ^= 0xFF
    package.write_bytes(damaged)
    compiler._load.cache_clear()
    with compiler.noting_failures() as failures:
        function = compiler.compiled(lambda rows: ((rows * scale).sum(0),), [x], ragged=1)
    assert (failures, function(x)[0].tolist()) == ([], [30, 90])
    assert package.read_bytes() != damaged


def test_what_cannot_be_compiled_runs_as_written(monkeypatch):
    def branching(x):
        return (x + 1 if x.sum() > 0 else x - 1,)

    assert compiler.compiled(branching, [torch.ones(2)]) is branching
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert compiler.compiled(torch.unbind, [torch.ones(2)]) is torch.unbind


def test_a_stage_that_could_not_be_compiled_records_why(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    train(DIGITS | {"tasks": "digits", "steps": 128, "compile": True}, "run")
    assert [record["not_compiled"] for record in records("run")] == ["there is no C++ compiler"]


@needs_compiler
def test_a_compiled_step_updates_batch_norm_statistics_as_the_plain_one_does():
    plain, x = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4, affine=False)), torch.randn(16, 3) + 5
    fast = copy.deepcopy(plain)
    with compiler.noting_failures() as failures:
        for model in (plain, fast):
            optimiser = Optimiser(
                model, lambda batch, m=model: m(*batch)[:4].square().sum(), compile=model is fast
            )
            for _ in range(3):
                optimiser.step(0, [x])
    assert failures == []
    torch.testing.assert_close(fast.state_dict(), plain.state_dict())

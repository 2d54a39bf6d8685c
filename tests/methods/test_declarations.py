"""A method declares its own settings and traits, whoever wrote it."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from sidelong import SidelongError, catalog
from sidelong.plan.usage import routings
from support import DIGITS, plan, train

SHRINKING = """
from sidelong import Method
from sidelong.methods.side_tuning import SideTuning

class Shrinking(Method):
    class Settings(Method.Settings):
        shrink: float = 0.5

    domains = ("images",)

    def learn(self, expert, agent, lesson):
        lesson.train(expert)
        for weight in expert.parameters():
            weight.data *= self.settings.shrink

class Subclass(SideTuning):
    pass

class Snapshots(Method):
    def expert(self, agent):
        import copy
        return copy.deepcopy(agent.experts[-1]) if agent.experts else agent.network()
"""
SMALL = DIGITS | {"steps": 128}


@pytest.fixture(autouse=True)
def _module():
    Path("shrinking.py").write_text(SHRINKING)


def test_a_users_method_gets_keys_of_its_own_that_are_checked_and_swept():
    document = SMALL | {"sweep": {"method": ["fine-tuning", "shrinking:Shrinking"], "shrink": [1, 0]}}
    trained = train(document)
    assert len(trained.results.variants) == 3
    assert not any(weight.any() for weight in trained.learned.experts[0].parameters())
    own = SMALL | {"method": "shrinking:Shrinking"}
    for change, message in (
        ({"shrink": "a lot"}, "shrink: should be a valid number"),
        ({"shrnik": 1}, "Did you mean 'shrink'"),
        ({"l2": {"strength": 1}}, "would have no effect"),
    ):
        with pytest.raises(SidelongError, match=message):
            plan(own | change)
    with pytest.raises(SidelongError, match="works only on images"):
        plan({"tasks": ["CartPole-v1"], "method": "shrinking:Shrinking"})


def test_one_entry_makes_it_a_built_in(monkeypatch):
    monkeypatch.setitem(catalog.METHODS, "shrinking", catalog.Part("shrinking:Shrinking", ""))
    trained = train(SMALL | {"method": "Shrinking", "shrink": 0})
    assert not any(weight.any() for weight in trained.agent.agent.experts[0].parameters())


def test_a_subclass_of_a_built_in_keeps_its_routings_and_settings():
    document = SMALL | {"side": {"alpha": 0.3}}
    subclass, built_in = (document | {"method": name} for name in ("shrinking:Subclass", "side-tuning"))
    assert routings(plan(subclass)[1][0].settings) == ["none", "oracle", "batch", "inferred"]
    assert train(subclass).results.scores.equals(train(built_in).results.scores)


def test_a_method_that_makes_its_own_models_keeps_each_stages():
    trained = train(SMALL | {"method": "shrinking:Snapshots"})
    first, second = (next(model.parameters()) for model in trained.agent.agent.experts)
    assert not torch.equal(first, second)
    assert torch.equal(second, next(trained.learned.newest.model.parameters()))


def test_reading_every_methods_declarations_loads_no_torch():
    code = "import sys; from sidelong.plan.usage import method_keys; method_keys()"
    code += "; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"

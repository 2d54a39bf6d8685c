"""Agents as files: stored as they are, opened from every released format, and safe to open."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import sidelong
from sidelong import SidelongError, catalog
from sidelong.agent import storage
from sidelong.agent.loaded import LoadedAgent
from sidelong.results.tables import Results
from support import DIGITS, EMPTY, ROOT, TINY_RL, train

SAMPLES = ROOT / "tests/data"
SMALL = DIGITS | {"tasks": {"split": 3}, "steps": 1000}


def decide(agent, inputs):
    return agent.act(inputs) if agent.agent.shape.acts else agent.classify(inputs)


@pytest.mark.parametrize(
    "sample", sorted(SAMPLES.glob("format-*/*/run.json")), ids=lambda path: path.parent.name
)
def test_a_stored_run_folder_opens_and_decides_as_it_did(sample):
    expected = np.load(sample.parent / "expected.npz")
    logits = decide(sidelong.load(sample.parent), expected["inputs"]).logits
    np.testing.assert_allclose(logits, expected["logits"], rtol=1e-4, atol=1e-5)
    assert Results.load(sample.parent).scores.score.tolist() == expected["scores"].tolist()


@pytest.mark.parametrize(
    "sample", sorted(SAMPLES.glob("format-1/agents/*.safetensors")), ids=lambda path: path.stem
)
def test_an_agent_of_format_1_decides_as_it_did_and_can_be_taught_more(sample, local_ray):
    for module in ("averaging.py", "parts.py"):
        shutil.copy(ROOT / "docs/examples" / module, ".")
    stored, agent = np.load(sample.parent / "expected.npz"), sidelong.load(sample)
    inputs, logits, task, tasks = (
        stored[f"{sample.stem}/{name}"] for name in ("inputs", "logits", "task", "tasks")
    )
    for opened in (agent, LoadedAgent(storage.from_bytes(storage.to_bytes(agent.agent)))):
        decision = decide(opened, inputs)
        np.testing.assert_allclose(decision.logits, logits, rtol=1e-4, atol=1e-5)
        assert (decision.task.tolist(), opened.tasks) == (task.tolist(), tasks.tolist())

    method, shape = catalog.method_class(agent.agent.stages[-1].recipe.method), agent.agent.shape
    more = {"tasks": {"dataset": "digits", "classes": [[6, 7]]}} | (
        {"steps": 64} if method.uses_gradients else {}
    )
    if shape.acts:
        env = EMPTY if shape.inputs.kind == "grid" else "Pendulum-v1" if shape.bounds else "CartPole-v1"
        more = TINY_RL | {
            "tasks": [{"env": env, "name": "new"}],
            "steps": 64,
            "evaluation": {"episodes": 1, "cut_at": 2},
        }
    more["start_from"] = str(sample)
    if method.uses_earlier_tasks:
        with pytest.raises(SidelongError, match="cannot be made again"):
            train(more)
        return
    taught = train(more).agent
    assert taught.tasks[:-1] == agent.tasks
    if method.routed:
        raw = agent._observations(inputs, agent._adapters) if shape.acts else agent._images(inputs)
        for place in range(len(agent.tasks)):
            assert (taught.router.outputs(place, raw) == agent.router.outputs(place, raw)).all()


def test_an_agent_opens_without_the_method_that_grew_it(monkeypatch):
    trained, images = train(SMALL | {"method": "progressive"}), np.zeros((3, 8, 8), np.uint8)
    expected = LoadedAgent(trained.learned).classify(images).logits
    monkeypatch.delitem(catalog.METHODS, "progressive")
    agent = storage.from_bytes(trained.data)
    assert (LoadedAgent(agent).classify(images).logits == expected).all()
    assert agent.experts[2].encoder.earlier[0].inner is agent.experts[0].encoder


CAPPED = """
from sidelong.methods.side_tuning import SideTuning

class Capped(SideTuning):
    '''Keeps two experts: the oldest hands its tasks to the newest.'''

    def learn(self, expert, agent, lesson):
        super().learn(expert, agent, lesson)
        if len(agent.pool) > 2:
            agent.drop(agent.pool.in_use[0], successor=agent.pool.in_use[-1])
"""


def test_a_method_drops_an_expert_and_the_pool_is_stored_and_resumed_as_it_is():
    Path("capped.py").write_text(CAPPED)
    document = SMALL | {"method": "capped:Capped"}
    trained = train(document, "run")
    agent = trained.agent.agent
    assert (agent.pool.in_use, list(agent.tasks.values())) == ([1, 2], [2, 1, 2])
    assert trained.results.stages.experts.tolist() == [1, 2, 2]
    assert trained.score("oracle", 1) == trained.score("oracle", 1, stage=2)  # Its base has left the pool.
    assert train(document, "run").data == trained.data


def test_a_damaged_or_newer_agent_is_refused():
    tensors, details = storage.decode(data := train(DIGITS | {"steps": 100}).data)
    with pytest.raises(SidelongError, match="damaged"):
        storage.from_bytes(data[:-1])
    with pytest.raises(SidelongError, match="format version 99"):
        storage.from_bytes(storage.encode(tensors, details | {"format": 99}))


@pytest.mark.parametrize(
    "name", ["numpy:savetxt", "torch.hub:load", "sidelong.store.folder:Folder", "lent:savetxt"]
)
@pytest.mark.parametrize("key", ["network", "identifier", "method", "side.network"])
def test_an_agents_file_cannot_name_a_function_that_is_not_a_part(key, name):
    Path("lent.py").write_text("from numpy import savetxt")
    tensors, details = storage.decode((SAMPLES / "format-1/agents/rl-side-tuning.safetensors").read_bytes())
    for stage in details["stages"]:
        owner = stage["recipe"]["side"] if key == "side.network" else stage["recipe"]
        owner[key.removeprefix("side.")] = (
            name
            if key == "method"
            else {
                "name": name,
                "options": {},
            }
        )
    Path("agent.safetensors").write_bytes(storage.encode(tensors, details))
    with pytest.raises(SidelongError, match="neither a part of Sidelong's nor your own code"):
        sidelong.load("agent.safetensors")


def test_a_blueprint_cannot_name_one_either():
    tensors, details = storage.decode(train(DIGITS | {"steps": 100}).data)
    details["pool"]["parts"][0]["arguments"]["name"] = "numpy:savetxt"
    with pytest.raises(SidelongError, match="SIDELONG_TRUST=numpy"):
        storage.from_bytes(storage.encode(tensors, details))


def test_an_agent_stores_no_secret_or_local_path_from_its_methods_options():
    shutil.copy(ROOT / "docs/examples/averaging.py", ".")
    options = {"back": 0.5, "api_key": "hunter2hunter2", "log": "/home/someone/log.txt"}
    trained = train(DIGITS | {"steps": 100, "method": "averaging:Averaging", "options": options})
    assert trained.agent.agent.stages[0].recipe.settings["options"] == {"back": 0.5}

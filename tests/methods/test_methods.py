"""Each baseline's defining property."""

from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from torch import nn

from sidelong import catalog
from sidelong.methods import regularisers
from sidelong.methods.imm import match_moments
from sidelong.methods.regularisers import fisher
from sidelong.models.distributions import Categorical
from sidelong.models.drop_transfer import DropTransfer
from sidelong.models.weights import stored
from sidelong.shapes import Inputs, Shape
from support import DIGITS, DOORKEY, EMPTY, TINY_RL, UNLOCK, Dense, plan, same_weights, train

pytestmark = pytest.mark.usefixtures("local_ray")
GRIDS = TINY_RL | {"tasks": [EMPTY, UNLOCK, DOORKEY]}
PERMUTED = DIGITS | {"tasks": {"dataset": "digits", "permute": 2}}


def probe(agent):
    return torch.randint(
        3, (20, *agent.inputs.shape), generator=torch.Generator().manual_seed(0), dtype=torch.uint8
    )


def first_and_last(document):
    """The first expert as it was after its own stage, and after all stages."""
    if isinstance(document["tasks"], list):
        return train(document | {"tasks": document["tasks"][:1]}), train(document)
    return train(document | {"tasks": {"dataset": "digits", "classes": [[0, 1, 2, 3, 4]]}}), train(document)


@pytest.mark.parametrize("document", [GRIDS, DIGITS | {"steps": 2000}], ids=["rl", "images"])
@pytest.mark.parametrize("method", [name for name in catalog.METHODS if catalog.method_class(name).routed])
def test_routed_methods_keep_earlier_tasks_bit_identical(method, document):
    before, after = (trained.agent.agent for trained in first_and_last(document | {"method": method}))
    assert torch.equal(before.experts[0](probe(before)), after.experts[0](probe(after)))
    assert same_weights(before.pool[0].identifier, after.pool[0].identifier)
    assert not torch.equal(after.experts[0](probe(after)), after.experts[1](probe(after)))


def test_feature_extraction_shares_one_encoder_and_scratch_shares_nothing():
    shared, apart = (
        train(GRIDS | {"method": method}).learned.experts for method in ("feature-extraction", "scratch")
    )
    assert shared[2].encoder.inner is shared[0].encoder
    assert not set(apart[0].parameters()) & set(apart[1].parameters())


def test_a_progressive_column_reads_the_earlier_ones():
    agent = train(GRIDS | {"method": "progressive"}).learned
    before = agent.experts[2](probe(agent))
    agent.experts[1].encoder.own.layers.weight.data.neg_()
    assert not torch.equal(agent.experts[2](probe(agent)), before)


def test_packnet_gives_each_task_its_share_of_the_free_weights():
    agent = train(GRIDS | {"method": "packnet", "packnet": {"keep": 0.5}}).learned
    owners = agent.experts[0].shared.layers()[0][1]
    assert [(owners == stage).float().mean() for stage in range(3)] == [0.5, 0.25, 0.125]


@pytest.mark.parametrize("method", ["l2", "ewc"])
def test_a_strong_penalty_holds_a_policy_near_its_old_outputs(method):
    def drift(strength):
        before, after = first_and_last(
            GRIDS | {"tasks": [EMPTY, UNLOCK], "method": method, method: {"strength": strength}}
        )
        old, new = stored(before.learned.experts[0]), stored(after.learned.experts[0])
        return sum(
            (before.learned.memory.get(name, 1) * (old[name] - new[name]).square()).sum() for name in old
        )

    assert drift(1e6) < drift(0) / 5


def test_behaviour_cloning_keeps_the_stored_policy():
    def divergence(strength):
        agent = train(
            GRIDS
            | {
                "tasks": [EMPTY, UNLOCK],
                "steps": 3000,
                "method": "replay",
                "replay": {"size": 50, "strength": strength},
            }
        ).learned
        assert len(agent.memory["inputs"]) == 100
        outputs = agent.experts[0](agent.memory["inputs"][:50])
        return Categorical(agent.shape, range(7)).divergence(agent.memory["targets"][:50], outputs).mean()

    assert divergence(10) < divergence(0) / 5


def test_joint_training_steps_earlier_environments_and_fine_tuning_does_not():
    def goal_weights_moved(method):  # Only Empty has a goal, whose object code is 8.
        before, after = first_and_last(GRIDS | {"tasks": [EMPTY, UNLOCK], "method": method})
        return not torch.equal(*(t.learned.experts[0].encoder.layers.weight[8::20] for t in (before, after)))

    assert goal_weights_moved("joint")
    assert not goal_weights_moved("fine-tuning")


def test_fine_tuning_forgets_classes():
    trained = train(DIGITS | {"method": "fine-tuning"})
    assert trained.score("none", 0, stage=1) > 0.95
    assert trained.score("none", 0) < 0.1


@pytest.mark.parametrize(
    ("method", "routing", "least"),
    [
        ("joint", "none", 0.93),
        ("replay", "none", 0.9),
        ("der-replay", "none", 0.9),
        ("lwf", "oracle", 0.93),
        ("identifier-only", "none", 0.95),
        ("side-tuning", "inferred", 0.94),
        ("bayesian-pruning", "inferred", 0.94),
    ],
)
def test_methods_remember_split_digits(method, routing, least):
    document = {"tasks": DIGITS["tasks"]} if method == "identifier-only" else DIGITS
    assert train(document | {"method": method}).score(routing) > least


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "ewc", "ewc": {"strength": 100}},
        {"method": "si"},
        {"method": "imm", "imm": {"l2": 0.01, "drop": 0.3}},
    ],
    ids=str,
)
def test_regularisers_forget_less_than_fine_tuning(settings):
    assert (
        train(PERMUTED | settings).score("none", 0)
        > train(PERMUTED | {"method": "fine-tuning"}).score("none", 0) + 0.1
    )


def test_fisher_is_the_mean_of_per_sample_squared_gradients():
    model = Dense(1, 2)
    model.layer.weight.data.zero_()
    # Both classes have probability 1/2, so each gradient is ±x/2 whichever is drawn.
    found = fisher(
        model, torch.tensor([[2.0], [-4.0]]), Categorical(Shape(Inputs("vector", (1,)), "classes", 2), [0, 1])
    )
    assert found["layer.weight"].flatten().tolist() == [2.5, 2.5]


def test_imm_merges_by_share_and_by_precision():
    weights, shares = torch.tensor([[0.0], [10.0]]), torch.tensor([0.75, 0.25])
    assert match_moments(weights, shares).item() == 2.5
    assert match_moments(weights, shares, torch.tensor([[1.0], [3.0]])).item() == pytest.approx(5)


def test_drop_transfer_falls_back_to_the_old_weights_and_is_unbiased():
    inner = Dense(1, 4000)
    nn.init.constant_(inner.layer.weight, 1)
    model = DropTransfer(inner, 0.5)
    nn.init.constant_(inner.layer.weight, 3)
    model.before_step()
    outputs = model(torch.ones(1, 1)).detach()
    assert outputs.unique().tolist() == [1, 5]
    assert outputs.mean() == pytest.approx(3, abs=0.1)


def test_streaming_lda_agrees_with_lda_on_all_the_data():
    document = {"tasks": {"dataset": "digits", "split": 5}, "method": "streaming-lda"}
    (data,) = plan(document)[0].worker_data.datasets.values()
    reference = LinearDiscriminantAnalysis().fit(data.train_images.reshape(-1, 64), data.train_labels)
    ours = train(document).agent.classify(data.test_images).choice
    assert np.mean(ours == reference.predict(data.test_images.reshape(-1, 64))) > 0.98


@pytest.mark.parametrize(("method", "key"), [("replay", "size"), ("ewc", "samples")])
def test_a_policy_gives_more_examples_than_one_rollout_holds_and_the_steps_are_counted(
    method, key, monkeypatch
):
    counts = []
    monkeypatch.setattr(regularisers, "fisher", lambda model, inputs, _: counts.append(len(inputs)) or {})
    trained = train(TINY_RL | {"tasks": [EMPTY], "method": method, method: {key: 700}})
    assert (counts or [len(trained.learned.memory["inputs"])]) == [700]
    assert trained.results.stages.steps.item() > 512 + 700 - 128


NORMED = """
from torch import nn

def normed(shape):
    return nn.Sequential(nn.Flatten(), nn.Linear(shape.inputs.size, 32), nn.BatchNorm1d(32), nn.ReLU())
"""


@pytest.fixture
def normed():
    Path("batch_normed.py").write_text(NORMED)
    return PERMUTED | {"network": "batch_normed:normed", "steps": 6000}


@pytest.mark.parametrize("method", ["packnet", "feature-extraction", "progressive", "side-tuning"])
def test_batch_norm_statistics_of_an_earlier_task_never_change(method, normed):
    trained = train(normed | {"method": method})
    assert trained.score("oracle", 0) == trained.score("oracle", 0, stage=1) > 0.7


def test_imm_merges_batch_norm_statistics_too(normed):
    trained = train(normed | {"method": "imm"})
    name = "encoder.layers.2.running_mean"
    first, second = (trained.learned.memory[f"{stage}.statistic.{name}"] for stage in (0, 1))
    torch.testing.assert_close(stored(trained.agent.agent.experts[0])[name], (first + second) / 2)

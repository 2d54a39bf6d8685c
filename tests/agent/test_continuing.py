"""Starting from a saved agent, or from a pretrained policy."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from ray.rllib.algorithms.ppo import PPOConfig

import sidelong
from sidelong import SidelongError
from sidelong.agent import storage
from sidelong.results.tables import Results
from support import DIGITS, DOORKEY, EMPTY, ROOT, TINY_RL, UNLOCK, plan, same_weights, train

pytestmark = pytest.mark.usefixtures("local_ray")


def test_start_from_equals_learning_the_tasks_in_one_go_and_leaves_the_original_alone():
    first = train(TINY_RL | {"tasks": [EMPTY, UNLOCK]})
    Path("first.safetensors").write_bytes(first.data)
    later = train(TINY_RL | {"tasks": [DOORKEY], "start_from": "first.safetensors"})
    assert later.data == train(TINY_RL | {"tasks": [EMPTY, UNLOCK, DOORKEY]}).data
    assert later.results.scores.query("routing == 'oracle'").task.tolist() == [EMPTY, UNLOCK, DOORKEY]
    assert Path("first.safetensors").read_bytes() == first.data


def test_a_pruned_classifier_learns_new_classes_without_the_old_data():
    first = train(DIGITS, "first")
    np.savez(
        "blocks.npz",
        x=np.kron(np.eye(4).reshape(4, 2, 2), np.full((4, 4), 255)).repeat(10, 0),
        y=np.arange(4).repeat(10),
    )
    later = train({"tasks": "blocks.npz", "start_from": "first", "steps": 3000})
    assert later.score("inferred") == 1
    assert same_weights(first.agent.agent.experts[1], later.agent.agent.experts[1])
    assert later.agent.classes[9:11] == ["digits/9", "blocks/0"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tasks": ["CartPole-v1"]}, "cannot share a base|does not fit"),
        ({"tasks": "digits"}, "a policy cannot learn images"),
        ({"method": "ewc"}, "has side-tuning"),
        ({"start_from": "nowhere"}, "is not an export"),
    ],
)
def test_a_start_that_does_not_fit_is_refused(change, message):
    train(TINY_RL | {"tasks": [EMPTY]}, "first")
    with pytest.raises(SidelongError, match=message):
        plan({"tasks": [UNLOCK], "start_from": "first"} | change)


def test_a_users_torch_policy_is_the_base_and_a_misfit_is_named():
    policy, cartpole = torch.nn.Linear(4, 2), TINY_RL | {"tasks": ["CartPole-v1"], "side": {"alpha": 0}}
    torch.save(policy.state_dict(), "policy.pt")
    base = {
        "policy": "torch.nn:Linear",
        "weights": "policy.pt",
        "options": {"in_features": 4, "out_features": 2},
    }
    trained, x = train(cartpole | {"base": base}), torch.randn(5, 4)
    np.testing.assert_allclose(trained.agent.act(x).logits, policy(x).detach(), atol=1e-6)
    with pytest.raises(SidelongError, match=r"does not take the tasks' vector \[6\]"):
        plan({"tasks": ["Acrobot-v1"], "base": base})
    with pytest.raises(SidelongError, match="size mismatch for weight"):
        plan(cartpole | {"base": base}, {"base.options.out_features": 3})


def test_a_stock_rllib_checkpoint_is_the_base():
    env = gym.make("CartPole-v1")
    module = PPOConfig().environment("CartPole-v1").get_rl_module_spec(env=env).build()
    module.save_to_path(Path("checkpoint").resolve())
    trained, x = (
        train(TINY_RL | {"tasks": ["CartPole-v1"], "side": {"alpha": 0}, "base": {"rllib": "checkpoint"}}),
        torch.randn(5, 4),
    )
    expected = module.forward_inference({"obs": x})["action_dist_inputs"].detach()
    np.testing.assert_allclose(trained.agent.act(x).logits, expected, atol=1e-6)


def test_a_damaged_or_newer_agent_is_refused():
    tensors, details = storage.decode(data := train(DIGITS | {"steps": 100}).data)
    with pytest.raises(SidelongError, match="damaged"):
        storage.from_bytes(data[:-1])
    with pytest.raises(SidelongError, match="format version 99"):
        storage.from_bytes(storage.encode(tensors, details | {"format": 99}))


@pytest.mark.parametrize(
    "sample", sorted(ROOT.glob("tests/data/format-*/*")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_stored_samples_of_every_format_open_and_decide_as_they_did(sample):
    expected, agent = np.load(sample / "expected.npz"), sidelong.load(sample)
    decide = agent.act if agent.agent.shape.acts else agent.classify
    np.testing.assert_allclose(decide(expected["inputs"]).logits, expected["logits"], rtol=1e-4, atol=1e-5)
    assert Results.load(sample).scores.score.tolist() == expected["scores"].tolist()

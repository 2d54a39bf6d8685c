"""Starting from a saved agent, or from a pretrained policy."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from sklearn.datasets import load_digits

from sidelong import SidelongError
from support import DIGITS, DOORKEY, EMPTY, TINY_RL, UNLOCK, plan, same_weights, train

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


def save_digits(folder, classes):
    data = load_digits()
    rows = np.isin(data.target, classes)
    images, labels = (data.images[rows] * 15).astype(np.uint8), data.target[rows]
    Path(folder).mkdir()
    np.savez(f"{folder}/photos.npz", x=images, y=labels)
    return images, labels


def test_a_task_with_an_earlier_ones_name_erases_nothing_and_one_that_returns_takes_its_own_place():
    january, february = save_digits("jan", range(5)), save_digits("feb", range(5, 10))
    train(DIGITS | {"tasks": "jan/photos.npz", "steps": 12_000}, "first")
    more = {"tasks": "feb/photos.npz", "steps": 12_000, "train": {"batch": 64}, "start_from": "first"}
    agent = train(more, "second").agent
    assert agent.tasks == ["photos", "photos (2)"]
    for images, labels in (january, february):
        names = np.array(agent.classes)[agent.classify(images).choice]
        assert np.mean(names == [f"photos/{label}" for label in labels]) > 0.9
    again = train({"tasks": "feb/photos.npz", "steps": 100, "start_from": "second"}).agent
    assert (again.tasks, again.agent.pool.in_use) == (agent.tasks, [0, 2])


def test_environments_with_one_name_stay_two_tasks():
    def pendulum(gravity):
        return TINY_RL | {
            "tasks": [{"env": "Pendulum-v1", "name": "swing", "kwargs": {"g": gravity}}],
            "steps": 64,
        }

    train(pendulum(2), "first")
    assert train(pendulum(9) | {"start_from": "first"}).agent.tasks == ["swing", "swing (2)"]
    assert train(pendulum(2) | {"start_from": "first"}).agent.tasks == ["swing"]


def test_the_methods_settings_carry_over_and_are_checked_against_the_agents_method():
    more = {"tasks": {"dataset": "digits", "permute": 2}, "steps": 64, "start_from": "first"}
    train(DIGITS | {"steps": 64, "method": "ewc", "ewc": {"strength": 7, "samples": 9}}, "first")
    (trial,) = plan(more | {"ewc": {"Samples": 11}})[1]
    assert trial.settings.method_settings["ewc"] == {"strength": 7, "decay": 1, "samples": 11}
    swept = plan(more | {"sweep": {"ewc.strength": [1, 2]}})[1]
    assert [each.variant for each in swept] == ["ewc.strength=1", "ewc.strength=2"]
    for change, message in (
        ({"prune": 0.9}, "prune: would have no effect, because ewc"),
        ({"ewc": {"strength": -1}}, "ewc.strength: should be greater"),
        ({"ewk": {}}, "Did you mean 'ewc'"),
    ):
        with pytest.raises(SidelongError, match=message):
            plan(more | change)


def test_joint_training_goes_on_with_the_agents_tasks():
    train(TINY_RL | {"tasks": [EMPTY], "method": "joint"}, "first")
    later = train(TINY_RL | {"tasks": [UNLOCK], "start_from": "first"})
    assert same_weights(later.learned, train(TINY_RL | {"tasks": [EMPTY, UNLOCK], "method": "joint"}).learned)

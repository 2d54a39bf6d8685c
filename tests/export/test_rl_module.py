"""The exported RLModule, under RLlib's stock env runner and PPO."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.rl_module import RLModule, RLModuleSpec
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from sidelong.export.rl_module import save_rl_module
from support import ROOT, TINY_RL, same_weights, train

pytestmark = pytest.mark.usefixtures("local_ray")

EXAMPLE = ROOT / "docs/examples/train_with_rllib.py"
FORMAT_1 = ROOT / "tests/data/rl-module-of-format-1"
PENDULUMS = [{"env": "Pendulum-v1", "kwargs": {"g": g}} for g in (10, 60)]


def exported(document):
    agent = train(TINY_RL | document).agent
    save_rl_module(agent.agent, Path("export/rl_module").resolve())
    return agent, RLModule.from_checkpoint(Path("export/rl_module").resolve())


@pytest.fixture
def example(monkeypatch, capsys):
    """Runs the docs' example. Gives the module that it saved, and the returns that it printed."""
    monkeypatch.setattr("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", "ray_results")

    def run(export, env, iterations=1):
        monkeypatch.setattr(sys, "argv", ["", str(export), env, str(iterations)])
        runpy.run_path(str(EXAMPLE))
        return RLModule.from_checkpoint(Path("trained").resolve()), capsys.readouterr().out.split()

    return run


def changed(before, after):
    """Which experts' weights differ."""
    pairs = zip(before.router.experts, after.router.experts, strict=True)
    return [not same_weights(old.model, new.model) for old, new in pairs]


def test_the_docs_show_the_example():
    code = EXAMPLE.read_text()
    assert (
        code[code.index("exported = ") : code.index("\nwith connected")]
        in (ROOT / "docs/rllib.md").read_text()
    )


def test_stock_ppo_improves_a_single_network(example):
    exported({"tasks": ["CartPole-v1"], "method": "fine-tuning", "steps": 64})
    _, returns = example("export", "CartPole-v1", 8)
    assert float(returns[-1]) > 1.5 * float(returns[0])


def test_stock_ppo_trains_the_followed_expert_and_leaves_the_base_of_the_others(example):
    agent, before = exported({"tasks": PENDULUMS, "steps": 1024})
    after, _ = example("export", "Pendulum-v1")
    assert changed(before, after)[0]
    assert same_weights(after.router.experts[1].model.frozen[0].inner, agent.agent.experts[0])
    for old, new in zip(before.router.identifiers, after.router.identifiers, strict=True):
        assert same_weights(old, new)


def test_rllibs_defaults_give_the_environment_the_agents_own_actions():
    agent, module = exported({"tasks": ["Pendulum-v1"], "method": "fine-tuning"})
    config = PPOConfig().environment("Pendulum-v1").env_runners(num_env_runners=0)
    runner = SingleAgentEnvRunner(config=config.rl_module(rl_module_spec=RLModuleSpec.from_module(module)))
    runner.module.set_state(module.get_state())
    (episode,) = runner.sample(num_timesteps=1, explore=False)
    expected = agent.act(episode.get_observations(0), greedy=True)
    assert runner.env.unwrapped.envs[0].unwrapped.last_u == pytest.approx(expected.choice[0, 0], rel=1e-4)
    log_std = episode.get_extra_model_outputs("action_dist_inputs", 0)[1]
    assert log_std + np.log(2) == pytest.approx(expected.logits[0, 1], abs=1e-5)


def test_a_recurrent_agent_carries_its_memory_and_trains(example):
    agent, module = exported({"tasks": ["CartPole-v1"], "memory": True, "steps": 128})
    sequence, state = torch.randn(2, 3, 4), None
    for observations in sequence.unbind(1):
        decision = agent.act(observations.numpy(), state)
        state = decision.state
    logits = module.forward_inference({"obs": sequence})["action_dist_inputs"]
    np.testing.assert_allclose(logits[:, -1], decision.logits, atol=1e-5)
    assert changed(module, example("export", "CartPole-v1")[0]) == [True]


def test_an_export_of_format_1_answers_as_it_did_and_trains(example):
    module, expected = RLModule.from_checkpoint(FORMAT_1 / "rl_module"), np.load(FORMAT_1 / "expected.npz")
    outputs = module.forward_inference({"obs": torch.tensor(expected["obs"])})
    np.testing.assert_allclose(outputs["action_dist_inputs"], expected["logits"], atol=1e-5)
    np.testing.assert_allclose(outputs["state_out"]["evidence"], expected["state"], rtol=1e-4, atol=1e-4)
    assert outputs["task"].tolist() == expected["task"].tolist()
    assert not module.normalize_actions
    assert any(changed(module, example(FORMAT_1, "CartPole-v1")[0]))


@pytest.mark.parametrize("method", ["packnet", "progressive", "bayesian-pruning"])
def test_experts_that_share_weights_answer_as_the_agent_does_and_can_each_learn(method):
    agent, module = exported({"tasks": PENDULUMS, "method": method, "steps": 128})
    observations = torch.randn(20, 3)
    for own, untied in zip(agent.router.experts, module.router.experts, strict=True):
        assert torch.equal(own.model(observations), untied.model(observations))
    first, second = (expert.model for expert in module.router.experts)
    before = second(observations)
    first(observations).sum().backward()
    torch.optim.SGD(first.parameters(), 0.1).step()
    assert not torch.equal(first(observations), agent.router.experts[0].model(observations))
    assert torch.equal(second(observations), before)

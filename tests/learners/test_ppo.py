import copy

import numpy as np
import pytest
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from sidelong.learners.statistics import Tally

from sidelong.config.learning import PPO
from sidelong.learners.ppo import advantages, ppo_loss
from sidelong.learners.rllib import tuned_ppo as rllib
from sidelong.learners.rollout import EpisodeMemory, Sampler
from sidelong.methods.base import PLAIN
from sidelong.models.distributions import distribution
from sidelong.models.network import Network
from sidelong.seeds import environment_seeds
from sidelong.streams.environments.vector import open_environments
from support import EMPTY, plan


def column(*values):
    return np.array(values)[:, None]


@pytest.mark.parametrize(("timeout", "expected"), [(False, [0.75, -1]), (True, [1.125, 0.5])])
def test_advantages_bootstrap_at_a_time_limit_and_not_at_an_end(timeout, expected):
    # The episode ends on step 1. Row 2 holds its last observation (value 3), and the next starts at row 3.
    rewards, values = column(1.0, 1, 0, 2), column(1.0, 2, 3, 4, 6)
    result = advantages(
        rewards, values, column(False, True, False, False), column(False, timeout, False, False), 0.5, 0.5
    )
    assert result[[0, 1, 3], 0].tolist() == [*expected, 1]


def sampler_for(entry, horizon):
    curriculum = plan({"tasks": [entry]})[1][0].curriculum
    task, shape = curriculum.tasks[0], curriculum.shape
    sampler = Sampler(Network(shape), distribution(shape, task.allowed), horizon, compile=False)
    sampler.restart(open_environments([(task, 3)], [1, 2, 3]), 0)
    return sampler


@pytest.mark.parametrize(
    "entry", [EMPTY, {"env": EMPTY, "kwargs": {"max_steps": 100}}], ids=["envpool", "gymnasium"]
)
def test_the_row_after_an_end_only_resets(entry):
    sampler = sampler_for(entry, 150)
    first, second = sampler.sample(True), sampler.sample(True)
    start = first.observations[0, 0]
    ended, real, rewards, returns, timeouts = (
        np.vstack([getattr(r, name) for r in (first, second)])
        for name in ("ended", "real", "rewards", "returns", "timeouts")
    )
    observations = np.vstack([first.observations[:-1], second.observations])
    assert timeouts.any()
    assert (ended & ~timeouts).any()
    assert (real[1:] == ~ended[:-1]).all()
    assert (observations[1:][~real] == start).all()
    assert returns[ended] == pytest.approx(rewards[ended], abs=1e-6)
    assert ((rewards > 0) == (ended & ~timeouts)).all()


def test_returns_add_up_across_rollouts():
    sampler = sampler_for({"env": "Pendulum-v1", "kwargs": {"max_episode_steps": 7}}, 5)
    first, second = sampler.sample(False), sampler.sample(False)
    assert second.ended[1].all()
    assert second.returns[1] == pytest.approx(first.rewards.sum(0) + second.rewards[:2].sum(0))


def test_novelty_is_per_episode_and_remembered_across_rollouts():
    memory = EpisodeMemory(1)
    first = memory.novel(column(1, 2, 1, 3).astype(np.uint64), column(True, True, True))
    second = memory.novel(column(3, 2, 4, 1, 2).astype(np.uint64), column(True, True, False, True))
    assert first[:, 0].tolist() == [True, False, True]
    assert second[:, 0].tolist() == [False, True, False, True]


def test_steps_to_threshold_waits_for_100_episodes_and_ignores_the_bonus():
    rollout = sampler_for(EMPTY, 50).sample(True)
    rollout.ended[:], rollout.real[:], rollout.returns[:] = True, True, 1.0
    rollout.returns[:10] = 0  # 30 failures: the window has 91 successes after episode 121, in row 41.
    tally = Tally(0.9, 1000)
    tally.count(rollout, slice(None), np.random.default_rng(0))
    assert tally.steps_to_threshold == 41 * 3

    tally = Tally(0.9, 1000)
    rollout.returns[:], rollout.rewards[:] = 0, 0
    tally.count(rollout, slice(None), np.random.default_rng(0))
    assert tally.training_rewards(rollout, PPO(novelty=1)).max() == 1
    assert (tally.steps_to_threshold, tally.recent.max()) == (None, 0)


def test_seeds_share_no_environment_streams():
    streams = [
        environment_seeds(purpose, 64, seed, stage)
        for purpose in ("train", "validation", "test")
        for seed in range(10)
        for stage in (1, 2)
    ]
    flat = [seed for stream in streams for seed in stream]
    assert len(set(flat)) == len(flat)
    assert max(flat) < 2**31


@pytest.mark.parametrize("env", ["MiniGrid-Unlock-v0", "Pendulum-v1"])
def test_loss_and_gradients_match_stock_rllib(env, local_ray):
    curriculum = plan({"tasks": [env]})[1][0].curriculum
    shape, rollout = curriculum.shape, sampler_for(env, 20).sample(False)
    choices, network = distribution(shape, range(shape.size)), Network(shape)
    observations, actions = (
        torch.from_numpy(x).flatten(0, 1) for x in (rollout.observations[:-1], rollout.actions)
    )
    old = choices.log_prob(network(observations), actions).detach() + 0.3 * torch.randn(60)
    columns = torch.stack([old, torch.randn(60), torch.randn(60)])
    twin = copy.deepcopy(network)
    ours = ppo_loss(network(observations), actions, columns, torch.tensor([0.2, 0.5, 0.01, 0]), choices)
    ours.backward()

    spaces = rllib.gym_spaces(shape)
    job = rllib.Job(twin, shape, choices, [], PPO(), PLAIN, range(1), compile=False)
    config = PPOConfig().training(
        clip_param=0.2, vf_loss_coeff=0.5, entropy_coeff=0.01, use_kl_loss=False, vf_clip_param=np.inf
    )
    config = config.rl_module(
        rl_module_spec=RLModuleSpec(rllib.ExpertModule, *spaces, model_config={"job": job})
    )
    learner = config.build_learner(spaces={"default_policy": spaces})
    outputs = learner.module["default_policy"].forward_train({"obs": observations})
    batch = {
        "actions": actions,
        "action_logp": old,
        "advantages": columns[1],
        "value_targets": columns[2],
        **outputs,
    }
    theirs = learner.compute_loss_for_module(
        module_id="default_policy", config=config, batch=batch, fwd_out=outputs
    )
    theirs.backward()
    torch.testing.assert_close(ours, theirs)
    for mine, stock in zip(network.parameters(), twin.parameters(), strict=True):
        torch.testing.assert_close(mine.grad, stock.grad)

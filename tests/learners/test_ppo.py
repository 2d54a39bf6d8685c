import copy
from unittest import mock

import numpy as np
import pytest
import torch
from ray.rllib.algorithms.ppo import PPOConfig

from sidelong.config.learning import PPO
from sidelong.learners.exploration import NoveltyTracker, RewardShaping
from sidelong.learners.job import Job
from sidelong.learners.ppo import Coefficients, Targets, advantages, ppo_loss
from sidelong.learners.progress import Progress
from sidelong.learners.rllib import tuned_ppo
from sidelong.learners.rllib.module import ExpertModule, gym_spaces, module_spec
from sidelong.learners.rollout import Sampler
from sidelong.methods.base import PLAIN
from sidelong.models.distributions import distribution
from sidelong.models.network import new_network
from sidelong.runner.journal import StageJournal
from sidelong.seeds import environment_seeds
from sidelong.store.folder import Folder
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
    sampler = Sampler(new_network(shape), distribution(shape, task.allowed), horizon, compile=False)
    sampler.restart(open_environments([(task, 3)], [1, 2, 3]), 0)
    return sampler


@pytest.mark.parametrize(
    "entry", [EMPTY, {"env": EMPTY, "kwargs": {"max_steps": 100}}], ids=["envpool", "gymnasium"]
)
def test_the_row_after_an_end_only_resets(entry):
    sampler = sampler_for(entry, 150)
    first, second = sampler.sample(True), sampler.sample(True)
    start = first.observations[0, 0]
    ended, real, rewards, timeouts = (
        np.vstack([getattr(r, name) for r in (first, second)])
        for name in ("ended", "real", "rewards", "timeouts")
    )
    observations = np.vstack([first.observations[:-1], second.observations])
    assert timeouts.any()
    assert (ended & ~timeouts).any()
    assert (real[1:] == ~ended[:-1]).all()
    assert (observations[1:][~real] == start).all()
    assert ((rewards > 0) == (ended & ~timeouts)).all()


def test_novelty_is_per_episode_and_remembered_across_rollouts():
    memory = NoveltyTracker(1)
    first = memory.novel(column(1, 2, 1, 3).astype(np.uint64), column(True, True, True))
    second = memory.novel(column(3, 2, 4, 1, 2).astype(np.uint64), column(True, True, False, True))
    assert first[:, 0].tolist() == [True, False, True]
    assert second[:, 0].tolist() == [False, True, False, True]


def test_the_novelty_bonus_fades_as_returns_near_1():
    shaping, nothing, novel = RewardShaping(), np.zeros((2, 1), np.float32), column(True, False)
    assert shaping.rewards(nothing, novel, 2, 0, PPO(novelty=0.5))[:, 0].tolist() == [0.5, 0]
    shaping.add_returns(np.array([1, 0.5]))
    assert shaping.rewards(nothing, novel, 2, 0, PPO(novelty=0.5))[:, 0].tolist() == [0.125, 0]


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
    choices, network = distribution(shape, range(shape.size)), new_network(shape)
    observations, actions = (
        torch.from_numpy(x).flatten(0, 1) for x in (rollout.observations[:-1], rollout.actions)
    )
    old = choices.log_prob(network(observations), actions).detach() + 0.3 * torch.randn(60)
    targets = Targets(actions, old, torch.randn(60), torch.randn(60))
    twin = copy.deepcopy(network)
    ours = ppo_loss(network(observations), targets, Coefficients(*torch.tensor([0.2, 0.5, 0.01, 0])), choices)
    ours.backward()

    config = PPOConfig().training(
        clip_param=0.2, vf_loss_coeff=0.5, entropy_coeff=0.01, use_kl_loss=False, vf_clip_param=np.inf
    )
    config = config.rl_module(rl_module_spec=module_spec(twin, shape, tuple(range(shape.size))))
    learner = config.build_learner(spaces={"default_policy": gym_spaces(shape)})
    twin = learner.module["default_policy"].model
    outputs = learner.module["default_policy"].forward_train({"obs": observations})
    batch = {
        "actions": actions,
        "action_logp": old,
        "advantages": targets.advantages,
        "value_targets": targets.returns,
        **outputs,
    }
    theirs = learner.compute_loss_for_module(
        module_id="default_policy", config=config, batch=batch, fwd_out=outputs
    )
    theirs.backward()
    torch.testing.assert_close(ours, theirs)
    for mine, stock in zip(network.parameters(), twin.parameters(), strict=True):
        torch.testing.assert_close(mine.grad, stock.grad)


@pytest.fixture
def algorithm(local_ray, request):
    ppo = {
        "envs": 8,
        "horizon": 32,
        "minibatch": 64,
        "epochs": 3,
        "lr": 0.004,
        "clip": 0.3,
        "gae_lambda": 0.9,
    }
    (trial,) = plan({"tasks": [EMPTY], "ppo": ppo, "evaluation": {"episodes": 20}})[1]
    shape, task = trial.curriculum.shape, trial.curriculum.tasks[0]
    model = new_network(shape, memory=getattr(request, "param", False))
    job = Job(model, shape, task, PLAIN, range(4000), (0,), trial.settings)
    journal = StageJournal(Folder("run"), "key", (0,), 4000, None, list, lambda *_: None)
    built = tuned_ppo.build(job, Progress(journal, 4000), RewardShaping())
    built.restart(0)
    yield built
    built.stop()


def test_the_config_says_what_is_used(algorithm):
    config = algorithm.config
    assert (config.lr, config.clip_param, config.lambda_, config.gamma) == (0.004, 0.3, 0.9, 0.98)
    assert (config.num_envs_per_env_runner, config.rollout_fragment_length) == (8, 32)
    assert (config.train_batch_size_per_learner, config.minibatch_size, config.num_epochs) == (256, 64, 3)
    assert not config.use_kl_loss
    assert copy.deepcopy(config).rl_module_spec.model_config["model"] is not algorithm.job.model


def test_sampling_and_training_go_through_the_rl_modules_forward_passes(algorithm):
    assert algorithm.get_module().model is algorithm.job.model
    with mock.patch.object(
        ExpertModule, "_forward", autospec=True, side_effect=ExpertModule._forward
    ) as forward:
        algorithm.train()
    assert forward.call_count == 33 + algorithm.updater.optimiser.count == 33 + 12


@pytest.mark.parametrize("algorithm", [False, True], ids=["plain", "memory"], indirect=True)
def test_rllibs_own_evaluate_sees_the_policy_improve(algorithm):
    def mean_return():
        return algorithm.evaluate()["env_runners"]["episode_return_mean"]

    before, algorithm.until = mean_return(), 4000
    algorithm.train()
    assert before < 0.5
    assert mean_return() > before + 0.2

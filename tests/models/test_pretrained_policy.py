"""An RLlib base acts as it did in RLlib, or is refused."""

import pickle
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from ray.rllib.algorithms import APPOConfig, DQNConfig, PPOConfig, SACConfig
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter, PrevActionsPrevRewards
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from sidelong.agent import storage
from sidelong.config.environments import Environment
from sidelong.config.parts import Base
from sidelong.errors import SidelongError
from sidelong.export.onnx import to_onnx
from sidelong.models.distributions import distribution
from sidelong.models.pretrained_policy import Policy
from sidelong.models.weights import assign
from sidelong.plan.bases import read_base
from sidelong.streams.environments.making import describe
from support import TINY_RL, train

MODULE = Path("checkpoint/learner_group/learner/rl_module/default_policy")


def save(config, env, connector=None, **environment):
    """A stock env runner, and its parts where an Algorithm's checkpoint has them."""
    config = config.environment(env, **environment).env_runners(num_env_runners=0)
    if connector:
        config.env_runners(env_to_module_connector=lambda *_: connector())
    runner = SingleAgentEnvRunner(config=config)
    runner.sample(num_timesteps=30)
    runner.save_to_path(Path("checkpoint/env_runner").resolve())
    whole = config.get_rl_module_spec(spaces=runner.get_spaces(), inference_only=False).build()
    if hasattr(whole, "make_target_networks"):
        whole.make_target_networks()
    whole.set_state(runner.module.get_state())
    whole.save_to_path(MODULE.resolve())
    return runner


def read(env, policy="stochastic", path="checkpoint"):
    """What the base, as an agent stores it, gives for an environment's own observations."""
    described = describe(Environment(env=env))
    shape = replace(described.shape, policy=policy)
    tensors, description = storage.decode(read_base(Base(rllib=str(path)), shape, Path()))
    base = Policy(description, shape).eval()
    assign(base, tensors)

    def parameters(observations):
        outputs = base(torch.from_numpy(described.adapter.observations(observations))).detach()
        return distribution(shape, range(shape.size)).parameters(outputs)

    return parameters


def played_greedily(runner):
    """The observations that the environment gave, and the actions that it was given."""
    env, observations, actions = runner.env.unwrapped.envs[0], [], []
    step = env.step

    def spy(action):
        result = step(action)
        observations.append(result[0])
        actions.append(action)
        return result

    env.step = spy
    runner.sample(num_timesteps=5, explore=False, force_reset=True)
    return np.array(observations[:-1]), np.array(actions[1:])


@pytest.mark.parametrize(("config", "normalise"), [(PPOConfig, True), (PPOConfig, False), (APPOConfig, True)])
@pytest.mark.parametrize("path", ["checkpoint", MODULE])
def test_continuous_actions_keep_their_scale(config, normalise, path):
    observations, actions = played_greedily(save(config(), "Pendulum-v1", normalize_actions=normalise))
    np.testing.assert_allclose(read("Pendulum-v1", path=path)(observations)[:, :1], actions, atol=1e-5)


def test_the_spread_is_scaled_too_and_a_description_of_format_1_gives_what_it_gave():
    module = PPOConfig().get_rl_module_spec(env=gym.make("Pendulum-v1")).build()
    module.save_to_path(Path("checkpoint").resolve())
    x = torch.randn(5, 3)
    own = module.forward_inference({"obs": x})["action_dist_inputs"].detach()
    scaled = torch.stack([2 * own[:, 0], own[:, 1] + np.log(2)], 1)
    np.testing.assert_allclose(read("Pendulum-v1")(x.numpy()), scaled, atol=1e-5)

    shape = describe(Environment(env="Pendulum-v1")).shape
    _, description = storage.decode(read_base(Base(rllib="checkpoint"), shape, Path()))
    old = Policy(
        {key: description[key] for key in ("rllib", "catalog", "options", "observations", "actions")}, shape
    )
    old.model.load_state_dict(module.state_dict())
    np.testing.assert_allclose(distribution(shape, ()).parameters(old(x)).detach(), own, atol=1e-5)


@pytest.mark.parametrize("policy", ["stochastic", "squashed"])
def test_a_sac_base_is_squashed(policy):
    runner = save(SACConfig(), "Pendulum-v1")
    x = torch.randn(5, 3) * 5
    mean = runner.module.forward_inference({"obs": x})["action_dist_inputs"][:, 0].detach()
    np.testing.assert_allclose(read("Pendulum-v1", policy)(x.numpy())[:, 0], 2 * mean.tanh(), atol=1e-5)


def test_a_dqn_base_acts_greedily_and_needs_dqn():
    runner, x = save(DQNConfig(), "CartPole-v1"), torch.randn(50, 4)
    best = runner.module.forward_inference({"obs": x})["actions"]
    assert read("CartPole-v1", "q-values")(x.numpy()).argmax(1).tolist() == best.tolist()
    with pytest.raises(SidelongError, match="needs `algorithm: rllib-dqn`"):
        read("CartPole-v1")


def test_discrete_observations_are_flattened_as_rllib_did():
    runner = save(PPOConfig(), "FrozenLake-v1", FlattenObservations)
    expected = runner.module.forward_inference({"obs": torch.eye(16)})["action_dist_inputs"].detach()
    np.testing.assert_allclose(read("FrozenLake-v1")(np.arange(16)), expected, atol=1e-5)


def test_any_other_connector_and_the_wrong_kind_of_action_are_refused_by_name():
    save(
        PPOConfig(), "CartPole-v1", lambda: [PrevActionsPrevRewards(n_prev_rewards=1), FlattenObservations()]
    )
    with pytest.raises(SidelongError, match="behind the connector PrevActionsPrevRewards"):
        read("CartPole-v1")
    with pytest.raises(SidelongError, match="not an RLlib checkpoint"):
        read("CartPole-v1", path=".")
    PPOConfig().get_rl_module_spec(env=gym.make("CartPole-v1")).build().save_to_path(Path("bare").resolve())
    with pytest.raises(SidelongError, match="its actions are discrete, and the tasks' are continuous"):
        read("Pendulum-v1", path="bare")


@pytest.mark.parametrize("fault", ["deeper", "shallower"])
def test_weights_of_another_network_are_refused(fault):
    def saved(layers, folder):
        config = PPOConfig().rl_module(model_config={"fcnet_hiddens": [8] * layers})
        config.get_rl_module_spec(env=gym.make("CartPole-v1")).build().save_to_path(Path(folder).resolve())
        return Path(folder, "module_state.pkl")

    other = pickle.loads(saved(3 if fault == "deeper" else 1, "other").read_bytes())
    saved(2, "checkpoint").write_bytes(pickle.dumps(other))
    with pytest.raises(SidelongError, match="its weights do not fit DefaultPPOTorchRLModule, at encoder"):
        read("CartPole-v1")


def test_a_description_may_name_only_modules_and_catalogs():
    PPOConfig().get_rl_module_spec(env=gym.make("CartPole-v1")).build().save_to_path(Path("bare").resolve())
    shape = describe(Environment(env="CartPole-v1")).shape
    _, description = storage.decode(read_base(Base(rllib="bare"), shape, Path()))
    for key, name in [
        ("catalog", "builtins:dict"),
        ("rllib", "torch.nn:Identity"),
        ("rllib", "timm:create_model"),
    ]:
        with pytest.raises(SidelongError, match=name):
            Policy(description | {key: name}, shape)


def test_a_trained_algorithms_checkpoint_keeps_its_observation_filter(local_ray, monkeypatch):
    monkeypatch.setattr("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", str(Path("results").resolve()))
    config = (
        PPOConfig().environment("Pendulum-v1").training(train_batch_size=64, minibatch_size=64, num_epochs=1)
    )
    algorithm = config.env_runners(
        num_env_runners=0, env_to_module_connector=lambda *_: MeanStdFilter()
    ).build_algo()
    algorithm.train()
    algorithm.save_to_path(Path("checkpoint").resolve())
    algorithm.env_runner._env_to_module.connectors[0]._update_stats = False
    observations, actions = played_greedily(algorithm.env_runner)
    algorithm.stop()
    np.testing.assert_allclose(read("Pendulum-v1")(observations)[:, :1], actions, atol=1e-5)

    trained = train(
        TINY_RL | {"tasks": ["Pendulum-v1"], "side": {"alpha": 0}, "base": {"rllib": "checkpoint"}}
    )
    session = onnxruntime.InferenceSession(to_onnx(trained.agent.agent).SerializeToString())
    state = np.zeros((len(actions), trained.agent.router.state_size), np.float32)
    logits, *_ = session.run(None, {"obs": observations, "state": state})
    np.testing.assert_allclose(logits[:, :1], actions, atol=1e-4)

"""Stock RLlib and Stable-Baselines3 on the reference work."""

import time
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from benchmarks import work


def trunk() -> nn.Module:
    layers = [nn.Conv2d(3, 16, 2), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 2), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv2d(32, 64, 2), nn.ReLU(), nn.Flatten())


def reference_env(_: object = None) -> gym.Env:
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gym.make(work.ENV))


def rllib(seconds: float) -> work.Figures:
    from ray import tune
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.apis import ValueFunctionAPI
    from ray.rllib.core.rl_module.rl_module import RLModuleSpec
    from ray.rllib.core.rl_module.torch import TorchRLModule

    from sidelong.cluster.start import connected

    class Module(TorchRLModule, ValueFunctionAPI):
        def setup(self) -> None:
            self.trunk = trunk()
            self.actor, self.critic = (
                nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, n)) for n in (7, 1)
            )

        def _forward(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
            return {"action_dist_inputs": self.actor(self._features(batch))}

        def _forward_train(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
            features = self._features(batch)
            return {"action_dist_inputs": self.actor(features), "embeddings": features}

        def _features(self, batch: dict[str, Any]) -> torch.Tensor:
            return self.trunk(batch["obs"].permute(0, 3, 1, 2).float())

        def compute_values(self, batch: dict[str, Any], embeddings: Any = None) -> torch.Tensor:
            return self.critic(self._features(batch) if embeddings is None else embeddings)[:, 0]

    with connected(cpus=1):
        tune.register_env("reference", reference_env)
        config = PPOConfig().environment("reference").rl_module(rl_module_spec=RLModuleSpec(Module))
        config.env_runners(num_env_runners=0, num_envs_per_env_runner=work.ENVS)
        config.training(
            train_batch_size_per_learner=work.ROLLOUT,
            minibatch_size=work.MINIBATCH,
            num_epochs=work.EPOCHS,
            lr=work.LR,
            lambda_=work.LAMBDA,
            clip_param=work.CLIP,
            entropy_coeff=work.ENTROPY,
            grad_clip=work.GRAD_CLIP,
            use_kl_loss=False,
        )
        return work.throughput(config.build_algo().train, work.ROLLOUT, seconds)


def _sb3_model(pooled: bool, seed: int = 0) -> Any:
    from stable_baselines3 import PPO
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
    from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor

    class Extractor(BaseFeaturesExtractor):
        def __init__(self, space: gym.Space) -> None:
            super().__init__(space, 64)
            self.trunk = trunk()

        def forward(self, observations: torch.Tensor) -> torch.Tensor:
            return self.trunk(observations)

    class Pooled(VecEnv):
        """EnvPool with the immediate resets that SB3 expects."""

        def __init__(self) -> None:
            import envpool

            self.pool = envpool.make_gymnasium(work.ENV, num_envs=work.ENVS, num_threads=1, seed=1000 * seed)
            super().__init__(work.ENVS, gym.spaces.Box(0, 255, (7, 7, 3), np.uint8), gym.spaces.Discrete(7))

        def reset(self) -> np.ndarray:
            return self.pool.reset()[0]["image"]

        def step_async(self, actions: np.ndarray) -> None:
            self.pool.send(actions)

        def step_wait(self) -> tuple[Any, ...]:
            observed, rewards, terminated, truncated, _ = self.pool.recv()
            images, ended = observed["image"], terminated | truncated
            infos: list[dict[str, Any]] = [{} for _ in ended]
            for index in (done := ended.nonzero()[0].astype(np.int32)):
                infos[index] = {
                    "terminal_observation": images[index].copy(),
                    "TimeLimit.truncated": not terminated[index],
                }
            if len(done):
                images[done] = self.pool.reset(done)[0]["image"]
            return images, rewards, ended, infos

        def get_attr(self, *_: Any) -> list[None]:
            return [None] * work.ENVS

        close = set_attr = env_method = get_attr

        def env_is_wrapped(self, *_: Any) -> list[bool]:
            return [False] * work.ENVS

    envs = VecMonitor(Pooled() if pooled else DummyVecEnv([reference_env] * work.ENVS))
    policy = {
        "features_extractor_class": Extractor,
        "net_arch": {"pi": [64], "vf": [64]},
        "normalize_images": False,
    }
    return PPO(
        "CnnPolicy",
        envs,
        work.LR,
        work.HORIZON,
        work.MINIBATCH,
        work.EPOCHS,
        ent_coef=work.ENTROPY,
        policy_kwargs=policy,
        seed=seed,
        device="cpu",
    )


def sb3(seconds: float, pooled: bool) -> work.Figures:
    model = _sb3_model(pooled)
    return work.throughput(
        lambda: model.learn(work.ROLLOUT, reset_num_timesteps=False), work.ROLLOUT, seconds
    )


def sb3_to_threshold(seed: int, budget: int) -> work.Figures:
    model, start, curve = _sb3_model(pooled=True, seed=seed), time.time(), [(0.0, 0, 0.0)]
    while model.num_timesteps < budget and curve[-1][2] <= work.LEVELS[-1]:
        model.learn(work.ROLLOUT, reset_num_timesteps=False)
        returns = [episode["r"] for episode in model.ep_info_buffer]
        curve.append(
            (time.time() - start, model.num_timesteps, np.mean(returns) if len(returns) == 100 else 0)
        )
    return work.milestones(curve)

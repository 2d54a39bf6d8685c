"""The tuned PPO's env runner, which samples whole rollouts in place of RLlib's episode objects."""

from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
import ray
from ray.rllib.core import COMPONENT_RL_MODULE, DEFAULT_MODULE_ID
from ray.rllib.env import INPUT_ENV_SPACES
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.utils.checkpoints import Checkpointable

from sidelong.learners.rllib.module import ExpertModule, as_step
from sidelong.learners.rollout import Rollout, Sampler
from sidelong.seeds import derive, environment_seeds
from sidelong.streams.environments.making import make
from sidelong.streams.environments.vector import open_environments


class TaskEnv(gym.Wrapper):
    """The current task as RLlib makes environments. `copies` lists (task, count), with that one first."""

    def __init__(self, env_config: dict[str, Any]) -> None:
        (task, _), *_ = env_config["copies"]
        super().__init__(make(task.source))


class RolloutRunner(EnvRunner, Checkpointable):
    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        self.module: ExpertModule = config.rl_module_spec.build()
        self._sampler: Sampler | None = None

    def restart(self, names: tuple[object, ...]) -> np.ndarray:
        """Begin episodes, on streams that no other runner, stage or seed has, and give their first views."""
        config, module = self.config, self.module
        self._sampler = self._sampler or Sampler(
            module.model,
            module.distribution,
            config.rollout_fragment_length,
            config.compile,
            as_step(module.forward_exploration),
        )
        names = (*names, self.worker_index)
        seeds = environment_seeds("train", config.num_envs_per_env_runner, *names)
        return self._sampler.restart(
            open_environments(config.env_config["copies"], seeds), derive("actions", *names)
        )

    def rollout(self) -> Rollout:
        assert self._sampler, "restart the runner first"
        is_grid = self.module.model_config["shape"].inputs.kind == "grid"
        return self._sampler.sample(track_novelty=is_grid and self.config.novelty > 0)

    def play_out(self, step_limit: int) -> np.ndarray:
        """`Sampler.play_out`, for the copies of the current task."""
        assert self._sampler, "restart the runner first"
        (_, copies), *_ = self.config.env_config["copies"]
        return self._sampler.play_out(copies, step_limit)

    @cached_property
    def _stock_runner(self) -> SingleAgentEnvRunner:
        config = self.config.copy(copy_frozen=False).env_runners(num_envs_per_env_runner=1)
        return SingleAgentEnvRunner(config=config)

    def sample(self, **how_many: Any) -> Any:
        """RLlib's episode objects, from its own runner. `Algorithm.evaluate` asks for these."""
        self._stock_runner.module.set_state(self.module.get_state())
        self._stock_runner.module.eval()
        return self._stock_runner.sample(**how_many)

    def get_metrics(self) -> Any:
        return self._stock_runner.get_metrics() if "_stock_runner" in vars(self) else {}

    def get_spaces(self) -> dict[str, Any]:
        own = (self.module.observation_space, self.module.action_space)
        return {INPUT_ENV_SPACES: own, DEFAULT_MODULE_ID: own}

    def get_state(self, *_: Any, **__: Any) -> dict[str, Any]:
        return {COMPONENT_RL_MODULE: {DEFAULT_MODULE_ID: self.module.get_state()}}

    def set_state(self, state: dict[str, Any]) -> None:
        if weights := state.get(COMPONENT_RL_MODULE):
            weights = ray.get(weights) if isinstance(weights, ray.ObjectRef) else weights
            self.module.set_state(weights[DEFAULT_MODULE_ID])

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[()], dict[str, Any]]:
        return (), {"config": self.config}

    def assert_healthy(self) -> None:
        assert self.module is not None

    def stop(self) -> None:
        if self._sampler:
            self._sampler.close()
        if "_stock_runner" in vars(self):
            self._stock_runner.stop()

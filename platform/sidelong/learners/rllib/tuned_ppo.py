"""Sidelong's PPO as an RLlib Algorithm. All that leans on RLlib's internals is in this file.

RLlib builds, places, checkpoints and restores the module, the env runners and the learner. Its
episode objects and connectors, which cost most of stock PPO's time, are replaced by whole rollouts.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import ray
import torch
from gymnasium import spaces
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.core import DEFAULT_MODULE_ID, Columns
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.env import INPUT_ENV_SPACES
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.utils.checkpoints import Checkpointable
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME
from torch import Tensor

from sidelong.config import learning
from sidelong.learners.ppo import Updater
from sidelong.learners.rollout import Rollout, Sampler
from sidelong.learners.statistics import Tally
from sidelong.methods.base import Training
from sidelong.models.distributions import Distribution
from sidelong.models.model import Model
from sidelong.seeds import derive, environment_seeds
from sidelong.shapes import Shape
from sidelong.streams.environments.vector import open_environments
from sidelong.streams.tasks import Task


@dataclass
class Job:
    """One run of PPO on an expert."""

    expert: Model
    shape: Shape
    distribution: Distribution
    copies: list[tuple[Task, int]]
    """How many copies of each task to step, the current task first."""
    settings: learning.PPO
    how: Training
    span: range
    """The steps of the stage that this job covers."""
    compile: bool
    runners: int = 0

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # RLlib copies its config many times. Sharing the job makes the local runner, the learner
        # and the method hold the same expert, so no weights need to be moved between them.
        return self


def gym_spaces(shape: Shape) -> tuple[spaces.Space, spaces.Space]:
    inputs = shape.inputs
    if inputs.kind == "vector":
        observations = spaces.Box(-np.inf, np.inf, inputs.shape, np.float32)
    else:
        observations = spaces.Box(0, 255, inputs.shape, np.uint8)
    if shape.kind == "discrete":
        return observations, spaces.Discrete(shape.size)
    centre, half = np.array(shape.bounds, np.float32).T
    return observations, spaces.Box(centre - half, centre + half)


class ExpertModule(TorchRLModule, ValueFunctionAPI):
    """The expert being trained; under side-tuning, a frozen base blended with a side network."""

    def setup(self) -> None:
        self.job: Job = self.model_config["job"]
        self.expert = self.job.expert

    def _forward(self, batch: dict[str, Any], **_: Any) -> dict[str, Tensor]:
        outputs = self.expert(batch[Columns.OBS])
        return {
            Columns.ACTION_DIST_INPUTS: self.job.distribution.parameters(outputs),
            Columns.EMBEDDINGS: outputs,
        }

    def compute_values(self, batch: dict[str, Any], embeddings: Any = None) -> Tensor:
        return (self.expert(batch[Columns.OBS]) if embeddings is None else embeddings)[:, 0]


class RolloutRunner(EnvRunner, Checkpointable):
    def __init__(self, *, config: "Config", **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        self.job: Job = config.job
        self.module = config.rl_module_spec.build()
        self.sampler = Sampler(
            self.job.expert, self.job.distribution, self.job.settings.horizon, self.job.compile
        )

    def restart(self, names: tuple[object, ...]) -> None:
        """Start new episodes, on streams that no other runner, segment, stage or seed has."""
        names, parts = (*names, self.worker_index), max(1, self.job.runners)
        copies = [(task, -(-count // parts)) for task, count in self.job.copies]
        seeds = environment_seeds("train", sum(count for _, count in copies), *names)
        self.sampler.restart(open_environments(copies, seeds), derive("actions", *names))

    def sample(self, **_: Any) -> Rollout:
        return self.sampler.sample(self.job.settings.novelty > 0 and self.job.shape.inputs.kind == "grid")

    def get_spaces(self) -> dict[str, Any]:
        return dict.fromkeys((INPUT_ENV_SPACES, DEFAULT_MODULE_ID), gym_spaces(self.job.shape))

    def get_state(self, *_: Any, **__: Any) -> dict[str, Any]:
        return {}

    def set_state(self, state: dict[str, Any]) -> None:
        """Nothing to take: a remote runner is sent the weights with each request for a rollout."""

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[()], dict[str, Any]]:
        return (), {"config": self.config}

    def assert_healthy(self) -> None:
        assert self.module is not None

    def stop(self) -> None:
        self.sampler.close()


class RolloutLearner(PPOTorchLearner):
    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        job: Job = config.job
        self.updater = Updater(job.expert, job.distribution, job.settings, job.how, job.compile)

    def _get_optimizer_state(self) -> dict[str, Any]:
        return self.updater.optimiser.state()

    def _set_optimizer_state(self, state: dict[str, Any]) -> None:
        self.updater.optimiser.restore(state)


class Config(PPOConfig):
    def __init__(self, algo_class: Any = None) -> None:
        super().__init__(algo_class=algo_class or RolloutPPO)
        self.job: Any = None

    def get_default_learner_class(self) -> type[RolloutLearner]:
        return RolloutLearner


class RolloutPPO(PPO):
    """One `train()` runs until the tally reaches `until` steps, which spreads RLlib's bookkeeping thin."""

    tally: Tally
    until = 0
    loss = 0.0

    @classmethod
    def get_default_config(cls) -> Config:
        return Config()

    def _setup_logdir(self) -> None:
        self._logdir = None  # RLlib would leave a folder in ~/ray_results for each stage.

    def _runners(self, function: Any) -> list[Any]:
        if not self.config.job.runners:
            return [function(self.env_runner)]
        results = self.env_runner_group.foreach_env_runner(function, local_env_runner=False)
        if len(results) < self.config.job.runners:
            raise ray.exceptions.RayActorError(error_msg="an env runner was lost")
        return results

    @property
    def updater(self) -> Updater:
        return self.learner_group._learner.updater

    def restart(self, names: tuple[object, ...]) -> None:
        """Reset every random stream, so that what follows depends only on `names` and a checkpoint."""
        self._runners(lambda runner: runner.restart(names))
        self.updater.random = np.random.default_rng(derive("minibatches", *names))
        torch.manual_seed(derive("weights", *names))

    def _sample(self) -> Rollout:
        job: Job = self.config.job
        weights = job.expert.state_dict() if job.runners else None

        def sample(runner: RolloutRunner) -> Rollout:
            if weights:
                runner.job.expert.load_state_dict(weights)
            return runner.sample()

        return Rollout.beside(self._runners(sample))

    def training_step(self) -> None:
        job: Job = self.config.job
        start = self.tally.steps
        current = slice(job.copies[0][1] if len(job.copies) > 1 else None)
        while self.tally.steps < self.until:
            left = (job.span.stop - self.tally.steps) / len(job.span)
            fade = min(1.0, left / job.settings.anneal) if job.settings.anneal else 1.0
            rollout = self._sample()
            self.tally.count(rollout, current, self.updater.random)
            rewards = self.tally.training_rewards(rollout, job.settings)
            self.loss = self.updater.update(rollout, rewards, fade, self.tally.exploring)
        sampled = self.tally.steps - start
        self.metrics.log_value(
            (ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME), sampled, reduce="lifetime_sum"
        )

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return super().get_state(*args, **kwargs) | {"tally": self.tally}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        if "tally" in state:
            self.tally = state["tally"]


def build(job: Job, tally: Tally) -> RolloutPPO:
    observations, actions = gym_spaces(job.shape)
    module = RLModuleSpec(ExpertModule, observations, actions, model_config={"job": job})
    on_gpu = next(job.expert.parameters()).is_cuda
    config = (
        Config()
        .environment(observation_space=observations, action_space=actions, disable_env_checking=True)
        .env_runners(num_env_runners=job.runners, create_local_env_runner=True, env_runner_cls=RolloutRunner)
        .learners(num_gpus_per_learner=int(on_gpu), add_default_connectors_to_learner_pipeline=False)
        .rl_module(rl_module_spec=module)
        .fault_tolerance(restart_failed_env_runners=False)
        .debugging(log_sys_usage=False, log_level="ERROR")
    )
    config.job = job
    config._dont_auto_sync_env_runner_states = True
    algorithm = RolloutPPO(config=config)
    algorithm.tally = tally
    return algorithm

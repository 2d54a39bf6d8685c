"""Sidelong's PPO as an RLlib Algorithm.

RLlib builds and places the module, the env runners and the learner. Its episode objects and connectors,
which cost most of stock PPO's time, are replaced by whole rollouts.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import ray
import torch
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME

from sidelong.accelerate.feeds import Feed, fastest_feed
from sidelong.config import learning
from sidelong.learners.accounts import RolloutAccounts
from sidelong.learners.exploration import RewardShaping
from sidelong.learners.job import Job
from sidelong.learners.ppo import Updater
from sidelong.learners.progress import Progress
from sidelong.learners.rllib.module import as_step, module_spec
from sidelong.learners.rllib.rollout_runner import RolloutRunner, TaskEnv
from sidelong.learners.rollout import Rollout
from sidelong.methods.base import PLAIN, Training
from sidelong.models.model import Model
from sidelong.models.normaliser import update_statistics
from sidelong.search_path import CurrentModules
from sidelong.seeds import derive

RLLIB_NAMES = {
    "horizon": "rollout_fragment_length",
    "epochs": "num_epochs",
    "minibatch": "minibatch_size",
    "gae_lambda": "lambda_",
    "clip": "clip_param",
    "entropy": "entropy_coeff",
    "value_weight": "vf_loss_coeff",
}
"""Those of the `ppo` settings that RLlib has under another name."""


class TunedPPOConfig(PPOConfig):
    """The runners and the learner take their settings from here, so it says what is used."""

    def __init__(self, algo_class: Any = None) -> None:
        super().__init__(algo_class=algo_class or TunedPPO)
        self.env_runner_cls = RolloutRunner
        self.add_default_connectors_to_learner_pipeline = False
        self.use_kl_loss, self.kl_coeff, self.vf_clip_param = False, 0.0, math.inf
        self.normalize_actions, self.clip_actions = False, True
        self._dont_auto_sync_env_runner_states = True
        self.compile = False
        self.ppo(learning.PPO(), learning.PPO().envs)

    def ppo(self, settings: learning.PPO, copies_per_runner: int) -> None:
        for name, value in settings.model_dump(exclude={"envs"}).items():
            setattr(self, RLLIB_NAMES.get(name, name), value)
        self.num_envs_per_env_runner = copies_per_runner
        self._train_batch_size_per_learner = self.copies * settings.horizon

    @property
    def copies(self) -> int:
        return self.num_envs_per_env_runner * max(1, self.num_env_runners)

    @property
    def ppo_settings(self) -> learning.PPO:
        names = learning.PPO.model_fields.keys() - {"envs"}
        return learning.PPO(
            envs=self.copies, **{name: getattr(self, RLLIB_NAMES.get(name, name)) for name in names}
        )

    def get_default_learner_class(self) -> type["RolloutLearner"]:
        return RolloutLearner


class RolloutLearner(PPOTorchLearner):
    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        self.teach(self.module[module_id].model, PLAIN)

    def teach(self, model: Model, how: Training) -> None:
        """Train this model, as the module's own, in the way that its method asks."""
        config, module = self.config, self.module[DEFAULT_MODULE_ID]
        module.adopt(model)
        feed = Feed() if model.state_size else fastest_feed(model, inputs_repeat=True)
        forward = as_step(module.forward_train)
        self.updater = Updater(
            model, forward, module.distribution, config.ppo_settings, how, feed, config.compile
        )

    def _get_optimizer_state(self) -> dict[str, Any]:
        return self.updater.optimiser.state()

    def _set_optimizer_state(self, state: dict[str, Any]) -> None:
        self.updater.optimiser.restore(state)


class TunedPPO(PPO):
    """One `train()` goes on to `until` steps, since each call has a fixed cost in RLlib."""

    job: Job
    progress: Progress
    shaping: RewardShaping
    until = 0
    loss = 0.0

    @classmethod
    def get_default_config(cls) -> TunedPPOConfig:
        return TunedPPOConfig()

    def _setup_logdir(self) -> None:
        self._logdir = None  # RLlib would leave a folder in ~/ray_results for each stage.

    @property
    def updater(self) -> Updater:
        return self.learner_group._learner.updater

    def _on_runners(self, function: Callable[[RolloutRunner], Any]) -> list[Any]:
        """Call it on each runner. The local one shares the learner's model; others are sent its weights."""
        if not self.config.num_env_runners:
            return [function(self.env_runner)]
        weights = self.env_runner.get_state()

        def with_weights(runner: RolloutRunner) -> Any:
            runner.set_state(weights)
            return function(runner)

        results = self.env_runner_group.foreach_env_runner(with_weights, local_env_runner=False)
        if len(results) < self.config.num_env_runners:
            raise ray.exceptions.RayActorError(error_msg="an env runner was lost")
        return results

    def restart(self, steps: int) -> None:
        """Reset every random stream, so that what follows depends only on the job and a checkpoint."""
        names = (*self.job.names, steps)
        observations = np.concatenate(self._on_runners(lambda runner: runner.restart(names)))
        self.updater.random = np.random.default_rng(derive("minibatches", *names))
        torch.manual_seed(derive("weights", *names))
        (_, own_copies), *_ = self.config.env_config["copies"]
        is_own = np.arange(len(observations)) % self.config.num_envs_per_env_runner < own_copies
        self._own_copies = None if is_own.all() else np.flatnonzero(is_own)
        self._accounts = RolloutAccounts(self.progress, int(is_own.sum()), self.updater.random)
        if steps == self.job.span.start:
            self._normalise_by(observations)

    def _normalise_by(self, observations: np.ndarray) -> None:
        if self.job.shape.normalised:
            model = self.job.model
            update_statistics(model, torch.from_numpy(observations).to(next(model.parameters()).device))

    def training_step(self) -> None:
        settings, span, progress = self.config.ppo_settings, self.job.span, self.progress
        before = progress.steps
        while progress.steps == before or progress.steps < self.until:
            share_left = max(0, span.stop - progress.steps) / len(span)
            fade = min(1.0, share_left / settings.anneal) if settings.anneal else 1.0
            rollout = Rollout.beside(self._on_runners(lambda runner: runner.rollout()))
            own = rollout if self._own_copies is None else rollout.of_copies(self._own_copies)
            self.shaping.add_returns(self._accounts.add(own))
            steps, ends = rollout.real.sum(), rollout.ended.sum()
            rewards = self.shaping.rewards(rollout.rewards, rollout.novel, steps, ends, settings)
            self.loss = self.updater.update(rollout, rewards, fade, self.shaping.exploring)
            self._normalise_by(rollout.observations[1:].reshape(-1, *rollout.observations.shape[2:]))
        progress.report({"loss": self.loss} | self.job.model.readings())
        progress.settle(self._accounts.oldest_open)
        key = (ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME)
        self.metrics.log_value(key, progress.steps - before, reduce="lifetime_sum")

    def play_out(self) -> None:
        """Finish the open episodes, so that the return curve counts every one that began."""
        limit = self.job.step_limit
        self._accounts.close(np.concatenate(self._on_runners(lambda runner: runner.play_out(limit))))


def build(job: Job, progress: Progress, shaping: RewardShaping) -> TunedPPO:
    settings, runners = job.settings.ppo, max(1, job.env_runners)
    # Joint training adds as many copies again, shared among the earlier tasks.
    counts = [settings.envs, *(math.ceil(settings.envs / len(job.earlier_tasks)) for _ in job.earlier_tasks)]
    copies = [
        (task, math.ceil(n / runners)) for task, n in zip((job.task, *job.earlier_tasks), counts, strict=True)
    ]
    config = (
        TunedPPOConfig()
        .environment(
            TaskEnv, env_config={"modules": CurrentModules(), "copies": copies}, disable_env_checking=True
        )
        .env_runners(num_env_runners=job.env_runners, create_local_env_runner=True)
        .learners(num_gpus_per_learner=int(next(job.model.parameters()).is_cuda))
        .rl_module(rl_module_spec=module_spec(job.model, job.shape, job.allowed))
        .evaluation(evaluation_duration=job.settings.evaluation.episodes)
        .evaluation(evaluation_config={"explore": not job.settings.evaluation.greedy})
        .fault_tolerance(restart_failed_env_runners=False)
        .debugging(log_sys_usage=False, log_level="ERROR")
    )
    config.ppo(settings, sum(count for _, count in copies))
    config.compile = job.compile
    algorithm = TunedPPO(config=config)
    algorithm.job, algorithm.progress, algorithm.shaping = job, progress, shaping
    algorithm.learner_group._learner.teach(job.model, job.how)
    algorithm.env_runner.module.adopt(job.model)
    return algorithm


def train(job: Job, progress: Progress, shaping: RewardShaping) -> None:
    """Carry out a job, in segments of `checkpoint_steps`. A checkpoint holds tensors and nothing else."""
    algorithm = build(job, progress, shaping)
    parts: dict[str, Any] = {
        "optimiser": algorithm.updater.optimiser,
        "progress": progress,
        "shaping": shaping,
    }
    checkpoint, interval = str(job.names[-1]), job.settings.checkpoint_steps
    try:
        if saved := progress.journal.load(checkpoint):
            for owner, part in parts.items():
                prefix = f"{owner}."
                part.restore(
                    {name.removeprefix(prefix): t for name, t in saved.items() if name.startswith(prefix)}
                )
        for start in job.span[::interval]:
            stop = min(start + interval, job.span.stop)
            if progress.steps >= stop:
                continue
            algorithm.restart(start)
            while progress.steps < stop:
                algorithm.until = min(stop, progress.next_report)
                algorithm.train()
            algorithm.play_out()
            if stop < job.span.stop:
                states = {
                    f"{owner}.{name}": t for owner, part in parts.items() for name, t in part.state().items()
                }
                progress.journal.save(checkpoint, states)
    finally:
        algorithm.stop()

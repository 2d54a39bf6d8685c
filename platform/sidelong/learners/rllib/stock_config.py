"""From a job to the config of one of RLlib's own algorithms."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from ray.rllib.algorithms import APPO, DQN, PPO, SAC, Algorithm, AlgorithmConfig

from sidelong.learners.job import Job
from sidelong.learners.rllib import settings, stock_learners, stock_modules
from sidelong.learners.rllib.module import ExpertModule, module_spec
from sidelong.learners.rllib.recording import RecordedEnv
from sidelong.search_path import CurrentModules
from sidelong.seeds import derive
from sidelong.streams.environments.making import describe

_LEARNING_RATES = ("lr", "actor_lr")
"""Those of the expert's own weights, which a method may scale."""


@dataclass(frozen=True)
class Parts:
    algorithm: type[Algorithm]
    module: type[ExpertModule]
    learner: type[stock_learners.MethodLearner]


PARTS = {
    "rllib-ppo": Parts(PPO, ExpertModule, stock_learners.PPOLearner),
    "rllib-appo": Parts(APPO, stock_modules.APPOModule, stock_learners.APPOLearner),
    "rllib-dqn": Parts(DQN, stock_modules.DQNModule, stock_learners.DQNLearner),
    "rllib-sac": Parts(SAC, stock_modules.SACModule, stock_learners.SACLearner),
}


def configure(job: Job, first_step: int) -> AlgorithmConfig:
    parts = PARTS[job.settings.algorithm]
    chosen = settings.read(job.settings.algorithm, job.settings.rllib)
    env_config = {
        "modules": CurrentModules(),
        "source": job.task.source,
        "description": describe(job.task.source),
        "shape": job.shape,
        "names": job.names,
        "copies": chosen.num_envs_per_env_runner * max(1, job.env_runners),
        "first_step": first_step,
    }
    on_gpu = next(job.model.parameters()).is_cuda
    acts_from_minus_one_to_one = job.shape.policy == "squashed"
    template = copy.deepcopy(job.model).cpu()
    return (
        parts.algorithm.get_default_config()
        .update_from_dict(_values(chosen, job))
        .environment(RecordedEnv, env_config=env_config, disable_env_checking=True)
        .environment(normalize_actions=acts_from_minus_one_to_one)
        .env_runners(num_env_runners=job.env_runners, sample_timeout_s=None)
        .learners(num_learners=0, num_gpus_per_learner=int(on_gpu), learner_class=parts.learner)
        .rl_module(rl_module_spec=module_spec(template, job.shape, job.allowed, parts.module))
        .reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=1)
        .fault_tolerance(restart_failed_env_runners=False)
        .debugging(seed=derive("rllib", *job.names) % 2**31, log_sys_usage=False, log_level="FATAL")
    )


def _values(chosen: settings.Common, job: Job) -> dict[str, Any]:
    """The chosen settings as RLlib takes them, with those that depend on the job filled in."""
    values, steps = chosen.model_dump(), len(job.span)
    if isinstance(chosen, settings.PPO) and chosen.vf_clip_param is None:
        values["vf_clip_param"] = np.inf
    if isinstance(chosen, settings.APPO):
        values |= {
            # With a plain queue, `Learner.update` returns only when its batch has been learned, so the
            # model is never read or scored while APPO's thread is changing it.
            "use_circular_buffer": False,
            "broadcast_interval": 1,
            # These multiply `target_network_update_freq`, even with no circular buffer.
            "circular_buffer_num_batches": 1,
            "circular_buffer_iterations_per_batch": 1,
            "use_env_runner_state_server": False,  # It would be one more process.
            "timeout_s_sampler_manager": 0.1,  # With none, waiting for samples takes a whole core.
        }
    if isinstance(chosen, settings.OffPolicy) and chosen.num_steps_sampled_before_learning_starts is None:
        values["num_steps_sampled_before_learning_starts"] = min(1000, steps // 4)
    if isinstance(chosen, settings.DQN) and chosen.epsilon is None:
        values["epsilon"] = [(0, 1.0), (max(1, steps // 5), 0.05)]
    if isinstance(chosen, settings.DQN) and chosen.lr is None:
        values["lr"] = [(0, 3e-3), (steps, 3e-4)]
    for name in values.keys() & _LEARNING_RATES:
        values[name] = _scaled(values[name], job.how.rate)
    return values


def _scaled(rate: float | list[tuple[int, float]], factor: float) -> float | list[tuple[int, float]]:
    if isinstance(rate, list):
        return [(step, value * factor) for step, value in rate]
    return rate * factor

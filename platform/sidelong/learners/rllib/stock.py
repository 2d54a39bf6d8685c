"""Training an expert with one of RLlib's own algorithms, on its env runners and learners."""

import contextlib
import copy
import logging
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray
import torch
from ray.rllib.algorithms import APPO, DQN, PPO, SAC, Algorithm, AlgorithmConfig

from sidelong.errors import SidelongError
from sidelong.learners.job import Job
from sidelong.learners.progress import Progress
from sidelong.learners.rllib import settings, stock_learners, stock_modules
from sidelong.learners.rllib.module import ExpertModule, module_spec
from sidelong.learners.rllib.recording import Episode, Record, RecordedEnv
from sidelong.search_path import CurrentModules
from sidelong.seeds import derive
from sidelong.streams.environments.making import describe

LATEST_OBSERVATIONS = 2048
"""How many a method can have as examples without more play."""
_PLAY_OUT_STEPS = 16
"""Of each copy, between looks at whether its last episode has ended."""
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


def train(job: Job, progress: Progress) -> None:
    """Train the job's model in place, until its span of steps is spent."""
    if progress.steps >= job.span.stop:
        return
    random = np.random.default_rng(derive("set aside", *job.names))
    with built(job, progress.steps) as algorithm:
        learner: stock_learners.MethodLearner = algorithm.learner_group._learner
        while progress.steps < job.span.stop:
            report_at = min(progress.next_report, job.span.stop)
            algorithm.train()
            records: list[Record] = _ask_copies(algorithm, "take_record")
            observations = _count_steps(records, progress, random)
            _count_episodes([episode for record in records for episode in record.finished], progress)
            _ask_copies(algorithm, "set_clock", progress.steps)
            if job.shape.normalised:
                _normalise_by(observations, algorithm)
            if progress.steps >= report_at:
                progress.report(learner.readings())
                open_starts = [record.unfinished.start for record in records if record.unfinished]
                progress.settle(min(open_starts, default=progress.steps))
        if learner.loss is None:
            raise SidelongError(
                f"{job.settings.algorithm} took no gradient in {len(job.span):,} steps. Raise `steps`, or "
                "lower train_batch_size_per_learner or num_steps_sampled_before_learning_starts under `rllib`."
            )
        _count_episodes(_play_out(algorithm, job.step_limit), progress)
        progress.settle()


def _count_steps(records: list[Record], progress: Progress, random: np.random.Generator) -> np.ndarray:
    """Add the records' steps to the stage's, and return their observations."""
    observations = np.stack([each for record in records for each in record.observations])
    previous = np.stack([each for record in records for each in record.previous])
    steps = len(observations)
    # An iteration may be a few steps, so the quota is rounded over the stage and not over each.
    quota = progress.quota(progress.steps + steps) - progress.quota(progress.steps)
    chosen = random.permutation(steps)[:quota]
    progress.set_aside(observations[chosen], previous[chosen])
    earlier = observations[:0] if progress.latest is None else progress.latest
    progress.latest = np.concatenate([earlier, observations])[-max(steps, LATEST_OBSERVATIONS) :]
    progress.steps += steps
    return observations


def _count_episodes(episodes: list[Episode], progress: Progress) -> None:
    starts, returns = [episode.start for episode in episodes], [episode.earned for episode in episodes]
    progress.episodes.add(np.array(starts), np.array(returns))


def _normalise_by(observations: np.ndarray, algorithm: Algorithm) -> None:
    """Update the statistics, and send them to the runners, so that PPO's next ratios start at 1."""
    learner = algorithm.learner_group._learner
    learner.update_statistics(torch.from_numpy(observations).to(learner.device))
    state = learner.expert_module.get_state(inference_only=True)
    _on_runners(algorithm, lambda runner: runner.module.set_state(state))


def _play_out(algorithm: Algorithm, step_limit: int) -> list[Episode]:
    """Finish the open episodes, with no learning, so that the return curve counts every one that began."""

    def play(runner: Any) -> None:
        copies = runner.env.unwrapped
        copies.call("spend_budget")
        for _ in range(0, step_limit, _PLAY_OUT_STEPS):
            if not any(copies.call("is_in_episode")):
                break
            runner.sample(num_timesteps=_PLAY_OUT_STEPS * runner.num_envs)

    _on_runners(algorithm, play)
    records: list[Record] = _ask_copies(algorithm, "take_record")
    cut_off = [record.unfinished for record in records if record.unfinished]
    return [episode for record in records for episode in record.finished] + cut_off


def _on_runners(algorithm: Algorithm, function: Callable[[Any], Any]) -> list[Any]:
    """Call `function` on each env runner that samples."""
    remote = algorithm.config.num_env_runners
    results = algorithm.env_runner_group.foreach_env_runner(function, local_env_runner=not remote)
    if len(results) < remote:
        raise ray.exceptions.RayActorError(error_msg="an env runner was lost")
    return results


def _ask_copies(algorithm: Algorithm, method: str, *arguments: Any) -> list[Any]:
    """Call a method of every `RecordedEnv`."""
    answers = _on_runners(algorithm, lambda runner: runner.env.unwrapped.call(method, *arguments))
    return [answer for of_runner in answers for answer in of_runner]


@contextlib.contextmanager
def built(job: Job, first_step: int = 0) -> Iterator[Algorithm]:
    """The job's algorithm, whose learner holds the job's own model."""

    class Unlogged(PARTS[job.settings.algorithm].algorithm):  # type: ignore[misc, name-defined]
        def _setup_logdir(self) -> None:
            """RLlib would leave a folder in ~/ray_results."""

    for name in ("ray", "ray.rllib"):
        logging.getLogger(name).setLevel(logging.ERROR)
    deterministic = torch.are_deterministic_algorithms_enabled()
    with warnings.catch_warnings(action="ignore"):
        algorithm = Unlogged(config=configure(job, first_step))
        try:
            # Seeding RLlib switches this on for the whole process, which slows down whatever runs next.
            torch.use_deterministic_algorithms(deterministic)
            algorithm.learner_group._learner.teach(job.model, job.how)
            if algorithm.local_replay_buffer is not None:  # RLlib's seed does not reach it.
                algorithm.local_replay_buffer.rng = np.random.default_rng(derive("replay", *job.names))
            yield algorithm
        finally:
            algorithm.stop()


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
    template = copy.deepcopy(job.model).cpu()
    return (
        parts.algorithm.get_default_config()
        .update_from_dict(_values(chosen, job))
        .environment(RecordedEnv, env_config=env_config, disable_env_checking=True)
        .environment(
            normalize_actions=job.shape.policy == "squashed"
        )  # The others act in the action's units.
        .env_runners(num_env_runners=job.env_runners)
        .learners(num_learners=0, num_gpus_per_learner=int(on_gpu), learner_class=parts.learner)
        .rl_module(rl_module_spec=module_spec(template, job.shape, job.allowed, parts.module))
        .reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=1)
        .fault_tolerance(restart_failed_env_runners=False)
        .debugging(seed=derive("rllib", *job.names) % 2**31, log_sys_usage=False, log_level="ERROR")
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
            "circular_buffer_num_batches": 1,
            "circular_buffer_iterations_per_batch": 1,
            "use_env_runner_state_server": False,
            "timeout_s_sampler_manager": 0.1,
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

"""Training an expert with one of RLlib's own algorithms, on its env runners and learners."""

import contextlib
import logging
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import ray
import torch
from ray.rllib.algorithms import Algorithm

from sidelong.errors import SidelongError
from sidelong.learners.job import Job
from sidelong.learners.progress import Progress
from sidelong.learners.rllib import stock_learners
from sidelong.learners.rllib.recording import Episode, Record
from sidelong.learners.rllib.stock_config import configure
from sidelong.seeds import derive

LATEST_OBSERVATIONS = 2048
"""How many a method can have as examples without more play."""
_PLAY_OUT_STEPS = 16
"""Of each copy, between looks at whether its last episode has ended."""


def train(job: Job, progress: Progress) -> None:
    """Train the job's model in place, until its span of steps is spent."""
    if progress.steps >= job.span.stop:
        return
    random = np.random.default_rng(derive("set aside", *job.names))
    latest: deque[np.ndarray] = deque(maxlen=LATEST_OBSERVATIONS)
    with _built(job, progress.steps) as algorithm:
        learner: stock_learners.MethodLearner = algorithm.learner_group._learner
        while progress.steps < job.span.stop:
            report_at = min(progress.next_report, job.span.stop)
            algorithm.train()
            records: list[Record] = _ask_copies(algorithm, "take_record")
            observations = _count_steps(records, progress, random)
            latest.extend(observations)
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
                "lower rllib.train_batch_size_per_learner or rllib.num_steps_sampled_before_learning_starts."
            )
        _count_episodes(_play_out(algorithm, job.step_limit), progress)
    progress.latest = np.stack(latest)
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
def _built(job: Job, first_step: int) -> Iterator[Algorithm]:
    """The job's algorithm, whose learner holds the job's own model."""

    config = configure(job, first_step)

    class Unlogged(config.algo_class):  # type: ignore[name-defined]
        def _setup_logdir(self) -> None:
            """RLlib would leave a folder in ~/ray_results."""

    logging.getLogger("ray").setLevel(logging.ERROR)
    logging.getLogger("ray.rllib").setLevel(logging.FATAL)  # What it logs as an error, it also raises.
    deterministic = torch.are_deterministic_algorithms_enabled()
    with warnings.catch_warnings(action="ignore"):
        algorithm = Unlogged(config=config)
        try:
            # Seeding RLlib switches this on for the whole process, which slows down whatever runs next.
            torch.use_deterministic_algorithms(deterministic)
            algorithm.learner_group._learner.teach(job.model, job.how)
            if algorithm.local_replay_buffer is not None:  # RLlib's seed does not reach it.
                algorithm.local_replay_buffer.rng = np.random.default_rng(derive("replay", *job.names))
            yield algorithm
        except RuntimeError as error:  # RLlib hides an environment's own error behind an empty one.
            if error.args or error.__cause__ is None:
                raise
            raise error.__cause__ from None
        finally:
            algorithm.stop()

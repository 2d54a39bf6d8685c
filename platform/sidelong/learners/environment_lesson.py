"""One environment as a method sees it."""

import io
import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sidelong.agent.agent import Agent
from sidelong.config.variant import Settings
from sidelong.learners.rllib import tuned_ppo as rllib
from sidelong.learners.rollout import Sampler
from sidelong.learners.statistics import Tally
from sidelong.methods.base import PLAIN, Training
from sidelong.models.distributions import distribution
from sidelong.models.model import Model
from sidelong.seeds import derive, environment_seeds
from sidelong.streams.environments.vector import open_environments
from sidelong.streams.tasks import Journal, Outcome, Task


class EnvironmentLesson:
    def __init__(
        self, tasks: Sequence[Task], agent: Agent, settings: Settings, journal: Journal, runners: int
    ) -> None:
        """The last of `tasks` is the one to learn."""
        *self._earlier, self._task = tasks
        self._agent, self._settings, self._journal, self._runners = agent, settings, journal, runners
        self._device = next(agent.parameters()).device
        self.size = self._task.steps
        self.distribution = distribution(agent.shape, self._task.allowed, self._device)
        self._tally = Tally(settings.threshold, self.size)
        self._spent, self._calls = 0, 0

    def _copies(self, with_earlier: bool) -> list[tuple[Task, int]]:
        """Joint training adds as many copies again, shared among the earlier tasks."""
        count = self._settings.ppo.envs
        others = {task.name: task for task in self._earlier if with_earlier and task.name != self._task.name}
        return [(self._task, count)] + [(task, -(-count // len(others))) for task in others.values()]

    def train(self, model: Model, how: Training = PLAIN) -> dict[str, Tensor]:
        self._calls += 1
        span = range(self._spent, self._spent + max(1, round(self.size * how.share)))
        self._spent = span.stop
        copies = self._copies(how.with_earlier_tasks)
        job = rllib.Job(
            model,
            self._agent.shape,
            self.distribution,
            copies,
            self._settings.ppo,
            how,
            span,
            self._settings.compiles(self.size),
            self._runners if len(copies) == 1 else 0,
        )
        algorithm = rllib.build(job, self._tally)
        try:
            self._run(algorithm, span)
        finally:
            self._tally = algorithm.tally
            algorithm.stop()
        return {}

    def _run(self, algorithm: rllib.RolloutPPO, span: range) -> None:
        journal, name = self._journal, str(self._calls)
        if saved := journal.load(name):
            _restore(algorithm, saved["rllib"])
        for start in span[:: self._settings.checkpoint_steps]:
            stop = min(start + self._settings.checkpoint_steps, span.stop)
            if algorithm.tally.steps >= stop:
                continue
            algorithm.restart((*journal.names, name, start))
            while (steps := algorithm.tally.steps) < stop:
                algorithm.until = min(stop, (steps // journal.interval + 1) * journal.interval)
                algorithm.train()
                tally = algorithm.tally
                readings = {"return": float(tally.recent.mean())} if tally.finished.all() else {}
                readings |= {"loss": algorithm.loss} | algorithm.config.job.expert.readings()
                journal.record(tally.steps, readings)
            if stop < span.stop:
                journal.save(name, {"rllib": _checkpoint(algorithm)})

    def examples(self, count: int) -> tuple[Tensor, None]:
        """Observations from the latest rollout. Before training, one is sampled from the budget."""
        if self._tally.latest is None:
            names, ppo = (*self._journal.names, "examples"), self._settings.ppo
            sampler = Sampler(self._agent.experts[-1], self.distribution, ppo.horizon, compile=False)
            batch = open_environments(self._copies(False), environment_seeds("train", ppo.envs, *names))
            sampler.restart(batch, derive(*names))
            self._tally.count(sampler.sample(False), slice(None), np.random.default_rng(derive(*names)))
            sampler.close()
        latest = torch.as_tensor(self._tally.latest)
        return latest[torch.randperm(len(latest))[:count]].to(self._device), None

    def outcome(self) -> Outcome:
        if not self._tally.seen:
            self.examples(1)
        now, before = torch.from_numpy(np.concatenate(self._tally.seen, 1))
        seen = {"clues": self._agent.clues(now, before)}
        return Outcome(self._tally.steps, self._tally.steps_to_threshold, seen)


def _checkpoint(algorithm: rllib.RolloutPPO) -> Tensor:
    """RLlib's checkpoint folder as the bytes of a zip file, so that it is committed in one write."""
    with tempfile.TemporaryDirectory() as folder:
        inner = Path(folder, "checkpoint")
        algorithm.save_to_path(inner)
        return torch.from_numpy(np.fromfile(shutil.make_archive(str(inner), "zip", inner), np.uint8))


def _restore(algorithm: rllib.RolloutPPO, archive: Tensor) -> None:
    with tempfile.TemporaryDirectory() as folder:
        zipfile.ZipFile(io.BytesIO(archive.numpy().tobytes())).extractall(folder)
        algorithm.restore_from_path(folder)

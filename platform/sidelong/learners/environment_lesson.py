"""One environment as a method sees it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sidelong.agent.agent import Agent
from sidelong.config.variant import Settings
from sidelong.learners.accounts import RolloutAccounts
from sidelong.learners.exploration import RewardShaping
from sidelong.learners.job import Job, Journal, Outcome, play_out_limit
from sidelong.learners.progress import Progress
from sidelong.learners.rollout import Sampler
from sidelong.methods.base import PLAIN, Training
from sidelong.models.distributions import distribution
from sidelong.models.model import Model
from sidelong.seeds import derive, environment_seeds
from sidelong.streams.environments.vector import open_environments
from sidelong.streams.tasks import Task


class EnvironmentLesson:
    def __init__(
        self,
        tasks: Sequence[Task],
        agent: Agent,
        settings: Settings,
        journal: Journal,
        env_runners: int,
        compile: bool,
    ) -> None:
        """The last of `tasks` is the one to learn."""
        *earlier, self._task = tasks
        self._earlier = tuple({task.name: task for task in earlier if task.name != self._task.name}.values())
        self._agent, self._settings, self._journal = agent, settings, journal
        self._env_runners, self._compile = env_runners, compile
        self._device = next(agent.parameters()).device
        self.size = self._task.steps
        self.distribution = distribution(agent.shape, self._task.allowed, self._device)
        self._progress, self._shaping = Progress(journal, self.size), RewardShaping()
        self._budget_spent, self._calls = 0, 0

    def train(self, model: Model, how: Training = PLAIN) -> dict[str, Tensor]:
        self._calls += 1
        span = range(self._budget_spent, self._budget_spent + max(1, round(self.size * how.share)))
        self._budget_spent = span.stop
        job = Job(
            model,
            self._agent.shape,
            self._task,
            how,
            span,
            (*self._journal.names, str(self._calls)),
            self._settings,
            self._env_runners,
            self._compile,
            self._earlier if how.with_earlier_tasks else (),
        )
        if self._settings.algorithm == "ppo":
            from sidelong.learners.rllib import tuned_ppo  # RLlib is slow to import.

            tuned_ppo.train(job, self._progress, self._shaping)
        else:
            from sidelong.learners.rllib import stock

            stock.train(job, self._progress)
        return {}

    def examples(self, count: int, at_most: bool = False) -> tuple[Tensor, None]:
        latest = self._progress.latest
        if latest is None or (len(latest) < count and not at_most):
            latest = self._progress.latest = self._play(1 if at_most else count, latest)
        return torch.as_tensor(latest)[torch.randperm(len(latest))[:count]].to(self._device), None

    def _play(self, count: int, played: np.ndarray | None) -> np.ndarray:
        """Play on, with no learning, until there are `count` observations. The steps count as the stage's."""
        ppo, progress = self._settings.ppo, self._progress
        names = (*self._journal.names, "examples", *([progress.steps] if progress.steps else []))
        sampler = Sampler(self._agent.newest.model, self.distribution, ppo.horizon, compile=False)
        seeds = environment_seeds("train", ppo.envs, *names)
        sampler.restart(open_environments([(self._task, ppo.envs)], seeds), derive(*names))
        accounts = RolloutAccounts(progress, ppo.envs, np.random.default_rng(derive(*names)))
        parts = [] if played is None else [played]
        while sum(map(len, parts)) < count:
            self._shaping.add_returns(accounts.add(sampler.sample(track_novelty=False)))
            assert progress.latest is not None
            parts.append(progress.latest)
        accounts.close(sampler.play_out(ppo.envs, play_out_limit(self._task, self._settings)))
        sampler.close()
        return np.concatenate(parts)

    def outcome(self) -> Outcome:
        progress = self._progress
        if progress.latest is None:  # The method never trained, and its identifier still needs observations.
            self.examples(1)
        passed = progress.episodes.first_pass(self._settings.threshold)
        shown = self._agent.identifier_view(*progress.observations_set_aside().to(self._device))
        return Outcome(progress.steps, len(progress.episodes), passed, shown)

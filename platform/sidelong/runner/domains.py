"""Environments and images, as the stage loop sees them."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from sidelong.agent.agent import Agent
from sidelong.evaluation.accuracy import ImageScorer
from sidelong.evaluation.scores import Assessment
from sidelong.learners.image_lesson import Examples, ImageLesson
from sidelong.learners.job import Journal, Outcome
from sidelong.methods.base import Method
from sidelong.models.distributions import Categorical
from sidelong.models.model import apply_all
from sidelong.plan.trials import Trial, WorkerData
from sidelong.streams.tasks import Task


class Scorer(Protocol):
    def assess(self, agent: Agent, routings: Sequence[str]) -> Assessment: ...


class Domain(Protocol):
    """For one trial."""

    scorer: Scorer
    validator: Scorer | None
    """In a run that is scored on test data: scores on validation data, if any was kept out of training."""

    def teach(self, index: int, method: Method, agent: Agent, journal: Journal, compile: bool) -> Outcome:
        """Have the method learn a task with the agent's newest expert."""

    def identifier_data(
        self, index: int, agent: Agent, set_aside: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """A task's inputs for its identifier, and their labels if it has any."""


class Environments:
    def __init__(self, trial: Trial, env_runners: int) -> None:
        from sidelong.evaluation.episodes import EpisodeScorer

        self._trial, self._env_runners = trial, env_runners
        tasks, evaluation = trial.curriculum.scored, trial.settings.evaluation
        self.scorer: Scorer = EpisodeScorer(tasks, evaluation, trial.seed)
        self.validator: Scorer | None = None
        if evaluation.split == "test":
            self.validator = EpisodeScorer(
                tasks, evaluation.model_copy(update={"split": "validation"}), trial.seed
            )

    def teach(self, index: int, method: Method, agent: Agent, journal: Journal, compile: bool) -> Outcome:
        from sidelong.learners.environment_lesson import EnvironmentLesson

        curriculum = self._trial.curriculum
        tasks = (*curriculum.inherited, *curriculum.tasks[: index + 1])
        lesson = EnvironmentLesson(tasks, agent, self._trial.settings, journal, self._env_runners, compile)
        method.learn(agent.newest.model, agent, lesson)
        return lesson.outcome()

    def identifier_data(self, index: int, agent: Agent, set_aside: Tensor | None) -> tuple[Tensor, None]:
        assert set_aside is not None
        return set_aside, None


class Images:
    def __init__(self, trial: Trial, worker_data: WorkerData, device: str) -> None:
        self._trial, self._datasets, self._device = trial, worker_data.datasets, device
        self._training: dict[str, Examples] = {}
        tasks = trial.curriculum.scored
        self.scorer: Scorer = ImageScorer(
            tasks, lambda task, agent: self._encoded(task.source.load(self._data(task), scored=True), agent)
        )
        self.validator: Scorer | None = None
        has_validation = all(task.source.has_validation(self._data(task)) for task in tasks)
        if has_validation and trial.settings.evaluation.split == "test":
            self.validator = ImageScorer(
                tasks, lambda task, agent: self._encoded(task.source.load_validation(self._data(task)), agent)
            )

    def _data(self, task: Task) -> object:
        return self._datasets[task.source.digest]

    def _encoded(self, arrays: Sequence[object], agent: Agent) -> Examples:
        images, labels = (torch.as_tensor(array).to(self._device) for array in arrays)
        return apply_all(agent.encode, images), labels

    def _training_examples(self, task: Task, agent: Agent) -> Examples:
        """Images are quick to cut again, so only one task's are kept. A base's features are all kept."""
        if task.name not in self._training:
            if not agent.base:
                self._training.clear()
            self._training[task.name] = self._encoded(task.source.load(self._data(task), scored=False), agent)
        return self._training[task.name]

    def teach(self, index: int, method: Method, agent: Agent, journal: Journal, compile: bool) -> Outcome:
        *earlier, task = self._trial.curriculum.tasks[: index + 1]
        others = {other.name: other for other in earlier if other.name != task.name}
        lesson = ImageLesson(
            self._training_examples(task, agent),
            lambda: [self._training_examples(other, agent) for other in others.values()],
            task.steps,
            Categorical(agent.shape, agent.newest.allowed, self._device),
            self._trial.settings,
            journal,
            compile,
        )
        method.learn(agent.newest.model, agent, lesson)
        return Outcome(lesson.steps or lesson.size)

    def identifier_data(self, index: int, agent: Agent, set_aside: Tensor | None) -> Examples:
        return self._training_examples(self._trial.curriculum.tasks[index], agent)

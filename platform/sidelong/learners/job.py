"""What a learner is given, and what it gives back."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from torch import Tensor

from sidelong.config.variant import Settings
from sidelong.methods.base import Training
from sidelong.models.model import Model
from sidelong.shapes import Shape
from sidelong.streams.tasks import Task


class Journal(Protocol):
    """A lesson's link to the run: curves go out, and checkpoints go out and come back."""

    names: tuple[object, ...]
    """What this stage's random streams are derived from."""
    interval: int
    """How many steps should pass between calls of `record`."""

    def record(self, steps: int, readings: dict[str, float]) -> None: ...

    def amend(self, steps: int, readings: dict[str, float]) -> None:
        """Add readings that belong to an earlier point of the curve, and have only now become known."""

    def save(self, name: str, tensors: dict[str, Tensor]) -> None: ...

    def load(self, name: str) -> dict[str, Tensor] | None: ...


@dataclass(frozen=True)
class Job:
    """One call of `lesson.train` in an environment."""

    model: Model
    """To be trained in place. The method's penalty refers to this very object."""
    shape: Shape
    task: Task
    how: Training
    span: range
    """The steps of the stage that this job covers."""
    names: tuple[object, ...]
    """What its random streams are derived from."""
    settings: Settings
    env_runners: int = 0
    compile: bool = False
    earlier_tasks: tuple[Task, ...] = ()
    """Those to train on as well."""

    @property
    def allowed(self) -> tuple[int, ...]:
        return self.task.allowed

    @property
    def step_limit(self) -> int:
        return play_out_limit(self.task, self.settings)


def play_out_limit(task: Task, settings: Settings) -> int:
    """For how many more steps an episode is played when training ends. Only an endless one gets that far."""
    # Steps that only reset after a lost life come on top of an environment's own limit.
    return (
        max(settings.evaluation.max_steps, 2 * task.step_limit)
        if task.step_limit
        else settings.evaluation.max_steps
    )


class ThresholdPass(NamedTuple):
    threshold: float | None = None
    """None where none applies."""
    steps: int | None = None
    """None if it was never passed."""


@dataclass(frozen=True)
class Outcome:
    steps: int
    episodes: int | None = None
    passed: ThresholdPass = field(default_factory=ThresholdPass)
    identifier_inputs: Tensor | None = None
    """What the identifier will need and cannot get again. It never becomes part of the agent."""

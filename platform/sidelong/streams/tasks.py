"""What the stage loop knows of tasks, and what a domain knows of the stage loop."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from sidelong.shapes import Shape

if TYPE_CHECKING:
    from torch import Tensor

    from sidelong.adapters import Adapter
    from sidelong.agent.agent import Agent


@dataclass(frozen=True)
class Task:
    name: str
    allowed: tuple[int, ...]
    """Its classes or discrete actions."""
    steps: int
    source: Any
    """What its domain makes it from. Its repr must change whenever the task does."""
    backend: str = ""
    step_limit: int | None = None
    """An environment's own time limit, if it declares one."""
    adapter: "Adapter | None" = None
    """Between an environment's own observations and actions and the agent's."""


@dataclass(frozen=True)
class Curriculum:
    shape: Shape
    tasks: tuple[Task, ...]
    classes: tuple[str, ...] = ()
    inherited: tuple[Task, ...] = ()
    """Tasks of the starting agent that can be scored, though they are not learned again."""
    notes: tuple[str, ...] = ()
    """Lines to print when a run starts, such as each data set's classes and counts."""

    @property
    def scored(self) -> list[Task]:
        """Each task once."""
        return list({task.name: task for task in (*self.inherited, *self.tasks)}.values())


class Score(NamedTuple):
    task: str
    routing: str
    score: float


class Measure(NamedTuple):
    """Any other figure about a stage. docs/metrics.md lists them."""

    task: str
    measure: str
    detail: str
    value: float


@dataclass
class Assessment:
    scores: list[Score] = field(default_factory=list)
    measures: list[Measure] = field(default_factory=list)

    def add_routing(self, task: str, names: Sequence[str], chosen: "Tensor", known: "Tensor") -> None:
        """Record which experts a task's images or episodes went to, and how many were "none of mine"."""
        shares = (chosen.bincount(minlength=len(names)) / len(chosen)).tolist()
        self.measures += [Measure(task, "routed_to", *pair) for pair in zip(names, shares, strict=True)]
        self.measures.append(Measure(task, "unknown", "", 1 - float(known.float().mean())))


class Journal(Protocol):
    """A lesson's link to the run: curves go out, and checkpoints go out and come back."""

    names: tuple[object, ...]
    """What this stage's random streams are derived from."""
    interval: int
    """How many steps should pass between calls of `record`."""

    def record(self, steps: int, readings: dict[str, float]) -> None: ...

    def save(self, name: str, tensors: dict[str, "Tensor"]) -> None: ...

    def load(self, name: str) -> dict[str, "Tensor"] | None: ...


class Outcome(NamedTuple):
    steps: int
    steps_to_threshold: int | None
    seen: dict[str, "Tensor"]
    """What the identifier will need and cannot get again. It never becomes part of the agent."""


class Domain(Protocol):
    """Environments or images, for one trial."""

    def teach(self, index: int, agent: "Agent", journal: Journal) -> Outcome:
        """Have the agent's method learn a task with its newest expert."""

    def clues(
        self, index: int, agent: "Agent", seen: dict[str, "Tensor"]
    ) -> tuple["Tensor", "Tensor | None"]:
        """A task's inputs for its identifier, and their labels if it has any."""

    def assess(self, agent: "Agent", routings: Sequence[str]) -> Assessment:
        """Score every task under those of the routings that apply to it."""

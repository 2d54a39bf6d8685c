"""The tasks of one variant, in order."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sidelong.shapes import Shape

if TYPE_CHECKING:
    from sidelong.adapters import Adapter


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

"""An entry of `tasks` that names an environment."""

from collections.abc import Sequence
from typing import Any

from sidelong.config.values import Count, Section
from sidelong.privacy import protect, redacted


class Wrapper(Section):
    name: str
    """`module:Class` of a Gymnasium wrapper. The name alone may stand for the whole entry."""
    kwargs: dict[str, Any] = {}
    """Keyword arguments for it."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value


class Environment(Section):
    env: str
    """A Gymnasium id, `module:Id` or `module:Class`. It alone may stand for the whole entry."""
    name: str | None = None
    """The task's name in results: by default the id, with any keyword arguments."""
    steps: Count | None = None
    """This task's own budget."""
    kwargs: dict[str, Any] = {}
    """Keyword arguments of the environment."""
    wrappers: list[Wrapper] = []
    """Wrappers, innermost first."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"env": value} if isinstance(value, str) else value

    def model_post_init(self, _: Any) -> None:
        protect([self.kwargs, *(wrapper.kwargs for wrapper in self.wrappers)])

    @property
    def label(self) -> str:
        """Its name in results and messages, which shows no secret and no local path."""
        if self.name:
            return self.name
        details = [f"{key}={value}" for key, value in redacted(self.kwargs).items()]
        details += [wrapper.name.partition(":")[2] for wrapper in self.wrappers]
        identifier = self.env.rpartition(":")[2]
        return f"{identifier}({', '.join(details)})" if details else identifier


def task_names(entries: Sequence[Environment]) -> list[str]:
    """Each entry's label. Tasks that differ only in what a label leaves out are numbered: `A`, `A #2`."""
    tasks_by_label: dict[str, list[Environment]] = {}
    names = []
    for entry in entries:
        task = entry.model_copy(update={"steps": None})
        alike = tasks_by_label.setdefault(entry.label, [])
        if task not in alike:
            alike.append(task)
        number = alike.index(task) + 1
        names.append(entry.label if entry.name or number == 1 else f"{entry.label} #{number}")
    return names

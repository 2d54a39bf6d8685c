"""An entry of `tasks` that names an environment."""

from typing import Any

from sidelong.config.values import Count, Section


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

    @property
    def label(self) -> str:
        extras = [f"{key}={value}" for key, value in self.kwargs.items()]
        extras += [wrapper.name.partition(":")[2] for wrapper in self.wrappers]
        return self.name or self.env.rpartition(":")[2] + (f"({', '.join(extras)})" if extras else "")

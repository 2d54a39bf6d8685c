"""The `tasks` key: environments, or streams cut from data sets."""

from typing import Annotated, Any

from pydantic import Field

from sidelong.settings.values import Count, Real, Section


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


class Stream(Section):
    """Tasks from one data set: all of it, or by one of `split`, `classes`, `permute` and `rotate`."""

    dataset: str = "digits"
    """A built-in name, an image folder, an .npz file or `module:function`."""
    name: str | None = None
    """The data set's name in results."""
    steps: Count | None = None
    """The budget of each of these tasks."""
    split: Count | None = None
    """Cut the classes, in order, into this many tasks."""
    classes: list[list[str]] | None = None
    """The classes of each task, by name."""
    permute: Annotated[Count, Field(le=1000)] | None = None
    """This many tasks: the original images, then fixed shuffles of their pixels."""
    rotate: list[Real] | None = None
    """One task for each of these angles, in degrees."""
    size: Annotated[Count, Field(le=1024)] | None = None
    """Resize images to this height and width. A folder of mixed sizes defaults to 32."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"dataset": value} if isinstance(value, str) else value

    def model_post_init(self, _: Any) -> None:
        if sum(cut is not None for cut in (self.split, self.classes, self.permute, self.rotate)) > 1:
            raise ValueError("give only one of split, classes, permute and rotate")
        if [] in (self.classes, self.rotate, *(self.classes or ())):
            raise ValueError("a list of classes or angles is empty")

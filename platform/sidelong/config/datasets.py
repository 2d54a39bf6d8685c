"""An entry of `tasks` that cuts tasks from a data set."""

from typing import Annotated, Any

from pydantic import Field

from sidelong.config.values import Count, Real, Section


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

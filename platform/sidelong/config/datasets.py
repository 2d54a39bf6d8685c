"""An entry of `tasks` that cuts tasks from a data set."""

from typing import Annotated, Any, Literal

from pydantic import Field

from sidelong import catalog
from sidelong.config.values import AnyCase, Count, Real, Section


def names_a_data_set(entry: str) -> bool:
    """Whether a bare entry of `tasks` is a data set, and not an environment."""
    return bool(catalog.spelling(entry, catalog.DATASETS)) or entry.lower().endswith((".npz", "/"))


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
    """Resize images to this height and width. A folder of mixed sizes defaults to 32, or to its base's."""
    same_classes: bool | str | None = None
    """Whether labels that an earlier data set also has mean the same classes; or that data set's name."""
    pixel_range: tuple[Real, Real] | None = None
    """The values of black and white. By default, the usual range that the data set fills."""
    shape: Annotated[list[Count], Field(min_length=2, max_length=3)] | None = None
    """Arrays: the shape of one image, if images are flat rows that are not square."""
    transparency: bool | None = None
    """Arrays: whether the last of two or four channels is transparency."""
    class_folders: Annotated[Literal["outer", "inner"], AnyCase] | None = None
    """Folders: which of two levels names the classes, where either could."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"dataset": value} if isinstance(value, str) else value

    def model_post_init(self, _: Any) -> None:
        if sum(cut is not None for cut in (self.split, self.classes, self.permute, self.rotate)) > 1:
            raise ValueError("give only one of split, classes, permute and rotate")
        if [] in (self.classes, self.rotate, *(self.classes or ())):
            raise ValueError("a list of classes or angles is empty")
        if self.pixel_range and self.pixel_range[0] >= self.pixel_range[1]:
            raise ValueError("pixel_range is [black, white], with black the lower")

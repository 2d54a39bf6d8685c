"""From the `tasks` key to a curriculum of image tasks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from sidelong import catalog
from sidelong.config.datasets import Stream
from sidelong.config.variant import Settings
from sidelong.errors import SidelongError, suggestion
from sidelong.shapes import Inputs, Shape
from sidelong.streams.images.classes import Classes
from sidelong.streams.images.datasets import Dataset
from sidelong.streams.images.labels import tidy
from sidelong.streams.images.library import Library
from sidelong.streams.images.pixels import Size, describe
from sidelong.streams.images.view import View
from sidelong.streams.tasks import Curriculum, Task

DEFAULT_EPOCHS = 6
FEWEST_BATCHES = 300
CLASSES_NAMED = 12


def curriculum(
    settings: Settings, library: Library, known: Sequence[str] = (), pixels: tuple[int, ...] | None = None
) -> Curriculum:
    """The tasks of every stream, with images of one shape.

    Args:
        known: The classes of the starting agent, which keep their outputs.
        pixels: The image shape of the starting agent.
    """
    streams = [stream for stream in settings.tasks if isinstance(stream, Stream)]
    pixels = tuple(pixels or library.common_shape(streams, _base_size(settings, library.folder)))
    validating = settings.evaluation.split == "validation"
    classes = Classes(known)
    tasks: list[Task] = []
    notes: dict[tuple[str, str], str] = {}
    for stream in streams:
        data, label = library.get(stream, pixels), _label(stream)
        library.used[data.digest] = data
        earlier = len(classes.names)
        built_in = bool(catalog.spelling(stream.dataset, catalog.DATASETS))
        outputs = classes.add(label, data, built_in, stream.same_classes)
        notes.setdefault((label, data.digest), _note(label, data, sum(each < earlier for each in outputs)))
        for ending, cut in _cut(stream, data):
            view = replace(cut, outputs=tuple(outputs[each] for each in cut.labels), validating=validating)
            if not view.count(data, scored=True):
                raise SidelongError(f"tasks: {label}{ending} has too few images to hold any out.")
            steps = stream.steps or settings.steps or _budget(settings, view.count(data, scored=False))
            tasks.append(Task(label + ending, view.outputs, steps, view))
    shape = Shape(Inputs("image", pixels), "classes", len(classes.names))
    return Curriculum(shape, tuple(tasks), tuple(classes.names), notes=tuple(notes.values()))


def _base_size(settings: Settings, folder: Path) -> Size | None:
    """What a pretrained base resizes images to."""
    if not settings.base or not settings.base.is_image_model:
        return None
    from sidelong.models.image_models import describe_model  # It imports torch.

    return describe_model(settings.base, folder).size


def _budget(settings: Settings, images: int) -> int:
    if settings.train.epochs:
        return settings.train.epochs * images
    return max(DEFAULT_EPOCHS * images, FEWEST_BATCHES * min(images, settings.train.batch))


def _label(stream: Stream) -> str:
    name = stream.dataset
    own = name.partition(":")[2] if catalog.is_import_path(name) else Path(name).name.removesuffix(".npz")
    return stream.name or catalog.spelling(name, catalog.DATASETS) or own


def _cut(stream: Stream, data: Dataset) -> Iterator[tuple[str, View]]:
    """Each task of a stream, with the end of its name."""
    whole = View(data.digest, tuple(range(len(data.classes))))
    if stream.permute:
        yield "", whole
        for number in range(1, stream.permute):
            yield f" shuffle {number}", replace(whole, permutation=number)
    elif stream.rotate:
        for angle in stream.rotate:
            yield f" at {angle:g}°", replace(whole, angle=angle)
    elif stream.split or stream.classes:
        for group in _groups(stream, data):
            names = [data.classes[label] for label in group]
            in_a_row = len(group) > 2 and group[-1] - group[0] == len(group) - 1
            text = f"{names[0]}-{names[-1]}" if in_a_row else "+".join(names)
            yield f" {text}", replace(whole, labels=tuple(group))
    else:
        yield "", whole


def _groups(stream: Stream, data: Dataset) -> list[list[int]]:
    """The labels of each task, by `split` or by `classes`."""
    if not stream.split:
        return [sorted({_class_number(name, data) for name in names}) for names in stream.classes or []]
    count = len(data.classes)
    if stream.split > count:
        raise SidelongError(f"tasks.split: {count} classes cannot make {stream.split} tasks.")
    return [group.tolist() for group in np.array_split(np.arange(count), stream.split)]


def _class_number(name: str, data: Dataset) -> int:
    name = tidy(name)
    for spellings in (data.classes, data.saved_labels):
        if name in spellings:
            return spellings.index(name)
    raise SidelongError(f"tasks.classes: there is no class {name!r}.{suggestion(name, data.classes)}")


def _note(label: str, data: Dataset, known: int) -> str:
    """One line: the classes with their numbers of training images, the parts, and the size."""
    counts = np.bincount(data.train_labels)
    named = [f"{name}: {count:,}" for name, count in zip(data.classes, counts, strict=True)]
    if len(named) > CLASSES_NAMED:
        rest = counts[CLASSES_NAMED:]
        named[CLASSES_NAMED:] = [f"and {len(rest):,} more with {rest.min():,} to {rest.max():,}"]
    classes = f"{len(counts):,} {'class' if len(counts) == 1 else 'classes'} ({', '.join(named)})"
    if known:
        classes += f", {known:,} of them met before"
    parts = {"training": data.train_labels, "validation": data.validation_labels, "test": data.test_labels}
    sizes = ", ".join(f"{len(labels):,} {name}" for name, labels in parts.items() if len(labels))
    return "; ".join([f"{label}: {classes}", f"{sizes} images, {describe(data.shape)}", *data.remarks])

"""From the `tasks` key to a curriculum of image tasks."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from sidelong import catalog
from sidelong.config.datasets import Stream
from sidelong.config.variant import Settings
from sidelong.errors import SidelongError, cause, suggestion
from sidelong.shapes import Inputs, Shape
from sidelong.streams.images.arrays import from_arrays, reshaped
from sidelong.streams.images.datasets import Dataset, held_out
from sidelong.streams.images.files import read_folder, read_npz
from sidelong.streams.tasks import Curriculum, Task

DEFAULT_EPOCHS = 6
FEWEST_BATCHES = 300


@dataclass(frozen=True)
class View:
    """Some classes of a data set, perhaps with their pixels moved."""

    digest: str
    """The data set's."""
    labels: tuple[int, ...]
    outputs: tuple[int, ...] = ()
    """The agent's output for each of `labels`."""
    permutation: int = 0
    angle: float = 0.0
    validating: bool = False

    def rows(self, data: Dataset, scored: bool) -> np.ndarray:
        if not self.validating:
            return np.isin(data.test_labels if scored else data.train_labels, self.labels)
        return np.isin(data.train_labels, self.labels) & (held_out(data.train_labels, 6) == scored)

    def load(self, data: Dataset, scored: bool) -> tuple[np.ndarray, np.ndarray]:
        """The images to score on, or those to train on, with the agent's output for each."""
        rows, from_test = self.rows(data, scored), scored and not self.validating
        images = (data.test_images if from_test else data.train_images)[rows]
        labels = (data.test_labels if from_test else data.train_labels)[rows]
        outputs = np.zeros(len(data.classes), np.int64)
        outputs[list(self.labels)] = self.outputs
        if self.permutation:
            pixels = images.reshape(len(images), -1, *images.shape[3:])
            order = pixel_order(self.permutation, pixels.shape[1])
            images = pixels.take(order, 1).reshape(images.shape)
        if self.angle:
            bilinear = Image.Resampling.BILINEAR
            images = np.stack([np.asarray(Image.fromarray(x).rotate(self.angle, bilinear)) for x in images])
        return images, outputs[labels]


def pixel_order(permutation: int, pixels: int) -> np.ndarray:
    """The same for every seed, and fixed across NumPy versions, so users of an export can repeat it."""
    return np.random.RandomState(permutation).permutation(pixels)


class Library:
    """Reads each data set once, however many variants use it."""

    def __init__(self, folder: Path, used: dict[str, Dataset]) -> None:
        """Data sets that tasks are cut from are added to `used`, by their digests."""
        self.folder, self.used = folder, used
        self._read: dict[tuple[str, int | None, tuple[int, ...] | None], Dataset] = {}

    def get(self, stream: Stream, shape: tuple[int, ...] | None = None) -> Dataset:
        key = (stream.dataset, stream.size, shape)
        if key not in self._read:
            data = self.get(stream) if shape else from_arrays(self._arrays(stream), stream.dataset)
            own = (stream.size, stream.size, *data.shape[2:]) if stream.size else data.shape
            self._read[key] = reshaped(data, shape or own)
        return self._read[key]

    def _arrays(self, stream: Stream) -> dict[str, np.ndarray]:
        name, path = stream.dataset, self.folder / Path(stream.dataset).expanduser()
        if known := catalog.spelling(name, catalog.DATASETS):
            return catalog.build(known, catalog.DATASETS)
        if path.is_dir():
            return read_folder(path, stream.size)
        if path.is_file():
            return read_npz(path)
        if not catalog.is_import_path(name):
            raise SidelongError(
                f"tasks.dataset: {name!r} is not a built-in data set, and {path} does not exist."
                + suggestion(name, catalog.DATASETS)
            )
        load = catalog.imported(name)
        try:
            return dict(load())
        except Exception as error:  # A user's loader can fail in any way.
            raise SidelongError(f"tasks.dataset: {name} failed: {cause(error)}") from error


def _label(stream: Stream) -> str:
    name = stream.dataset
    own = name.partition(":")[2] if catalog.is_import_path(name) else Path(name).name.removesuffix(".npz")
    return stream.name or catalog.spelling(name, catalog.DATASETS) or own


def _cut(stream: Stream, data: Dataset) -> Iterator[tuple[str, View]]:
    """Each task of a stream, with the end of its name."""
    count = len(data.classes)
    whole = View(data.digest, tuple(range(count)))
    if stream.permute:
        yield from ((f" shuffle {n}" * bool(n), replace(whole, permutation=n)) for n in range(stream.permute))
    elif stream.rotate:
        yield from ((f" at {angle:g}°", replace(whole, angle=angle)) for angle in stream.rotate)
    elif stream.split or stream.classes:
        if (stream.split or 0) > count:
            raise SidelongError(f"tasks.split: {count} classes cannot make {stream.split} tasks.")
        groups = [sorted({_class_number(n, data) for n in names}) for names in stream.classes or []]
        for group in groups or [part.tolist() for part in np.array_split(range(count), stream.split or 1)]:
            names = [data.classes[label] for label in group]
            in_a_row = len(group) > 2 and group[-1] - group[0] == len(group) - 1
            text = f"{names[0]}-{names[-1]}" if in_a_row else "+".join(names)
            yield f" {text}", replace(whole, labels=tuple(group))
    else:
        yield "", whole


def _class_number(name: str, data: Dataset) -> int:
    name = unicodedata.normalize("NFC", name).strip()
    if name not in data.classes:
        raise SidelongError(f"tasks.classes: there is no class {name!r}.{suggestion(name, data.classes)}")
    return data.classes.index(name)


def curriculum(
    settings: Settings, library: Library, known: Sequence[str] = (), pixels: tuple[int, ...] | None = None
) -> Curriculum:
    """All images take the first data set's size, and are in colour if any are.

    Args:
        known: The classes of the starting agent, which keep their outputs.
        pixels: The image shape of the starting agent.
    """
    streams = [stream for stream in settings.tasks if isinstance(stream, Stream)]
    shapes = [library.get(stream).shape for stream in streams]
    pixels = pixels or (*shapes[0][:2], *max(shape[2:] for shape in shapes))
    classes, tasks = list(known), []
    for stream in streams:
        data, label = library.get(stream, pixels), _label(stream)
        library.used[data.digest] = data
        names = [f"{label}/{name}" for name in data.classes]
        classes += [name for name in names if name not in classes]
        for ending, cut in _cut(stream, data):
            outputs = tuple(classes.index(names[number]) for number in cut.labels)
            view = replace(cut, outputs=outputs, validating=settings.evaluation.split == "validation")
            size, train = int(view.rows(data, scored=False).sum()), settings.train
            if not view.rows(data, scored=True).any():
                raise SidelongError(f"tasks: {label}{ending} has too few images to hold any out.")
            usual = max(DEFAULT_EPOCHS * size, FEWEST_BATCHES * min(size, train.batch))
            steps = stream.steps or settings.steps or (train.epochs * size if train.epochs else usual)
            tasks.append(Task(label + ending, outputs, steps, view))
    return Curriculum(Shape(Inputs("image", pixels), "classes", len(classes)), tuple(tasks), tuple(classes))

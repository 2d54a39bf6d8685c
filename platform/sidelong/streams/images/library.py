"""Finding the data sets that an experiment names, and bringing them to one image shape."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sidelong import catalog
from sidelong.config.datasets import Stream
from sidelong.errors import SidelongError, cause, suggestion
from sidelong.streams.images import pixels
from sidelong.streams.images.arrays import from_arrays, read_npz
from sidelong.streams.images.datasets import Dataset
from sidelong.streams.images.files import ImageFolder
from sidelong.streams.images.layout import holds_images
from sidelong.streams.images.pixels import Size

MIXED_SIZE = (32, 32)
LARGEST_KEPT_SIZE = (128, 128)
MOST_BYTES = 4 * 2**30
"""The most that images may take, in colour, at a size that was chosen for a base and not by the user."""

_READING_KEYS = {"dataset", "pixel_range", "shape", "transparency", "class_folders"}


class Library:
    """Reads each data set once, however many variants use it."""

    def __init__(self, folder: Path, used: dict[str, Dataset]) -> None:
        """Data sets that tasks are cut from are added to `used`, by their digests."""
        self.folder, self.used = folder, used
        self._sources: dict[str, Dataset | ImageFolder] = {}
        self._own_sizes: dict[tuple[str, Size | None], Size] = {}
        self._read: dict[tuple[str, Size], Dataset] = {}
        self._conformed: dict[tuple[str, int | None, tuple[int, ...]], Dataset] = {}

    def common_shape(self, streams: Sequence[Stream], base_size: Size | None) -> tuple[int, ...]:
        """The one shape of all the streams' images, which is in colour if any is.

        Args:
            base_size: What a pretrained base resizes images to, if there is one.
        """
        size = self._own_size(streams[0], base_size)
        if base_size and not streams[0].size:
            sizes = {self._own_size(stream, base_size) for stream in streams}
            if len(sizes) > 1:
                heights, widths = zip(*sizes, strict=True)
                size = min(max(heights), base_size[0]), min(max(widths), base_size[1])
            self._check_memory(streams, size)
        return (*size, *max(self._at_size(stream, size).shape[2:] for stream in streams))

    def get(self, stream: Stream, shape: tuple[int, ...]) -> Dataset:
        """A stream's data set with images of this shape."""
        key = (_key(stream), stream.size, shape)
        if key not in self._conformed:
            size = shape[0], shape[1]
            data = _resized(self._at_size(stream, size), size)
            self._conformed[key] = _with_channels(data, shape, stream.dataset)
        return self._conformed[key]

    def _at_size(self, stream: Stream, size: Size) -> Dataset:
        """At the stream's own `size` if it gives one. Files are resized only once, from their full size."""
        size = (stream.size, stream.size) if stream.size else size
        key, source = (_key(stream), size), self._source(stream)
        if key not in self._read:
            self._read[key] = source.read(size) if isinstance(source, ImageFolder) else _resized(source, size)
        return self._read[key]

    def _own_size(self, stream: Stream, base_size: Size | None) -> Size:
        """The size that a stream would have if it were the only one."""
        if stream.size:
            return stream.size, stream.size
        key, source = (_key(stream), base_size), self._source(stream)
        if isinstance(source, Dataset):
            return source.shape[0], source.shape[1]
        if key not in self._own_sizes:
            self._own_sizes[key] = (
                source.size_within(base_size or LARGEST_KEPT_SIZE) or base_size or MIXED_SIZE
            )
        return self._own_sizes[key]

    def _check_memory(self, streams: Sequence[Stream], size: Size) -> None:
        count = 0
        for source in {_key(stream): self._source(stream) for stream in streams}.values():
            if isinstance(source, ImageFolder):
                count += len(source.files)
            elif source.shape[:2] != size:  # Otherwise they are in memory already.
                count += len(source.train_labels) + len(source.validation_labels) + len(source.test_labels)
        needed = 3 * count * math.prod(size)
        if needed > MOST_BYTES:
            raise SidelongError(
                f"tasks: {count:,} images at the base's {size[0]}x{size[1]} need {needed / 2**30:.1f} GiB of "
                f"memory, and the limit is {MOST_BYTES / 2**30:g} GiB. Give the first data set "
                f"`size: {math.isqrt(MOST_BYTES // (3 * count))}` to fit, or `size: {max(size)}` to allow it."
            )

    def _source(self, stream: Stream) -> Dataset | ImageFolder:
        key = _key(stream)
        if key not in self._sources:
            source = self._open(stream)
            in_files = isinstance(source, ImageFolder)
            for name in ("shape", "transparency") if in_files else ("class_folders",):
                if getattr(stream, name) is not None:
                    kind = "a folder" if in_files else "not a folder"
                    raise SidelongError(f"tasks.{name}: would have no effect, as {stream.dataset} is {kind}.")
            self._sources[key] = source
        return self._sources[key]

    def _open(self, stream: Stream) -> Dataset | ImageFolder:
        name, path = stream.dataset, self.folder / Path(stream.dataset).expanduser()
        if built_in := catalog.spelling(name, catalog.DATASETS):
            if path.is_dir() and holds_images(path):
                raise SidelongError(
                    f"tasks.dataset: {name} is both a built-in data set and a folder of images. "
                    f"Write ./{name} for the folder, or rename the folder."
                )
            return from_arrays(catalog.build(built_in, catalog.DATASETS), name, stream)
        if path.is_dir():
            return ImageFolder(path, stream)
        if path.is_file():
            return read_npz(path, stream)
        if not catalog.is_import_path(name):
            raise SidelongError(
                f"tasks.dataset: {name!r} is not a built-in data set, and {path} does not exist."
                + suggestion(name, catalog.DATASETS)
            )
        load = catalog.imported(name)
        try:
            arrays = dict(load())
        except Exception as error:  # A user's loader can fail in any way.
            raise SidelongError(f"tasks.dataset: {name} failed: {cause(error)}") from error
        return from_arrays(arrays, name, stream)


def _key(stream: Stream) -> str:
    return stream.model_dump_json(include=_READING_KEYS)


def _resized(data: Dataset, size: Size) -> Dataset:
    if data.shape[:2] == size:
        return data
    shape = (*size, *data.shape[2:])
    return data.with_images(
        lambda images: pixels.each_image(images, lambda image: pixels.resized(image, size), shape),
        f"resized from {data.shape[0]}x{data.shape[1]}",
    )


def _with_channels(data: Dataset, shape: tuple[int, ...], name: str) -> Dataset:
    own, wanted = data.shape[2:], shape[2:]
    if own == wanted:
        return data
    if not own:
        return data.with_images(lambda images: np.repeat(images[..., None], wanted[0], 3), "made from grey")
    if own == (3,) and not wanted:
        return data.with_images(
            lambda images: pixels.each_image(images, pixels.greyed, shape), "colour dropped"
        )
    raise SidelongError(
        f"tasks: {name} has {pixels.describe(data.shape)} images, which cannot join {pixels.describe(shape)} "
        "ones. Save all with the same channels."
    )

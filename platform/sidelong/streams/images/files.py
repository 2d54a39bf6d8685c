"""Decoding a folder of image files into a data set."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageMode, ImageOps

from sidelong.config.datasets import Stream
from sidelong.errors import SidelongError, cause
from sidelong.streams.images import pixels, scale
from sidelong.streams.images.datasets import Dataset
from sidelong.streams.images.layout import read_layout
from sidelong.streams.images.parts import Part, assemble
from sidelong.streams.images.pixels import Size

_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_DEEP_COLOUR = {f"{mode};16{order}" for mode in ("RGB", "RGBA", "RGBX") for order in _OTHER_BYTE_ORDER}


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    try:
        with Image.open(path) as file:
            yield file
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise SidelongError(f"{path} is not a readable image: {cause(error)}") from error


def _raw_mode(arguments: object) -> object:
    """How a decoder unpacks a file's bytes: its only argument, or its first."""
    return arguments[0] if isinstance(arguments, tuple) and arguments else arguments


def _is_deep_colour(file: ImageFile.ImageFile) -> bool:
    return any(str(_raw_mode(tile.args)) in _DEEP_COLOUR for tile in file.tile)


def _low_bytes(path: Path) -> np.ndarray:
    """Pillow keeps only the high bytes of 16-bit colour. Told the other byte order, it gives the low ones."""
    with _opened(path) as file:
        tiles = []
        for tile in file.tile:
            mode = str(_raw_mode(tile.args))
            swapped = mode[:-1] + _OTHER_BYTE_ORDER[mode[-1]]
            tiles.append(
                tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
            )
        file.tile = tiles
        return np.asarray(ImageOps.exif_transpose(file))


def _storage(path: Path) -> str:
    """`scale.storage` of a file's pixels, from its header."""
    with _opened(path) as file:
        if file.format == "TIFF" and getattr(file, "n_frames", 1) > 1:
            first = file.size
            file.seek(1)
            if file.size == first:  # A smaller page is a thumbnail.
                raise SidelongError(f"{path} has several pages; save each image in a file of its own.")
            file.seek(0)
        return scale.storage(
            np.dtype(np.uint16 if _is_deep_colour(file) else ImageMode.getmode(file.mode).typestr)
        )


def _decode(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """An image upright, in the file's own values, [H, W] or [H, W, 3]; and its uint8 opacity, if any."""
    with _opened(path) as file:
        deep_colour = _is_deep_colour(file)
        image = ImageOps.exif_transpose(file)
        deep_grey = image.mode.startswith(("I", "F"))
        if not deep_grey:
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    values = np.asarray(image)
    if deep_grey:
        if not np.isfinite(values).all():
            raise SidelongError(f"{path} holds NaN or infinity.")
        return values, None
    colours, opacity = values[..., :3], values[..., 3] if image.mode == "RGBA" else None
    if deep_colour:
        colours = colours.astype(np.uint16) * 256 + _low_bytes(path)[..., :3]
    return colours, opacity


def _colour_bytes(path: Path, pixel_range: scale.PixelRange) -> np.ndarray:
    """[H, W, 3] from 0 to 255."""
    values, opacity = _decode(path)
    image = pixel_range.to_bytes(values)
    if image.ndim == 2:
        return np.dstack([image] * 3)
    return image if opacity is None else pixels.opaque(np.dstack([image, opacity]))


class ImageFolder:
    """A folder's labelled files. They are decoded only once the size to keep them at is known."""

    def __init__(self, folder: Path, stream: Stream) -> None:
        self._folder, self._stream = folder, stream
        try:
            self._layout = read_layout(folder, stream.class_folders)
        except OSError as error:
            raise SidelongError(f"{error.filename}: {error.strerror}.") from error
        self.files = [path for part in self._layout.parts.values() for path, _ in part]

    def size_within(self, largest: Size) -> Size | None:
        """The size of the images, if they have only one and it is no larger than this."""
        sizes = (_decode(path)[0].shape[:2] for path in self.files)
        height, width = first = next(sizes)
        fits = height <= largest[0] and width <= largest[1]
        return (height, width) if fits and all(size == first for size in sizes) else None

    def read(self, size: Size) -> Dataset:
        """The images at this size; in grey if none has any colour."""
        kinds = {path: _storage(path) for path in self.files}
        stored = {
            kind: self._batches([path for path in self.files if kinds[path] == kind])
            for kind in dict.fromkeys(kinds.values())
        }
        try:
            ranges = scale.ranges(stored, self._stream.pixel_range)
            parts, grey, resized = {}, True, False
            for name, files in self._layout.parts.items():
                images = np.empty((len(files), *size, 3), np.uint8)
                for row, (path, _) in enumerate(files):
                    image = _colour_bytes(path, ranges[kinds[path]])
                    images[row] = pixels.resized(image, size)
                    grey = grey and bool((images[row] == images[row, ..., :1]).all())
                    resized = resized or image.shape[:2] != size
                parts[name] = Part(images, np.array([label for _, label in files]))
            if grey:
                parts = {name: Part(part.images[..., 0].copy(), part.labels) for name, part in parts.items()}
            remarks = scale.remarks(ranges.values())
            if resized:
                remarks.append("resized")
            if left_out := self._layout.left_out:
                remarks.append(f"left out {', '.join(path.name for path in left_out[:5])} (no labels)")
            return assemble(parts, None, remarks)
        except ValueError as error:
            raise SidelongError(f"{self._stream.dataset}: {error}.") from error

    def _batches(self, files: list[Path]) -> tuple[Iterator[np.ndarray], Callable[[int], str]]:
        """The files' images in batches of one, and what to call the image with each index."""
        batches = (_decode(path)[0][None] for path in files)
        return batches, lambda index: files[index].relative_to(self._folder).as_posix()

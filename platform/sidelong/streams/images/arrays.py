"""A data set from named arrays, as an .npz file or a user's function gives them."""

import math
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sidelong.config.datasets import Stream
from sidelong.errors import SidelongError, cause
from sidelong.streams.images import pixels, scale
from sidelong.streams.images.datasets import Dataset
from sidelong.streams.images.labels import one_for_each_image
from sidelong.streams.images.parts import PART_WORDS, TRAINING, Part, assemble

_IMAGE_WORDS = ("x", "images", "image", "imgs", "data", "inputs")
_LABEL_WORDS = ("y", "labels", "label", "targets", "target")
_CLASS_WORDS = ("classes", "classnames", "labelnames", "targetnames", "listclasses")
_MASK_LIKE = 0.9
"""A channel may be transparency if this share of its values is 0 or 255."""


def read_npz(path: Path, stream: Stream) -> Dataset:
    try:
        with np.load(path) as arrays:  # Only the arrays that are used are unpacked.
            return from_arrays(arrays, stream.dataset, stream)
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise SidelongError(f"{path} cannot be read as an .npz file: {cause(error)}.") from error


def from_arrays(arrays: Mapping[str, Any], source: str, stream: Stream | None = None) -> Dataset:
    """From x and y, or from x_train, y_train, x_test, y_test and their like. `stream` settles doubts."""
    stream = stream or Stream()
    try:
        names = _Names(arrays)
        parts = _labelled_parts(names, stream)
        listed = names.take(_CLASS_WORDS)
        images, remarks = _as_bytes({name: part.images for name, part in parts.items()}, stream)
        if names.unused:
            remarks.append(f"left out {', '.join(names.unused)}")
        return assemble({name: Part(images[name], parts[name].labels) for name in parts}, listed, remarks)
    except ValueError as error:
        raise SidelongError(f"{source}: {error}.") from error


class _Names:
    """Finds arrays whatever the letter case and separators of their names, and knows which are left."""

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self._arrays, self.unused = arrays, list(arrays)
        self._spellings = {key: re.sub(r"[\W_]|set", "", str(key).lower()) for key in arrays}
        if set(arrays) == {"arr_0", "arr_1"}:  # From np.savez(path, x, y).
            self._spellings = {"arr_0": "x", "arr_1": "y"}

    def find(self, words: tuple[str, ...], part: str | None = None) -> str | None:
        if part:
            own = [word for word, meaning in PART_WORDS.items() if meaning == part]
            words = tuple(name for a in words for b in own for name in (a + b, b + a))
        found = [key for key, spelling in self._spellings.items() if spelling in words]
        if len(found) > 1:
            raise ValueError(f"{found[0]} and {found[1]} mean the same; keep one")
        return found[0] if found else None

    def take(self, words: tuple[str, ...], part: str | None = None) -> np.ndarray | None:
        key = self.find(words, part)
        if key is None:
            return None
        self.unused.remove(key)
        try:
            return np.asarray(self._arrays[key])
        except ValueError as error:
            raise ValueError(
                f"{key} is not a plain array ({error}). Save text with .astype(str), and images of "
                "several sizes in a folder"
            ) from error


def _labelled_parts(names: _Names, stream: Stream) -> dict[str, Part]:
    """A validation or test part that has no labels is left out."""
    parts = {}
    for part in dict.fromkeys(PART_WORDS.values()):
        named = None if part == TRAINING and not names.find(_IMAGE_WORDS, part) else part
        labels = names.take(_LABEL_WORDS, named)
        if labels is None:
            if part == TRAINING:
                raise ValueError(
                    f"expected x and y, or x_train, y_train, x_test and y_test, not {names.unused}"
                )
            continue
        images = names.take(_IMAGE_WORDS, named)
        if images is None:
            raise ValueError(f"it has {part} labels but no images")
        parts[part] = _checked(images, one_for_each_image(labels), part, stream)
    if len({part.images.shape[1:] for part in parts.values()}) > 1:
        shapes = (f"{name} {list(part.images.shape[1:])}" for name, part in parts.items())
        raise ValueError(f"its parts' images differ in shape: {', '.join(shapes)}")
    return parts


def _checked(images: np.ndarray, labels: np.ndarray, part: str, stream: Stream) -> Part:
    if images.dtype.kind not in "biuf" or images.ndim < 2 or not images.size:
        raise ValueError(f"images must be numbers [N, H, W, ...], not {images.dtype} {list(images.shape)}")
    if len(images) != labels.size and images.shape[-1] == labels.size:  # As MATLAB keeps them.
        images = np.moveaxis(images, -1, 0)
    if labels.shape != (len(images),):
        raise ValueError(f"{len(images)} images need one label each, but the labels are {list(labels.shape)}")
    for what, array in (("image", images), ("label", labels)):
        if array.dtype.kind == "f":
            finite = np.isfinite(array).reshape(len(array), -1).all(1)
            if not finite.all():
                raise ValueError(f"{part} {what} {finite.argmin()} holds NaN or infinity")
    return Part(_channels_last(_unflattened(images, stream.shape)), labels)


def _unflattened(images: np.ndarray, shape: list[int] | None) -> np.ndarray:
    length = math.prod(images.shape[1:])
    if shape:
        if math.prod(shape) != length or (images.ndim > 2 and list(images.shape[1:]) != shape):
            raise ValueError(f"`shape` is {shape}, but each image is {list(images.shape[1:])}")
        return images.reshape(len(images), *shape)
    if images.ndim > 2:
        return images
    side = math.isqrt(length)
    if side**2 != length:
        raise ValueError(
            f"its images are flat rows of {length} values. Say how they were flattened, as in "
            "`shape: [32, 32, 3]`, or `shape: [3, 32, 32]` if each colour comes whole"
        )
    return images.reshape(len(images), side, side)


def _channels_last(images: np.ndarray) -> np.ndarray:
    """[N, H, W], or [N, H, W, C] with more than one channel."""
    if images.ndim == 3:
        return images
    if images.ndim != 4:
        raise ValueError(f"images must be [N, H, W] or [N, H, W, C], not {list(images.shape)}")
    _, first, middle, last = images.shape
    plainly_last = last in (1, 3) or first == middle != 1
    if not plainly_last and (middle == last or first < last):
        images = np.moveaxis(images, 1, -1)
    return images[..., 0] if images.shape[3] == 1 else images


def _as_bytes(images: dict[str, np.ndarray], stream: Stream) -> tuple[dict[str, np.ndarray], list[str]]:
    """Each part's images from 0 to 255 with no transparency, and remarks on what that took."""
    channels = images[TRAINING].shape[3:]
    if stream.transparency is not None and channels not in ((2,), (4,)):
        raise ValueError("`transparency` is for images with two or four channels")
    may_be_transparent = channels in ((2,), (4,)) and stream.transparency is not False
    remarks = []
    # This comes first, since an opacity of 255 beside colours from 0 to 1 would spoil the scale.
    if may_be_transparent and all((part[..., -1] == part[0, 0, 0, -1]).all() for part in images.values()):
        images = {name: _channels_last(part[..., :-1]) for name, part in images.items()}
        may_be_transparent = False
        remarks.append("constant last channel dropped")

    kinds = {name: scale.storage(part.dtype) for name, part in images.items()}
    stored = {
        kind: _batches({name: part for name, part in images.items() if kinds[name] == kind})
        for kind in kinds.values()
    }
    ranges = scale.ranges(stored, stream.pixel_range)
    images = {name: ranges[kinds[name]].to_bytes(part) for name, part in images.items()}
    remarks += scale.remarks(ranges.values())

    if may_be_transparent and stream.transparency:
        shape = _channels_last(images[TRAINING][..., :-1]).shape[1:]
        images = {name: pixels.each_image(part, pixels.opaque, shape) for name, part in images.items()}
    elif may_be_transparent and _is_like_a_mask(images[TRAINING][..., -1]):
        raise ValueError(
            f"the last of its {channels[0]} channels may be transparency. Add `transparency: true` if it is, "
            "or `transparency: false` to keep it as a channel"
        )
    return images, remarks


def _is_like_a_mask(channel: np.ndarray) -> bool:
    return bool(((channel == 0) | (channel == 255)).mean() >= _MASK_LIKE)


def _batches(parts: dict[str, np.ndarray]) -> tuple[Iterator[np.ndarray], Callable[[int], str]]:
    """The parts' images in batches, and what to call the image with each index."""

    def name(index: int) -> str:
        return [f"{part} image {row}" for part, images in parts.items() for row in range(len(images))][index]

    return (images[rows] for images in parts.values() for rows in scale.chunks(images)), name

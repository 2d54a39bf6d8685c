"""Checking users' arrays and turning them into a data set."""

import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from sidelong.errors import SidelongError
from sidelong.streams.images.datasets import Dataset, held_out

_ROLES = {"x": ("x", "images", "data"), "y": ("y", "labels", "targets")}


def _find(arrays: Mapping[str, Any], role: str, part: str) -> np.ndarray | None:
    words = _ROLES[role]
    names = [name for word in words for name in (f"{word}_{part}", f"{part}_{word}")] if part else words
    found = [key for key in arrays if key.lower() in names]
    if len(found) > 1:
        raise ValueError(f"{found[0]} and {found[1]} mean the same; keep one")
    return np.asarray(arrays[found[0]]) if found else None


def _pair(arrays: Mapping[str, Any], part: str) -> tuple[np.ndarray, np.ndarray] | None:
    images, labels = _find(arrays, "x", part), _find(arrays, "y", part)
    if images is None and labels is None:
        return None
    if images is None or labels is None:
        raise ValueError(
            f"it has {part} {'labels but no images' if images is None else 'images but no labels'}"
        )
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1 or len(labels) != len(images) or not len(labels):
        raise ValueError(f"{len(images)} images need one label each, but the labels are {list(labels.shape)}")
    if images.ndim not in (3, 4):
        raise ValueError(f"images must be [N, H, W] or [N, H, W, C], not {list(images.shape)}")
    for what, array in (("image", images), ("label", labels)):
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            row = int(np.flatnonzero(~np.isfinite(array).reshape(len(array), -1).all(1))[0])
            raise ValueError(f"{f'{part} {what}'.strip()} {row} holds NaN or infinity")
    return images, labels


def _pixels(images: np.ndarray) -> np.ndarray:
    if images.ndim == 4 and images.shape[1] in (1, 3) and images.shape[3] not in (1, 3):
        images = np.moveaxis(images, 1, -1)
    if images.ndim == 4 and images.shape[3] == 1:
        images = images[..., 0]
    if images.dtype == np.uint8:
        return np.ascontiguousarray(images)
    low, high = float(images.min()), float(images.max())
    if low < 0 or high > 255:
        raise ValueError(f"pixels run from {low:g} to {high:g}; save them from 0 to 255, or from 0 to 1")
    return np.round(images * (255.0 if high <= 1 else 1.0)).astype(np.uint8, order="C")


def _names(labels: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    if labels.dtype.kind == "f":
        if (labels != labels.round()).any():
            raise ValueError("labels must be whole numbers or text")
        labels = labels.astype(np.int64)
    if labels.dtype.kind in "SUO":
        texts = [label.decode() if isinstance(label, bytes) else str(label) for label in labels]
        texts = [unicodedata.normalize("NFC", text).strip() for text in texts]
        if "" in texts:
            raise ValueError(f"label {texts.index('')} is empty")
        labels = np.array([int(text) for text in texts] if _all_numerals(texts) else texts)
    classes, indices = np.unique(labels, return_inverse=True)
    return indices.astype(np.int64), tuple(str(name) for name in classes)


def _all_numerals(texts: list[str]) -> bool:
    return all(text.isdecimal() and str(int(text)) == text for text in set(texts))


def from_arrays(arrays: Mapping[str, Any], source: str) -> Dataset:
    """From x and y, of which a fifth becomes the test set, or from x_train, y_train, x_test and y_test."""
    try:
        train, test = _pair(arrays, "train") or _pair(arrays, ""), _pair(arrays, "test")
        if train is None:
            raise ValueError(f"expected x and y, or x_train, y_train, x_test and y_test, not {list(arrays)}")
        parts = [train, test] if test else [train]
        if train[0].shape[1:] != parts[-1][0].shape[1:]:
            raise ValueError("training and test images differ in shape")
        images = _pixels(np.concatenate([part[0] for part in parts]))
        labels, classes = _names(np.concatenate([part[1] for part in parts]))
        tested = np.arange(len(labels)) >= len(train[1]) if test else held_out(labels, 5)
        for name, rows in (("training", ~tested), ("test", tested)):
            if absent := set(range(len(classes))) - set(labels[rows].tolist()):
                raise ValueError(f"class {classes[min(absent)]!r} has no {name} images")
    except ValueError as error:
        raise SidelongError(f"{source}: {error}.") from error
    return Dataset(images[~tested], labels[~tested], images[tested], labels[tested], classes)


def conform(image: Image.Image, shape: tuple[int, ...]) -> np.ndarray:
    """An image in the given shape: [H, W] for grey, [H, W, 3] for colour."""
    converted = image.convert("L" if len(shape) == 2 else "RGB")
    return np.asarray(converted.resize((shape[1], shape[0]), Image.Resampling.BILINEAR))


def reshaped(data: Dataset, shape: tuple[int, ...]) -> Dataset:
    if data.shape == shape:
        return data
    train, test = (
        np.stack([conform(Image.fromarray(image), shape) for image in images])
        for images in (data.train_images, data.test_images)
    )
    return Dataset(train, data.train_labels, test, data.test_labels, data.classes)

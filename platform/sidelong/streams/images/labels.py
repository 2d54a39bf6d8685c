"""Labels as people save them, and the classes that they stand for. Faults are raised as ValueError."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Labels(NamedTuple):
    indices: np.ndarray
    """Each image's index into `classes`."""
    classes: tuple[str, ...]
    saved: tuple[str, ...]
    """Each class's label as it was saved."""


def tidy(name: object) -> str:
    """A name without the differences that no one can see."""
    text = name.decode() if isinstance(name, bytes) else str(name)
    return unicodedata.normalize("NFC", text).strip()


def one_for_each_image(labels: np.ndarray) -> np.ndarray:
    """Labels [N], from a column, a row or one-hot rows [N, K]."""
    if labels.ndim != 2:
        return labels
    if 1 in labels.shape:
        return labels.ravel()
    numeric = labels.dtype.kind in "biuf"
    if not (numeric and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all()):
        raise ValueError(f"the labels are {list(labels.shape)}, but not one-hot; give each image one class")
    return labels.argmax(1)


def _sortable(labels: np.ndarray) -> np.ndarray:
    """Whole numbers wherever all the labels spell them, so that 9 comes before 10; else tidy text."""
    if labels.dtype.kind == "f":
        if (labels != labels.round()).any():
            raise ValueError("labels must be whole numbers or text")
        return labels.astype(np.int64)
    if labels.dtype.kind not in "SUO":
        return labels
    texts = [tidy(label) for label in labels]
    if "" in texts:
        raise ValueError(f"label {texts.index('')} is empty")
    numerals = all(text.isdecimal() and str(int(text)) == text for text in set(texts))
    return np.array([int(text) for text in texts] if numerals else texts)


def read_labels(parts: Sequence[np.ndarray], listed: np.ndarray | None = None) -> Labels:
    """The labels of all parts, end to end. Classes are sorted, unless they are `listed`."""
    values, indices = np.unique(_sortable(np.concatenate(list(map(_sortable, parts)))), return_inverse=True)
    indices, saved = indices.astype(np.int64), tuple(map(str, values))
    if listed is None:
        return Labels(indices, saved, saved)
    names = [str(name) for name in _sortable(listed.ravel())]
    if values.dtype.kind == "U":
        if unlisted := [label for label in saved if label not in names]:
            raise ValueError(f"the label {unlisted[0]!r} is not in its list of classes")
        classes = tuple(name for name in dict.fromkeys(names) if name in saved)
        places = np.array([classes.index(label) for label in saved], np.int64)
        return Labels(places[indices], classes, classes)
    classes = _names_of_numbers(values.astype(np.int64).tolist(), names)
    name, count = Counter(classes).most_common(1)[0]
    if count > 1:
        raise ValueError(f"its list of classes gives {count} labels the name {name!r}; name each differently")
    return Labels(indices, classes, saved)


def _names_of_numbers(numbers: list[int], names: list[str]) -> tuple[str, ...]:
    if len(numbers) == len(names):  # They may count from 0 or from 1, or have gaps.
        return tuple(names)
    if set(map(str, numbers)) <= set(names):
        return tuple(map(str, numbers))
    if numbers[0] >= 0 and numbers[-1] < len(names):
        return tuple(names[number] for number in numbers)
    raise ValueError(
        f"it lists {len(names)} classes, but has {len(numbers)} labels from {numbers[0]} to {numbers[-1]}; "
        "make each label an index into the list"
    )

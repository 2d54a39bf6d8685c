"""The training, validation and test parts of a data set: what people call them, and how each is used."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sidelong.streams.images.datasets import Dataset, held_out
from sidelong.streams.images.labels import read_labels

TRAINING, VALIDATION, TEST = "training", "validation", "test"
PART_WORDS = {
    **dict.fromkeys(("train", "training"), TRAINING),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing", "eval", "evaluation", "holdout"), TEST),
}
TESTED_ONE_IN = 5


class Part(NamedTuple):
    images: np.ndarray
    labels: np.ndarray


def assemble(parts: Mapping[str, Part], listed: np.ndarray | None, remarks: Sequence[str]) -> Dataset:
    """A data set from uint8 images and their labels as saved. Raises ValueError.

    With no test part, the validation part takes its place; with neither, training images are held out.
    """
    labels = read_labels([part.labels for part in parts.values()], listed)
    ends = np.cumsum([len(part.labels) for part in parts.values()])
    indexed = {
        name: Part(part.images, indices)
        for (name, part), indices in zip(parts.items(), np.split(labels.indices, ends[:-1]), strict=True)
    }
    training = indexed[TRAINING]
    validation = Part(training.images[:0].copy(), training.labels[:0])
    if TEST in indexed:
        test, validation = indexed[TEST], indexed.get(VALIDATION, validation)
    elif VALIDATION in indexed:
        test = indexed[VALIDATION]
        remarks = [*remarks, "tested on its validation part"]
    else:
        tested = held_out(training.labels, TESTED_ONE_IN)
        test = Part(training.images[tested], training.labels[tested])
        training = Part(training.images[~tested], training.labels[~tested])
        remarks = [*remarks, "a fifth held out for testing"]
    for name, part in ((TRAINING, training), (TEST, test)):
        if absent := set(range(len(labels.classes))) - set(part.labels.tolist()):
            raise ValueError(f"class {labels.classes[min(absent)]!r} has no {name} images")
    return Dataset(*training, *test, *validation, labels.classes, labels.saved, tuple(remarks))

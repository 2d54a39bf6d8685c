"""What one task takes from a data set."""

from dataclasses import dataclass

import numpy as np

from sidelong.streams.images import pixels
from sidelong.streams.images.datasets import Dataset, held_out
from sidelong.streams.images.parts import Part

VALIDATED_ONE_IN = 6


@dataclass(frozen=True)
class View:
    """Some classes of a data set, perhaps with their pixels moved. Its repr identifies a task's data."""

    digest: str
    """The data set's."""
    labels: tuple[int, ...]
    outputs: tuple[int, ...] = ()
    """The agent's output for each of `labels`."""
    permutation: int = 0
    angle: float = 0.0
    validating: bool = False
    """Whether it is scored on validation images and not on test images."""

    def load(self, data: Dataset, scored: bool) -> tuple[np.ndarray, np.ndarray]:
        """The images to score on, or those to train on, with the agent's output for each."""
        return self._examples(data, *self._select(data, scored))

    def count(self, data: Dataset, scored: bool) -> int:
        """How many images `load` gives."""
        _, rows = self._select(data, scored)
        return int(rows.sum())

    def has_validation(self, data: Dataset) -> bool:
        """Whether the data set's own validation part, which is never trained on, has these classes."""
        return bool(np.isin(data.validation_labels, self.labels).any())

    def load_validation(self, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """As `load`, from the data set's own validation part."""
        part = Part(data.validation_images, data.validation_labels)
        return self._examples(data, part, np.isin(part.labels, self.labels))

    def _select(self, data: Dataset, scored: bool) -> tuple[Part, np.ndarray]:
        """A part of the data set, and which of its rows to take."""
        part = Part(data.train_images, data.train_labels)
        if self.validating and not self.has_validation(data):
            held = held_out(part.labels, VALIDATED_ONE_IN)
            return part, np.isin(part.labels, self.labels) & (held if scored else ~held)
        if scored and self.validating:
            part = Part(data.validation_images, data.validation_labels)
        elif scored:
            part = Part(data.test_images, data.test_labels)
        return part, np.isin(part.labels, self.labels)

    def _examples(self, data: Dataset, part: Part, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        images = part.images[rows]
        if self.permutation:
            height, width, *channels = data.shape
            flat = images.reshape(len(images), height * width, *channels)
            images = flat.take(pixel_order(self.permutation, height * width), 1).reshape(images.shape)
        if self.angle:
            images = pixels.each_image(images, lambda image: pixels.rotated(image, self.angle), data.shape)
        outputs = np.zeros(len(data.classes), np.int64)
        outputs[list(self.labels)] = self.outputs
        return images, outputs[part.labels[rows]]


def pixel_order(permutation: int, count: int) -> np.ndarray:
    """The same for every seed, and fixed across NumPy versions, so users of an export can repeat it."""
    return np.random.RandomState(permutation).permutation(count)

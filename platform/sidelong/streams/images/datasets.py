"""Labelled images in memory, and the built-in sources of them."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from filelock import FileLock

from sidelong.errors import SidelongError, cause
from sidelong.locations import data_folder


@dataclass(frozen=True)
class Dataset:
    """Images are uint8, [N, H, W] or [N, H, W, C]; labels index `classes`."""

    train_images: np.ndarray
    train_labels: np.ndarray
    test_images: np.ndarray
    test_labels: np.ndarray
    validation_images: np.ndarray
    """Empty unless the data set came with a validation part beside its test part."""
    validation_labels: np.ndarray
    classes: tuple[str, ...]
    saved_labels: tuple[str, ...]
    """Each class's label in the source. It differs from its name where a list of classes names numbers."""
    remarks: tuple[str, ...] = ()
    """What was done to the source, or left out of it, for the line that a run prints."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.train_images.shape[1:]

    @cached_property
    def digest(self) -> str:
        images = (self.train_images, self.test_images, self.validation_images)
        labels = (self.train_labels, self.test_labels, self.validation_labels)
        digest = hashlib.sha256(repr(([part.shape for part in images], self.classes)).encode())
        for array in (*images, *labels):
            digest.update(np.ascontiguousarray(array).ravel().data)
        return digest.hexdigest()

    def with_images(self, change: Callable[[np.ndarray], np.ndarray], remark: str) -> "Dataset":
        """The data set with each part's images [N, ...] changed."""
        return replace(
            self,
            train_images=change(self.train_images),
            test_images=change(self.test_images),
            validation_images=change(self.validation_images),
            remarks=(*self.remarks, remark),
        )


def held_out(labels: np.ndarray, parts: int) -> np.ndarray:
    """A fixed random choice of one in `parts` images of each class, and at least one if it has two."""
    random, chosen = np.random.default_rng(0), np.zeros(len(labels), bool)
    for label in np.unique(labels):
        rows = random.permutation(np.flatnonzero(labels == label))
        chosen[rows[: min(len(rows) - 1, max(1, len(rows) // parts))]] = True
    return chosen


def digits() -> dict[str, Any]:
    from sklearn.datasets import load_digits

    data = load_digits()
    return {"x": (data.images * (255 / 16)).round().astype(np.uint8), "y": data.target}


def torchvision_data(name: str) -> dict[str, Any]:
    """Read in a passing process, since importing torch would cost the driver 400 MB for the whole run."""
    import loky  # Unlike multiprocessing, it neither forks threads nor runs the user's script again.

    with loky.ProcessPoolExecutor(1) as pool:
        return pool.submit(fetch, name).result()


def fetch(name: str) -> dict[str, Any]:
    """Downloads under a lock, so that runs side by side download once."""
    import torchvision

    kind, root = getattr(torchvision.datasets, name), data_folder()
    try:
        train, test = kind(root, train=True), kind(root, train=False)
    except (RuntimeError, OSError, ValueError, AssertionError):  # Missing, or still being unpacked.
        try:
            root.mkdir(parents=True, exist_ok=True)
            with FileLock(root / f"{name}.lock"):
                train, test = kind(root, train=True, download=True), kind(root, train=False)
        except (RuntimeError, OSError, ValueError, AssertionError) as error:
            raise SidelongError(
                f"{name} could not be downloaded or read ({cause(error)[:200]}). {manual_steps(name)}"
            ) from error
    arrays = {"x_train": train.data, "y_train": train.targets, "x_test": test.data, "y_test": test.targets}
    return {key: np.asarray(value) for key, value in arrays.items()}


def manual_steps(name: str) -> str:
    import torchvision

    kind, root = getattr(torchvision.datasets, name), data_folder()
    if hasattr(kind, "resources"):
        files = ", ".join(file.removesuffix(".gz") for file, _ in kind.resources)
        step = f"Put the unpacked files {files} in {root / name / 'raw'}"
    else:
        step = f"Unpack {kind.filename} so that {root / kind.base_folder} exists"
    return f"{step}, or set SIDELONG_DATA to the folder that torchvision uses."

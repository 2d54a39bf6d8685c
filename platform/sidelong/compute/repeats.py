"""Finding repeated observations, so that each is computed once."""

from functools import cache

import numpy as np
from numpy.typing import NDArray


@cache
def _multipliers(words: int) -> NDArray[np.uint64]:
    return np.random.default_rng(0).integers(0, 2**64, words, dtype=np.uint64)


def row_hashes(rows: np.ndarray) -> NDArray[np.uint64]:
    """A 64-bit hash of each row of a [N, ...] array."""
    data = np.ascontiguousarray(rows).reshape(len(rows), -1).view(np.uint8)
    padded = np.zeros((len(data), -(-data.shape[1] // 4) * 4), np.uint8)
    padded[:, : data.shape[1]] = data
    words = padded.view(np.uint32)
    return words.astype(np.uint64) @ _multipliers(words.shape[1])


def distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct key first occurs, and for each key which of those it is."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first, inverse


def distinct_indices(indices: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values among integers below `limit`, and each one's place among them, unsorted."""
    present = np.zeros(limit, bool)
    present[indices] = True
    values = present.nonzero()[0]
    places = np.empty(limit, np.int64)
    places[values] = np.arange(len(values))
    return values, places[indices]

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


def distinct_by_row(indices: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """For integers [R, N] below `limit`: every row's distinct values end to end, each integer's place
    [R, N] among its own row's, and how many each row has.
    """
    present = np.zeros((len(indices), limit), bool)
    flat = indices + limit * np.arange(len(indices))[:, None]
    present.ravel()[flat] = True
    found, counts = np.flatnonzero(present), np.count_nonzero(present, axis=1)
    places = np.empty(present.size, np.int64)
    places[found] = np.arange(len(found))
    return found % limit, places[flat] - (counts.cumsum() - counts)[:, None], counts.tolist()

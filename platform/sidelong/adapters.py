"""Between an environment's own observations and actions, and the arrays that networks use.

An adapter is plain data, so a saved agent can play its environment without the code that made it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from sidelong.errors import SidelongError
from sidelong.shapes import Inputs, Shape

LARGEST = 1e12
"""Observations are clipped to this size, so that sums of their squares stay finite in float32."""

_WHOLE, _NUMERIC = "biu", "biuf"  # NumPy's letters for kinds of dtype.


@dataclass(frozen=True)
class Entry:
    """One array of an observation, and how it becomes a stretch of the network's input."""

    path: tuple[str | int, ...]
    """The keys and indices that lead to it."""
    shape: tuple[int, ...]
    """As the environment gives it."""
    counts: tuple[int, ...] = ()
    """For discrete values, which are one-hot encoded: how many each element can take."""
    starts: tuple[int, ...] = ()
    """For discrete values: each element's lowest."""
    axes: tuple[int, ...] = ()
    """The order of axes that puts channels last, if they are not."""
    uint8: bool = False
    """Whether it holds pixels or codes."""
    low: float = -LARGEST
    high: float = LARGEST

    def find(self, observation: Any) -> Any:
        for key in self.path:
            observation = observation[key]
        return observation

    def as_batch(self, observation: Any) -> np.ndarray | None:
        """This entry of one observation or a batch, as [B, *shape]."""
        try:
            array = np.asarray(self.find(observation))
        except (LookupError, TypeError, ValueError):
            return None
        if array.dtype.kind not in _NUMERIC:
            return None
        if array.ndim and array.shape[1:] == self.shape:
            return array
        is_one = array.squeeze().shape == tuple(side for side in self.shape if side != 1)
        return array.reshape(1, *self.shape) if is_one else None

    def encode(self, batch: np.ndarray) -> np.ndarray | None:
        """[B, *shape] -> [B, N], or None if a discrete value is not one that it can take."""
        if self.axes:
            batch = batch.transpose(0, *(axis + 1 for axis in self.axes))
        rows = batch.reshape(len(batch), math.prod(self.shape))
        if self.counts:
            return self._one_hot(rows)
        if rows.dtype == np.uint8 or not rows.size:
            return rows
        if self.uint8 and rows.dtype.kind not in _WHOLE:
            raise SidelongError(f"expected raw integers from 0 to 255, not {rows.dtype}.")
        least, most = float(rows.min()), float(rows.max())
        if not (self.low <= least and most <= self.high):  # A NaN fails both tests.
            rows = np.nan_to_num(rows.astype(np.float64).clip(self.low, self.high))
            least = max(least, self.low)
        if self.uint8 and (least < 0 or most > 255):
            raise SidelongError(f"expected raw integers from 0 to 255, not from {least:.0f} to {most:.0f}.")
        return rows

    def _one_hot(self, rows: np.ndarray) -> np.ndarray | None:
        if rows.dtype.kind not in _WHOLE:
            return None
        starts, counts, first_columns = self._discrete
        indices = rows.astype(np.int64) - starts
        if ((indices < 0) | (indices >= counts)).any():
            return None
        hot = np.zeros((len(rows), sum(self.counts)), np.float32)
        hot[np.arange(len(rows))[:, None], indices + first_columns] = 1
        return hot

    @cached_property
    def _discrete(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        counts = np.array(self.counts)
        return np.array(self.starts), counts, counts.cumsum() - counts


@dataclass(frozen=True)
class ActionBox:
    """An environment's continuous actions."""

    shape: tuple[int, ...]
    dtype: str
    low: tuple[float | None, ...]
    """None where there is no bound, as JSON has no infinity."""
    high: tuple[float | None, ...]

    @cached_property
    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and highest actions, each [N]."""
        low = [-np.inf if bound is None else bound for bound in self.low]
        high = [np.inf if bound is None else bound for bound in self.high]
        return np.array(low, np.float64), np.array(high, np.float64)

    def nearest(self, choices: np.ndarray) -> np.ndarray:
        """[B, N] -> the nearest legal actions, [B, *shape]."""
        actions = choices.clip(*self.limits)
        if np.dtype(self.dtype).kind in _WHOLE:
            actions = actions.round()
        return actions.astype(self.dtype).reshape(len(actions), *self.shape)


@dataclass(frozen=True)
class Adapter:
    """Plain data, which an agent stores for each of its tasks."""

    inputs: Inputs
    entries: tuple[Entry, ...] = ()
    """The arrays that lie end to end in the network's input. Format 1 did not record them."""
    first_action: int = 0
    """Where discrete actions start."""
    box: ActionBox | None = None
    """Set where actions are continuous."""

    @classmethod
    def of_shape(cls, shape: Shape) -> Self:
        """The most that a shape alone tells, for agents stored in format 1."""
        if shape.kind != "continuous":
            return cls(shape.inputs)
        low, high = zip(*(_limits_within(*bounds) for bounds in shape.bounds), strict=True)
        return cls(shape.inputs, box=ActionBox((shape.size,), "float32", low, high))

    @property
    def dtype(self) -> type[np.float32] | type[np.uint8]:
        """Of the network's inputs."""
        return np.float32 if self.inputs.kind == "vector" else np.uint8

    def actions(self, choices: np.ndarray) -> np.ndarray:
        """A policy's choices [B] or [B, N] as the environment's own actions."""
        return self.box.nearest(choices) if self.box else choices + self.first_action

    def observations(self, raw: Any) -> np.ndarray | None:
        """One observation or a batch as [B, *inputs.shape], or None if it is not one of these.

        A batch is a list of observations, or one observation whose arrays have a leading axis. Arrays
        in the network's layout are taken too. If an array could be either, it is the environment's own:
        three integers are three observations of a `Discrete(3)`, and three floats are one, one-hot.
        """
        if self.entries:
            batch = self._own(raw, self.entries)
        else:
            batch = self._own(raw, _likely_entries(self.inputs, raw))
        return self._laid_out(raw) if batch is None else batch

    def arrays(self, observation: Any) -> list[np.ndarray]:
        """One observation's entries, for `stack`. They are copies: an environment may reuse its arrays."""
        arrays = []
        for entry in self.entries:
            array = np.array(entry.find(observation))
            arrays.append(array if array.shape == entry.shape else array.reshape(entry.shape))
        return arrays

    def stack(self, observations: Sequence[list[np.ndarray]]) -> np.ndarray:
        """What `arrays` gave for B observations, as [B, *inputs.shape]."""
        columns = [np.array(column) for column in zip(*observations, strict=True)]
        batch = self._encode(self.entries, columns)
        if batch is None:
            raise SidelongError("an observation has a discrete value that its observation_space rules out.")
        return batch

    def _own(self, raw: Any, entries: Sequence[Entry]) -> np.ndarray | None:
        if not entries:
            return None
        if _is_list_of_structures(raw, entries):
            batches = [self._read(observation, entries) for observation in raw]
            singles = [batch for batch in batches if batch is not None and len(batch) == 1]
            if len(singles) == len(raw):
                return np.concatenate(singles)
        if entries[0].path and not isinstance(raw, Mapping | tuple):
            # Gymnasium lets a list or an array stand for one Tuple, but not for a batch of them.
            batch = self._read(raw, entries) if self._laid_out(raw) is None else None
            return batch if batch is not None and len(batch) == 1 else None
        return self._read(raw, entries)

    def _laid_out(self, raw: Any) -> np.ndarray | None:
        is_minigrid_dict = self.inputs.kind == "grid" and isinstance(raw, Mapping)
        path = ("image",) if is_minigrid_dict else ()
        return self._read(raw, [Entry(path, self.inputs.shape, uint8=self.inputs.kind != "vector")])

    def _read(self, raw: Any, entries: Sequence[Entry]) -> np.ndarray | None:
        columns = [column for entry in entries if (column := entry.as_batch(raw)) is not None]
        if len(columns) < len(entries) or len({len(column) for column in columns}) > 1:
            return None
        return self._encode(entries, columns)

    def _encode(self, entries: Sequence[Entry], columns: Sequence[np.ndarray]) -> np.ndarray | None:
        pieces = []
        for entry, column in zip(entries, columns, strict=True):
            piece = entry.encode(column)
            if piece is None:
                return None
            pieces.append(piece)
        rows = np.concatenate(pieces, axis=1, dtype=self.dtype, casting="unsafe")
        return rows.reshape(len(rows), *self.inputs.shape)


def _is_list_of_structures(raw: Any, entries: Sequence[Entry]) -> bool:
    if not (entries[0].path and isinstance(raw, list | tuple) and raw):
        return False
    is_one_tuple = isinstance(raw, tuple) and isinstance(entries[0].path[0], int)
    return not is_one_tuple and isinstance(raw[0], Mapping | tuple)


def _limits_within(centre: float, half: float) -> tuple[float | None, float | None]:
    """Limits that lie inside the bounds from which format 1 took this centre and half-range."""
    if (centre, half) == (0, 1):  # It wrote the same for an unbounded action.
        return None, None
    rounding = (abs(centre) + half) * float(np.finfo(np.float32).eps) if centre and half else 0
    return centre - half + rounding, centre + half - rounding


def _likely_entries(inputs: Inputs, raw: Any) -> list[Entry]:
    """For an agent of format 1: the entries that would turn this observation or batch into its inputs."""
    is_list = isinstance(raw, list) and raw and isinstance(raw[0], Mapping | tuple)
    found = _numeric_arrays(raw[0] if is_list else raw)
    if not inputs.parts and ("image",) in found:
        found = {("image",): found["image",]}
    if inputs.kind != "vector":
        return _likely_picture(inputs, found)
    # Each stretch of the input whose length is known, with the arrays that fill it.
    stretches = [
        (part.length, {path: array for path, array in found.items() if path[:1] == (part.key,)})
        for part in inputs.parts
    ] or [(inputs.size, found)]
    for batch_axes in (0, 1):
        groups = [_likely_stretch(length, arrays, batch_axes) for length, arrays in stretches]
        entries = [entry for group in groups for entry in group]
        # Without a Box to show the batch's size, several integers may as well be one MultiDiscrete.
        is_ambiguous = batch_axes and all(entry.counts for entry in entries)
        if all(groups) and not is_ambiguous:
            return entries
    return []


def _numeric_arrays(raw: Any, path: tuple[str | int, ...] = ()) -> dict[tuple[str | int, ...], np.ndarray]:
    """Each array of an observation by its path, in the order in which Gymnasium flattens them."""
    if isinstance(raw, Mapping | tuple):
        keys = sorted(raw) if isinstance(raw, Mapping) else range(len(raw))
        return {
            inner: array for key in keys for inner, array in _numeric_arrays(raw[key], (*path, key)).items()
        }
    try:
        array = np.asarray(raw)
    except ValueError:
        return {}
    return {path: array} if array.dtype.kind in _NUMERIC else {}


def _likely_picture(inputs: Inputs, found: Mapping[tuple[str | int, ...], np.ndarray]) -> list[Entry]:
    if len(found) != 1:
        return []
    ((path, array),) = found.items()
    shape = inputs.shape
    channels_first = (shape[-1], *shape[:-1])
    if len(shape) == 3 and array.shape[-3:] == channels_first != shape:
        return [Entry(path, channels_first, axes=(1, 2, 0), uint8=True)]
    return [Entry(path, shape, uint8=True)]


def _likely_stretch(
    length: int, found: Mapping[tuple[str | int, ...], np.ndarray], batch_axes: int
) -> list[Entry]:
    shapes = {path: array.shape[batch_axes:] for path, array in found.items()}
    if sum(math.prod(shape) for shape in shapes.values()) == length:
        return [Entry(path, shape) for path, shape in shapes.items()]
    if list(shapes.values()) == [()]:
        return [Entry(path, (), counts=(length,), starts=(0,)) for path in shapes]
    return []

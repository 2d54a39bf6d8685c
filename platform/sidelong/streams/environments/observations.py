"""From an observation space to the network's inputs, and to the entries that fill them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sidelong.adapters import Entry
from sidelong.errors import SidelongError
from sidelong.shapes import CODES, Inputs, Part
from sidelong.streams.environments.minigrids import STEEPEST, View, is_text, visible_entries

Path = tuple[str | int, ...]

SATURATING = 50.0
"""An input larger than this pins nearly all of a new tanh layer at ±1, where nothing is learned."""


@dataclass(frozen=True)
class Reading:
    """How one array of the observation is read, and what it is to a network."""

    entry: Entry
    parts: tuple[Part, ...]


def describe_observations(
    space: gym.Space, samples: Sequence[Any], view: View | None = None
) -> tuple[Inputs, tuple[Entry, ...]]:
    """One picture is a grid or an image. Anything else is a vector, in which the entries lie end to end.

    Args:
        samples: Observations that the environment really gave.
        view: For a MiniGrid environment, what its `image` holds.
    """
    if isinstance(space, spaces.Dict):
        members = visible_entries(space, samples) if view else space.spaces
        arrays = [found for key in sorted(members) for found in _arrays(members[key], (key,))]
    else:
        arrays = list(_arrays(space, ()))
    if not arrays:
        raise SidelongError(
            "its observations hold only text, which agents do not read. Add a wrapper that encodes it, "
            "such as gymnasium.wrappers:FlattenObservation."
        )
    readings = [_read(path, member, samples, view, alone=len(arrays) == 1) for path, member in arrays]
    parts = tuple(part for reading in readings for part in reading.parts)
    entries = tuple(reading.entry for reading in readings)
    codes = view.codes if view and any(part.kind == "grid" for part in parts) else CODES

    path = entries[0].path
    is_whole = not path or (len(path) == 1 and isinstance(space, spaces.Dict))
    if len(parts) == 1 and is_whole:
        if parts[0].kind == "grid":
            return Inputs("grid", parts[0].shape, codes=codes), entries
        if parts[0].kind == "image" and parts[0].divisor == 255:
            return _whole_image(entries[0])
    has_keys = isinstance(space, spaces.Dict) and len({entry.path[0] for entry in entries}) > 1
    needs_parts = has_keys or any(part.kind != "vector" for part in parts)
    size = sum(part.length for part in parts)
    return Inputs("vector", (size,), parts if needs_parts else (), codes), entries


def saturates(inputs: Inputs, batch: np.ndarray) -> bool:
    """Whether any of the network's inputs [B, *inputs.shape] is too large, once pixels are scaled."""
    divisors = [part.divisor for part in inputs.parts for _ in range(part.length)]
    return inputs.kind == "vector" and bool((np.abs(batch) / (divisors or 1) > SATURATING).any())


def _arrays(space: gym.Space, path: Path) -> Iterator[tuple[Path, Any]]:
    """The spaces of single arrays within a space, in the order in which Gymnasium flattens them."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        members = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, member in members:
            yield from _arrays(member, (*path, key))
    elif isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        yield path, space
    elif not is_text(space):
        raise SidelongError(
            f"agents cannot read observations of {space}. Add a wrapper that makes arrays of a fixed size, "
            "such as gymnasium.wrappers:FlattenObservation."
        )


def _key(path: Path) -> str:
    return "/".join(map(str, path)) or "observation"


def _read(path: Path, space: Any, samples: Sequence[Any], view: View | None, alone: bool) -> Reading:
    key = _key(path)
    entry = Entry(path, tuple(map(int, space.shape)))
    sample, size = np.asarray(entry.find(samples[0])), math.prod(entry.shape)
    is_pixels = isinstance(space, spaces.Box) and space.dtype == np.uint8 and 2 <= len(entry.shape) <= 4
    if sample.size != size or (is_pixels and sample.squeeze().shape != space.low.squeeze().shape):
        raise SidelongError(f"it declares {key} of shape {list(entry.shape)} but gives {list(sample.shape)}.")

    if view and isinstance(space, spaces.Box) and (alone or "image" in path or space == view.space):
        reading = _read_view(entry, sample.reshape(entry.shape), view)
        if reading:
            return reading
    if is_pixels:
        return Reading(replace(entry, uint8=True), (_image_part(key, entry.shape, space.high.max()),))

    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
        entry = replace(entry, counts=tuple(counts), starts=tuple(np.ravel(space.start).tolist()))
        size = sum(counts)
    elif sample.squeeze().shape != np.empty(entry.shape).squeeze().shape:
        entry = replace(entry, shape=sample.shape)
    if view and "goal_direction" in path:
        entry = replace(entry, low=-STEEPEST, high=STEEPEST)
    return Reading(entry, (Part(key, size, kind="mission" if view and "mission" in path else "vector"),))


def _read_view(entry: Entry, sample: np.ndarray, view: View) -> Reading | None:
    if view.mission_length:
        return _read_flat(entry, sample, view)
    if view.flattened:
        return _read_flattened_dict(entry, sample, view)
    return _read_grid(entry, sample, view)


def _read_flat(entry: Entry, sample: np.ndarray, view: View) -> Reading | None:
    """What FlatObsWrapper gives, or a stack of that: the view and then the mission."""
    shape, size = view.space.shape, math.prod(view.space.shape)
    if sample.shape[-1:] != (size + view.mission_length,):
        return None
    frames = sample.reshape(-1, sample.shape[-1])
    if view.holds_codes(frames[:, :size].reshape(-1, *shape)):
        picture = Part("image", size, kind="grid", shape=shape)
    elif sample.dtype == np.uint8:
        picture = Part("image", size, 255.0, "image", shape)
    else:
        picture = Part("image", size)
    mission = Part("mission", view.mission_length, kind="mission")
    parts: tuple[Part, ...] = (picture, mission)
    if len(frames) > 1:
        parts = tuple(
            part._replace(key=f"{frame}/{part.key}") for frame in range(len(frames)) for part in parts
        )
    return Reading(replace(entry, low=0) if view.symbolic else entry, parts)


def _read_flattened_dict(entry: Entry, sample: np.ndarray, view: View) -> Reading | None:
    """What FlattenObservation gives, whose parts must be known to keep the mission from identifiers."""
    assert view.flattened
    if sample.shape != (spaces.flatdim(view.flattened),):
        return None
    whole = spaces.unflatten(view.flattened, sample)
    # A symbolic view's −1 is no code, and stays in the flat array, so that view is read as numbers.
    within = replace(view, flattened=None, codes=() if view.symbolic else view.codes)
    readings = [_read(*found, [whole], within, alone=False) for found in _arrays(view.flattened, ())]
    return Reading(entry, tuple(part for reading in readings for part in reading.parts))


def _read_grid(entry: Entry, sample: np.ndarray, view: View) -> Reading | None:
    """A grid of codes, or a stack of them. None for any other array."""
    if sample.ndim < 3:
        return None
    if not view.holds_codes(sample):  # A user's wrapper may have put the channels first.
        *stack, channels, rows, columns = range(sample.ndim)
        entry = replace(entry, axes=(*stack, rows, columns, channels))
        sample = sample.transpose(entry.axes)
    if not view.holds_codes(sample):
        return None
    entry = replace(entry, uint8=True, low=0 if view.symbolic else entry.low)
    one_below_another = (math.prod(sample.shape[:-2]), *sample.shape[-2:])
    return Reading(entry, (Part(_key(entry.path), sample.size, kind="grid", shape=one_below_another),))


def _channels_come_first(shape: tuple[int, ...]) -> bool:
    """Whether the last three axes are [C, H, W], where C may count stacked frames."""
    return len(shape) >= 3 and shape[-3] < min(shape[-2:])


def _image_part(key: str, shape: tuple[int, ...], brightest: int) -> Part:
    """A uint8 map of small numbers is scaled by its own range, as 255 would leave it almost black."""
    channels_first = _channels_come_first(shape)
    if len(shape) == 4:  # Stacked frames, in the order in which they are flattened.
        shape = (shape[0] * shape[1], *shape[2:])
    return Part(key, math.prod(shape), float(max(brightest, 1)), "image", shape, channels_first)


def _whole_image(entry: Entry) -> tuple[Inputs, tuple[Entry, ...]]:
    """An image [H, W] or [H, W, C]. Stacked frames become further channels."""
    if len(entry.shape) == 2:
        return Inputs("image", entry.shape), (entry,)
    axes = list(range(len(entry.shape)))
    sides = axes[-2:] if _channels_come_first(entry.shape) else axes[-3:-1]
    order = sides + [axis for axis in axes if axis not in sides]
    height, width, *channels = (entry.shape[axis] for axis in order)
    entry = replace(entry, axes=tuple(order) if order != axes else ())
    return Inputs("image", (height, width, math.prod(channels))), (entry,)

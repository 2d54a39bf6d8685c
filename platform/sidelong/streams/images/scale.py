"""Which values are black and white, decided for a data set as a whole."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

OVERSHOOT = 0.25
"""How far beyond its range resampling or noise may carry a value, as a share of the range."""
MOST_RAISED, MOST_LOWERED = 0.025, 0.005
"""How far clipping may move the mean pixel, as a share of the range. Noise on black is the commoner."""
LEAST_FILLED = 1 / 8
"""The share of its range that a typical image must reach, unless rounding to bytes loses nothing."""
OUTLIERS = 0.01
"""The share of images, and of one image's pixels, that has no say. It is never less than one."""
_SAMPLED = 32
_CHUNK = 1 << 22


class PixelRange(NamedTuple):
    black: float
    white: float

    def __str__(self) -> str:
        return f"[{self.black:.10g}, {self.white:.10g}]"

    def shares(self, values: np.ndarray) -> np.ndarray:
        """Values on a scale where black is 0 and white is 1."""
        return (values - self.black) / (self.white - self.black)

    def to_bytes(self, values: np.ndarray) -> np.ndarray:
        if self == BYTES and values.dtype == np.uint8:
            return np.ascontiguousarray(values)
        result = np.empty(values.shape, np.uint8)
        for rows in chunks(values):
            floats = values[rows].astype(np.result_type(values.dtype, np.float32))
            levels = (floats - self.black) * (255 / (self.white - self.black))
            result[rows] = levels.clip(0, 255).round()
        return result


BYTES = PixelRange(0, 255)
USUAL = (
    PixelRange(0, 1),
    PixelRange(-0.5, 0.5),
    PixelRange(-1, 1),
    BYTES,
    PixelRange(-128, 127),
    *(PixelRange(0, 2**bits - 1) for bits in (10, 12, 14, 16, 31, 32)),
)
"""From the narrowest to the widest."""


def chunks(values: np.ndarray) -> list[slice]:
    """Slices of the first axis, so that a large array is never copied whole."""
    step = max(1, _CHUNK * len(values) // max(1, values.size))
    return [slice(start, start + step) for start in range(0, len(values), step)]


def storage(dtype: np.dtype) -> str:
    """Images that are stored alike share a scale."""
    if dtype in (np.uint8, np.bool_):
        return "bytes"
    return "floats" if dtype.kind == "f" else "integers"


@dataclass(frozen=True)
class _Spread:
    """The values of each of N images. `dark` and `bright` leave out the image's few most extreme pixels."""

    darkest: np.ndarray
    dark: np.ndarray
    bright: np.ndarray
    brightest: np.ndarray
    sample: np.ndarray
    """Evenly spaced quantiles, [N, Q]."""

    @classmethod
    def of(cls, batches: Iterable[np.ndarray]) -> "_Spread":
        rows = []
        for batch in batches:
            ordered = np.sort(batch.reshape(len(batch), -1), axis=1)
            last = ordered.shape[1] - 1
            specks = min(max(1, int(OUTLIERS * last)), last // 2)
            sampled = np.linspace(specks, last - specks, _SAMPLED).astype(int)
            rows.append(ordered[:, [0, *sampled, last]].astype(np.float64))
        table = np.concatenate(rows)
        return cls(table[:, 0], table[:, 1], table[:, -2], table[:, -1], table[:, 1:-1])

    @property
    def outliers(self) -> int:
        """How many images may disagree with the rest."""
        count = len(self.sample)
        return min(max(1, int(OUTLIERS * count)), (count - 1) // 2)


def _beyond(candidate: PixelRange, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    # A sensor cannot exceed its bit depth, so a higher value means a deeper sensor.
    overshoot = OVERSHOOT if candidate.white <= 1 or candidate == BYTES else 0
    return (candidate.shares(low) < -OVERSHOOT) | (candidate.shares(high) > 1 + overshoot)


def _holds(candidate: PixelRange, spread: _Spread) -> bool:
    """Whether all but a few images lie in the range, or just outside it."""
    outside = _beyond(candidate, spread.darkest, spread.brightest)
    if outside.sum() > spread.outliers:
        return False
    shares = candidate.shares(spread.sample[~outside])
    raised, lowered = (-shares).clip(min=0).mean(), (shares - 1).clip(min=0).mean()
    # Values below black are judged by the images' own contrast: -3 to 5 is no dim form of 0 to 255.
    contrast = candidate.shares(spread.brightest[~outside].max()).clip(0, 1)
    undershoot = -candidate.shares(spread.darkest[~outside].min())
    return undershoot <= OVERSHOOT * contrast and raised <= MOST_RAISED * contrast and lowered <= MOST_LOWERED


def _doubt(candidate: PixelRange, spread: _Spread, name: Callable[[int], str]) -> str | None:
    """Why a range that holds the images may still be the wrong one."""
    clipped = _beyond(candidate, spread.dark, spread.bright)
    if clipped.any():
        return f"{name(int(clipped.argmax()))} lies far outside the others' {candidate}"
    levels = 255 * candidate.shares(spread.sample)
    blackened = (spread.bright > spread.dark) & (levels[:, -1] <= 1 + OVERSHOOT)
    if spread.outliers < blackened.sum() < len(blackened) - spread.outliers:
        return f"{name(int(blackened.argmax()))} and others would be black on the rest's scale of {candidate}"
    rounded = (np.abs(levels - levels.round()) > 0.01).any(1)
    faint = rounded.sum() > spread.outliers and np.median(levels[:, -1]) < 255 * LEAST_FILLED
    if faint:
        return f"most images fill little of {candidate}"
    off_centre = candidate.black < 0 and not (
        spread.darkest.min() <= candidate.black / 2 and spread.brightest.max() >= candidate.white / 2
    )
    return "that is no usual range" if off_centre else None


def usual_range(batches: Iterable[np.ndarray], name: Callable[[int], str]) -> PixelRange:
    """The narrowest usual range that holds the images. Raises ValueError if it is in doubt.

    Args:
        batches: Arrays [n, ...] of images.
        name: What to call the image with a given index.
    """
    spread = _Spread.of(batches)
    candidate = next((each for each in USUAL if _holds(each, spread)), None)
    doubt = _doubt(candidate, spread, name) if candidate else "that is no usual range"
    if candidate and not doubt:
        return candidate
    low, high = spread.darkest.min(), spread.brightest.max()
    raise ValueError(
        f"pixels run from {low:g} to {high:g}, and {doubt}. Save all images on one scale, and give its "
        f"black and white, as in `pixel_range: {PixelRange(round(low, 6), round(high, 6))}`"
    )


def _range_of_bytes(batches: Iterator[np.ndarray], name: Callable[[int], str]) -> PixelRange:
    """Bytes run to 255 unless they are bilevel. The first few tell, which spares decoding photos twice."""
    first = list(itertools.islice(batches, 5))
    brightest = np.concatenate([batch.reshape(len(batch), -1).max(1) for batch in first])
    return BYTES if np.median(brightest) > 1 else usual_range(itertools.chain(first, batches), name)


def ranges(
    stored: Mapping[str, tuple[Iterable[np.ndarray], Callable[[int], str]]],
    given: tuple[float, float] | None,
) -> dict[str, PixelRange]:
    """The range of each kind of `storage`, from the arguments of `usual_range` for each.

    A given range is not applied to bytes that are stored beside deeper images.
    """
    found = {}
    for kind, (batches, name) in stored.items():
        if given and (kind != "bytes" or len(stored) == 1):
            found[kind] = PixelRange(*given)
        elif kind == "bytes":
            found[kind] = _range_of_bytes(iter(batches), name)
        else:
            found[kind] = usual_range(batches, name)
    return found


def remarks(used: Iterable[PixelRange]) -> list[str]:
    return [f"pixels scaled from {each}" for each in dict.fromkeys(used) if each != BYTES]

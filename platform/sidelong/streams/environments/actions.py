"""From an action space to a policy's outputs, and to the adapter that makes its choices legal."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sidelong.adapters import ActionBox, Adapter, Entry
from sidelong.errors import SidelongError
from sidelong.shapes import Inputs, Shape

UNBOUNDED = 1e9
"""A bound this large, such as the largest float32 or int32, stands for no bound at all."""


def describe_actions(space: gym.Space, inputs: Inputs, entries: tuple[Entry, ...]) -> tuple[Shape, Adapter]:
    if isinstance(space, spaces.Discrete):
        return Shape(inputs, "discrete", int(space.n)), Adapter(inputs, entries, int(space.start))
    if not isinstance(space, spaces.Box):
        raise SidelongError(f"actions must be Discrete or Box, not {space}.")
    low, high = space.low.ravel(), space.high.ravel()
    if low.dtype not in (np.float32, np.float64):  # Sums of small types overflow.
        low, high = low.astype(np.float64), high.astype(np.float64)
    bounds = tuple(map(_centre_and_half_range, low, high))
    box = ActionBox(tuple(map(int, space.shape)), np.dtype(space.dtype).name, _finite(low), _finite(high))
    return Shape(inputs, "continuous", len(bounds), bounds), Adapter(inputs, entries, box=box)


def _centre_and_half_range(low: np.floating, high: np.floating) -> tuple[float, float]:
    """Where a new policy's actions lie, and how widely they spread. The spread's logarithm must be finite."""
    if low == high:
        return float(low), 1.0
    if low > -UNBOUNDED and high < UNBOUNDED:
        return float(low + high) / 2, float(high - low) / 2
    if low > 0:
        return float(low) + 1, 1.0
    if high < 0:
        return float(high) - 1, 1.0
    return 0.0, 1.0


def _finite(bounds: np.ndarray) -> tuple[float | None, ...]:
    return tuple(float(bound) if np.isfinite(bound) else None for bound in bounds)

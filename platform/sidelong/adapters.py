"""Between an environment's own observations and actions, and the arrays that networks use."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sidelong.shapes import Inputs, Shape


@dataclass(frozen=True)
class Adapter:
    """Plain data, which an agent stores for each of its tasks."""

    inputs: Inputs

    @classmethod
    def of_shape(cls, shape: Shape) -> Self:
        """The most that a shape alone tells, for agents stored in format 1."""
        return cls(shape.inputs)

    def observations(self, raw: Any) -> np.ndarray | None:
        """One observation or a batch as [B, *inputs.shape], or None if it is not one of these."""
        array = np.asarray(raw["image"] if isinstance(raw, dict) and self.inputs.kind == "grid" else raw)
        batch = array[None] if array.shape == self.inputs.shape else array
        return batch if batch.shape[1:] == self.inputs.shape else None

    def actions(self, choices: np.ndarray) -> np.ndarray:
        """A policy's choices [B] or [B, N] as the environment's own actions."""
        return choices

"""What an agent takes in and gives out, as plain data."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

CODES = (11, 6, 3)
"""How many objects, colours and states a MiniGrid cell can have."""


class Part(NamedTuple):
    """One entry of a structured observation, whose entries lie end to end in one float32 vector."""

    key: str
    length: int
    divisor: float = 1.0
    """What a network divides it by: 255 for pixels."""
    kind: Literal["vector", "grid", "image", "mission"] = "vector"
    """`mission` is an encoding of the task's text. It gives the task away, so no identifier sees it."""
    shape: tuple[int, ...] = ()
    """Of a grid or an image, before it was flattened. Channels come last."""


@dataclass(frozen=True)
class Inputs:
    """One observation or image: `grid` is MiniGrid's codes, and `image` is uint8, [H, W] or [H, W, C]."""

    kind: Literal["grid", "image", "vector"]
    shape: tuple[int, ...]
    parts: tuple[Part, ...] = ()
    """For a vector that holds a structured observation: its entries, in order."""
    codes: tuple[int, ...] = CODES
    """For a grid, or a part that is one: how many codes each channel has."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        keys = f" of {', '.join(part.key for part in self.parts)}" if self.parts else ""
        return f"{self.kind} {list(self.shape)}{keys}"


@dataclass(frozen=True)
class Shape:
    """A network's inputs and outputs. A policy's first output is its value."""

    inputs: Inputs
    kind: Literal["classes", "discrete", "continuous"]
    size: int
    """Classes, discrete actions, or dimensions of a continuous action."""
    bounds: tuple[tuple[float, float], ...] = ()
    """Each continuous dimension's centre and half-range."""
    normalised: bool = False
    """Whether networks standardise their inputs by running statistics, which they keep."""
    policy: Literal["stochastic", "q-values", "squashed"] = "stochastic"
    """What the outputs stand for: a distribution, DQN's action values, or SAC's Gaussian under a tanh."""

    @property
    def acts(self) -> bool:
        return self.kind != "classes"

    @property
    def outputs(self) -> int:
        return self.acts + self.size * (2 if self.kind == "continuous" else 1)

    def mismatch(self, other: "Shape") -> str | None:
        """Why one base cannot serve both shapes, if it cannot."""
        if self.inputs != other.inputs:
            return f"inputs are {self.inputs} against {other.inputs}"
        if self.kind != other.kind:
            return f"outputs are {self.kind} against {other.kind}"
        if self.bounds != other.bounds:
            return f"actions have centres and half-ranges {self.bounds} against {other.bounds}"
        return None

    def widened(self, size: int) -> "Shape":
        return replace(self, size=max(self.size, size))

"""What an agent takes in and gives out, as plain data."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

CODES = (11, 6, 3)
"""How many objects, colours and states a MiniGrid cell can have."""
FULL_VIEW_CODES = (11, 6, 4)
"""In a view of the whole map, the state of the agent's cell is one of its four headings."""


class Part(NamedTuple):
    """One entry of a structured observation, whose entries lie end to end in one float32 vector."""

    key: str
    """Nested keys are joined by "/"."""
    length: int
    divisor: float = 1.0
    """What a network divides it by: 255 for pixels."""
    kind: Literal["vector", "grid", "image", "mission"] = "vector"
    """`mission` is an encoding of the task's text. It gives the task away, so no identifier sees it."""
    shape: tuple[int, ...] = ()
    """Of a grid or an image, before it was flattened."""
    channels_first: bool = False
    """Whether an image's shape is [C, H, W]. Otherwise any channels come last."""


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

    def same_layout(self, other: "Inputs") -> bool:
        """Whether both put the same numbers in the same places.

        One may say less than the other about what those are. Format 1 knew no kinds of part, no parts
        but a Dict's outermost entries, and no codes but the usual ones.
        """
        both_usual = {self.codes, other.codes} <= {CODES, FULL_VIEW_CODES}
        same_codes = self.codes == other.codes or both_usual
        if (self.kind, self.shape) != (other.kind, other.shape):
            return False
        if self.kind != "vector":
            return same_codes
        if self._has_special_parts and other._has_special_parts:
            return self.parts == other.parts and same_codes
        if self.parts and other.parts:
            return self._outermost_entries() == other._outermost_entries()
        return True

    @property
    def _has_special_parts(self) -> bool:
        return any(part.kind != "vector" for part in self.parts)

    def _outermost_entries(self) -> list[tuple[str, int]]:
        groups = itertools.groupby(self.parts, lambda part: part.key.partition("/")[0])
        return [(key, sum(part.length for part in parts)) for key, parts in groups]

    def __str__(self) -> str:
        keys = f" of {', '.join(part.key for part in self.parts)}" if self.parts else ""
        return f"{self.kind} {list(self.shape)}{keys}"

    def contrast(self, other: "Inputs") -> str:
        """Both in words, with enough detail to show how they differ."""
        if str(self) != str(other):
            return f"inputs are {self} against {other}"
        if self.codes != other.codes:
            return f"the grid's channels have {list(self.codes)} codes against {list(other.codes)}"
        ours, theirs = next(pair for pair in zip(self.parts, other.parts, strict=True) if pair[0] != pair[1])
        return f"an entry of the inputs is {ours} against {theirs}"


@dataclass(frozen=True)
class Shape:
    """A network's inputs and outputs. A policy's first output is its value."""

    inputs: Inputs
    kind: Literal["classes", "discrete", "continuous"]
    size: int
    """Classes, discrete actions, or dimensions of a continuous action."""
    bounds: tuple[tuple[float, float], ...] = ()
    """Each continuous dimension's centre and half-range, which is 1 where it has no usable range."""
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
        if not self.inputs.same_layout(other.inputs):
            return self.inputs.contrast(other.inputs)
        if self.kind != other.kind:
            return f"outputs are {self.kind} against {other.kind}"
        if self.bounds != other.bounds:
            return f"actions have centres and half-ranges {self.bounds} against {other.bounds}"
        return None

    def widened(self, size: int) -> "Shape":
        return replace(self, size=max(self.size, size))

"""Raw inputs: blank ones, their parts, and their values as floats."""

import torch
from torch import Tensor

from sidelong.models.model import Fixed
from sidelong.shapes import Inputs, Part


def blank(inputs: Inputs, rows: int = 2) -> Tensor:
    """A batch of all-zero raw inputs."""
    return torch.zeros(rows, *inputs.shape, dtype=torch.float32 if inputs.kind == "vector" else torch.uint8)


class Floats(Fixed):
    """Raw inputs as float32: images as [B, C, H, W] from 0 to 1, and all else in its own shape."""

    divisors: Tensor

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self.inputs = inputs
        divisors = [part.divisor for part in inputs.parts for _ in range(part.length)]
        whole = 255.0 if inputs.kind == "image" else 1.0
        self.register_buffer("divisors", torch.tensor(divisors or whole), persistent=False)

    def forward(self, raw: Tensor) -> Tensor:
        values = raw.float() / self.divisors
        if self.inputs.kind != "image":
            return values
        return values[:, None] if values.ndim == 3 else values.permute(0, 3, 1, 2)


class Selection(Fixed):
    """Some parts of a structured observation [B, D], as raw inputs of their own.

    Attributes:
        inputs: What it gives: a grid or an image if that alone is selected, and otherwise a vector.
    """

    columns: Tensor

    def __init__(self, whole: Inputs, parts: list[Part]) -> None:
        super().__init__()
        selected = [any(part is own for own in parts) for part in whole.parts for _ in range(part.length)]
        self.register_buffer("columns", torch.tensor(selected).nonzero()[:, 0], persistent=False)
        first = parts[0]
        self.to_full_range = 255 / first.divisor
        self.channels_first = len(parts) == 1 and first.channels_first
        if len(parts) == 1 and (first.kind == "grid" or first.kind == "image"):
            shape = (*first.shape[1:], first.shape[0]) if first.channels_first else first.shape
            self.inputs = Inputs(first.kind, shape, codes=whole.codes)
        else:
            self.inputs = Inputs("vector", (len(self.columns),), tuple(parts), whole.codes)

    def forward(self, raw: Tensor) -> Tensor:
        values = raw.index_select(1, self.columns)
        if self.inputs.kind == "vector":
            return values
        if self.channels_first:
            values = values.unflatten(1, (self.inputs.shape[-1], -1)).transpose(1, 2).flatten(1)
        if self.inputs.kind == "image":
            values = (values * self.to_full_range).round()
        return values.unflatten(1, self.inputs.shape).to(torch.uint8)

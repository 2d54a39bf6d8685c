"""Encoders for MiniGrid's [B, H, W, 3] grids of category codes."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from sidelong.models.model import Fixed, Model
from sidelong.models.tracing import tracing
from sidelong.shapes import Inputs


class HotColumns(Fixed):
    """Which columns of a grid's one-hot encoding are 1: [B, H, W, 3] -> [B, 3HW]."""

    offsets: Tensor

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self.codes = inputs.codes
        self.cells = inputs.size // len(self.codes)
        self.columns = self.cells * sum(self.codes)
        channel_starts = torch.tensor([0, *self.codes[:-1]]).cumsum(0)
        offsets = torch.arange(self.cells)[:, None] * sum(self.codes) + channel_starts
        self.register_buffer("offsets", offsets.flatten(), persistent=False)

    def forward(self, grids: Tensor) -> Tensor:
        return grids.flatten(1).long() + self.offsets


def one_hot(hot: Tensor, columns: int) -> Tensor:
    return torch.zeros(hot.shape[0], columns, device=hot.device).scatter_(1, hot, 1.0)


class _SumRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hot: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(hot)
        ctx.shape = weight.shape
        return functional.embedding_bag(hot, weight, mode="sum")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        (hot,) = ctx.saved_tensors
        if not tracing():  # Eager scatters are slow, and embedding_bag's own backward sorts.
            return None, one_hot(hot, ctx.shape[0]).T @ gradient
        spread = gradient[:, None].expand(-1, hot.shape[1], -1)
        return None, gradient.new_zeros(ctx.shape).index_put((hot,), spread, accumulate=True)


def hot_product(hot: Tensor, weight: Tensor) -> Tensor:
    """one_hot(hot) @ weight, without the multiplications by zero."""
    if not torch.compiler.is_exporting():
        return _SumRows.apply(hot, weight)
    # ONNX has no embedding bag, and multiplies faster than it sums. Parts keep the gathered rows small.
    parts = hot.chunk(-(-weight.shape[1] // 256), 1)
    sums = [weight.new_ones(1, part.shape[1]) @ functional.embedding(part, weight) for part in parts]
    return sum(sums[1:], sums[0])[:, 0]


class OneHotLayer(Model):
    """A dense tanh layer on the one-hot encoding of every cell."""

    def __init__(self, inputs: Inputs, width: int) -> None:
        super().__init__()
        self.hot = HotColumns(inputs)
        self.weight = nn.Parameter(torch.empty(self.hot.columns, width))
        self.bias = nn.Parameter(torch.zeros(width))
        nn.init.orthogonal_(self.weight, 2**0.5)

    def forward(self, grids: Tensor) -> Tensor:
        return self.preactivation(grids).tanh()

    def preactivation(self, grids: Tensor) -> Tensor:
        return hot_product(self.hot(grids), self.weight) + self.bias


class _MaxOverWindow(torch.autograd.Function):
    """`amax(1)`, with a backward pass free of the boolean masks that Inductor handles slowly."""

    @staticmethod
    def forward(ctx: Any, windows: Tensor) -> Tensor:
        largest = windows.amax(1)
        ctx.save_for_backward(windows, largest)
        return largest

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        windows, largest = ctx.saved_tensors
        hits = 1 + (windows - largest[:, None]).sign()
        return hits * (gradient / hits.sum(1))[:, None]


def _patches(side: int) -> Tensor:
    """The positions in each 2x2 patch of a square: [side − 1, side − 1, 4]."""
    return torch.arange(side * side).view(side, side).unfold(0, 2, 1).unfold(1, 2, 1).flatten(2)


class _FirstPatches(Fixed):
    """A 7x7 view's 36 patches of 2x2 cells, as floats [B, 36 x 12]."""

    columns: Tensor

    def __init__(self) -> None:
        super().__init__()
        # Patches are ordered by their place in the pooling window, so pooling is over a leading axis.
        cells = _patches(7).view(3, 2, 3, 2, 4).permute(1, 3, 0, 2, 4).flatten()
        self.register_buffer("columns", (cells[:, None] * 3 + torch.arange(3)).flatten(), persistent=False)

    def forward(self, grids: Tensor) -> Tensor:
        # Compiled, `gather` on the bytes is three times quicker than `index_select` on floats.
        return grids.flatten(1).gather(1, self.columns.expand(grids.shape[0], -1)).float()


class GridConv(Model):
    """Three 2x2 convolutions with ReLU, the first max-pooled, each as one product over patches."""

    second_patches: Tensor

    def __init__(self, inputs: Inputs, width: int) -> None:
        super().__init__()
        if inputs.shape != (7, 7, 3):
            raise ValueError(f"conv needs MiniGrid's usual grid [7, 7, 3], not {inputs}; use mlp")
        self.first_patches = _FirstPatches()
        self.register_buffer("second_patches", _patches(3).flatten(), persistent=False)
        self.first = nn.Linear(4 * 3, width)
        self.second = nn.Linear(4 * width, 2 * width)
        self.third = nn.Linear(8 * width, 4 * width)

    def forward(self, grids: Tensor) -> Tensor:
        width = self.first.out_features
        x = (self.first_patches(grids).view(-1, 12) @ self.first.weight.T).view(-1, 4, 9, width)
        x = (_MaxOverWindow.apply(x) + self.first.bias).relu()
        x = self.second(x.index_select(1, self.second_patches).view(-1, 4 * width)).relu()
        return self.third(x.view(-1, 8 * width)).relu()

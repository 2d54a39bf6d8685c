"""Fixed features of an image: how much edge it has in each direction at each place."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

DIRECTIONS = 16
PLACES = 7
SELECTIVITY = 0.85
"""A direction counts only by how far it exceeds this share of the strongest one."""


def _pooling(side: int) -> Tensor:
    """Gaussian windows [places, side], evenly spaced."""
    places = min(PLACES, max(1, side // 2))
    stride = side / places
    centres = torch.arange(places) * stride + (stride - 1) / 2
    return (-((torch.arange(side) - centres[:, None]) / (0.45 * stride)).square() / 2).softmax(1)


class Edges(nn.Module):
    """Images [B, C, H, W] -> unit vectors [B, D]. Colour images add their pooled colours."""

    filters: Tensor
    rows: Tensor
    columns: Tensor

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        sobel = torch.tensor([[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]]) / 4
        angles = (torch.arange(DIRECTIONS) * 2 * math.pi / DIRECTIONS).view(-1, 1, 1, 1)
        self.register_buffer("filters", angles.cos() * sobel + angles.sin() * sobel.T, persistent=False)
        self.register_buffer("rows", _pooling(height), persistent=False)
        self.register_buffer("columns", _pooling(width).T.contiguous(), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        edges = functional.conv2d(images.mean(1, keepdim=True), self.filters, padding=1)
        edges = (edges - SELECTIVITY * edges.amax(1, keepdim=True)).relu()
        if images.shape[1] > 1:
            edges = torch.cat([edges, images / 10], 1)
        return functional.normalize((self.rows @ (edges @ self.columns)).sqrt().flatten(1))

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


def _sobel(grey: Tensor) -> Tensor:
    """[B, H, W] -> the slopes across and down, [B, 2, H, W]. A one-channel `conv2d` is much slower."""
    grey = functional.pad(grey, (1, 1, 1, 1))
    across, down = grey[:, :, 2:] - grey[:, :, :-2], grey[:, 2:] - grey[:, :-2]
    across = (across[:, :-2] + across[:, 2:]).add_(across[:, 1:-1], alpha=2)
    down = (down[:, :, :-2] + down[:, :, 2:]).add_(down[:, :, 1:-1], alpha=2)
    return torch.stack([across, down], 1) / 4


class Edges(nn.Module):
    """Images [B, C, H, W] -> unit vectors [B, D]. Colour images add their pooled colours."""

    directions: Tensor
    rows: Tensor
    columns: Tensor

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        angles = torch.arange(DIRECTIONS) * 2 * math.pi / DIRECTIONS
        self.register_buffer("directions", torch.stack([angles.cos(), angles.sin()], 1), persistent=False)
        self.register_buffer("rows", _pooling(height), persistent=False)
        self.register_buffer("columns", _pooling(width).T.contiguous(), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        edges = (self.directions @ _sobel(images.mean(1)).flatten(2)).unflatten(2, images.shape[2:])
        edges = edges.sub_(edges.amax(1, keepdim=True), alpha=SELECTIVITY).relu_()
        if images.shape[1] > 1:
            edges = torch.cat([edges, images / 10], 1)
        return functional.normalize((self.rows @ edges @ self.columns).sqrt().flatten(1))

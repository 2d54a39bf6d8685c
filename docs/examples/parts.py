"""A network, an identifier and a data set of one's own."""

import numpy as np
import torch
from torch import nn

from sidelong import Identifier


def small(shape, width=32):
    """An encoder: float inputs in, features out. Sidelong adds the head."""
    return nn.Sequential(nn.Flatten(), nn.Linear(shape.inputs.size, width), nn.GELU())


class NearestMean(Identifier):
    def __init__(self, inputs):
        super().__init__(inputs)
        self.register_buffer("mean", torch.zeros(inputs.size))

    def fit(self, features, labels, earlier):
        self.mean = features.mean(0)

    def forward(self, features):
        return -(features - self.mean).square().sum(1)


def stripes():
    """A data set: the same arrays as an .npz file holds."""
    labels = np.arange(400) % 4
    images = np.random.default_rng(0).integers(50, size=(400, 4, 4)) + 200 * np.eye(4)[labels][:, :, None]
    return {"x": images, "y": labels}

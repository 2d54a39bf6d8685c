"""The identifier paper's under-complete autoencoder (section 2.2)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sidelong.accelerate.optimiser import Optimiser
from sidelong.agent.identifiers.base import Identifier
from sidelong.models.grid import HotColumns, one_hot
from sidelong.shapes import Inputs


class Autoencoder(Identifier):
    """Two layers with a sigmoid code. Its evidence is minus the reconstruction error."""

    def __init__(self, inputs: Inputs, hidden: int = 100, updates: int = 600) -> None:
        super().__init__(inputs)
        self.hot = HotColumns(inputs) if inputs.kind == "grid" else None
        size = self.hot.columns if self.hot else inputs.size
        hidden, self.updates = max(1, min(hidden, size // 2)), updates
        self.layers = nn.Sequential(nn.Linear(size, hidden), nn.Sigmoid(), nn.Linear(hidden, size))

    def describe(self, raw: Tensor) -> Tensor:
        return one_hot(self.hot(raw), self.hot.columns) if self.hot else super().describe(raw)

    def fit(self, features: Tensor, labels: Tensor | None, earlier: Sequence[Identifier]) -> None:
        optimiser = Optimiser(self, lambda batch: -self(*batch).mean())
        for step in range(self.updates):
            rows = torch.randint(len(features), (128,))
            optimiser.step(1e-2 * (1 - step / self.updates), [features[rows]])

    def forward(self, features: Tensor) -> Tensor:
        return -(self.layers(features) - features).square().sum(1)

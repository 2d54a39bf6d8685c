"""A density model of MiniGrid views."""

from collections.abc import Callable, Sequence
from typing import Self

import torch
from torch import Tensor

from sidelong.agent.identifiers.base import Identifier
from sidelong.agent.identifiers.clusters import cluster
from sidelong.models.grid import HotColumns, hot_product, one_hot
from sidelong.shapes import Inputs


class Mixture(Identifier):
    """A mixture of grids whose cells are independent categorical draws, fitted by EM."""

    log_cells: Tensor
    log_shares: Tensor

    def __init__(self, inputs: Inputs, components: int = 64, smoothing: float = 0.01) -> None:
        super().__init__(inputs)
        if inputs.kind != "grid":
            raise ValueError(f"the mixture identifier needs MiniGrid views, not {inputs}")
        self.hot, self.smoothing = HotColumns(inputs), smoothing
        self.register_buffer("log_cells", torch.zeros(self.hot.columns, components))
        self.register_buffer("log_shares", torch.zeros(components))

    def describe(self, raw: Tensor) -> Tensor:
        return self.hot(raw)

    def fit(self, features: Tensor, labels: Tensor | None, earlier: Sequence[Identifier]) -> None:
        hot, counts = features.unique(dim=0, return_counts=True)
        dense, components = one_hot(hot, self.hot.columns), len(self.log_shares)
        membership = one_hot(cluster(dense, components)[:, None], components)
        codes = self.hot.codes
        choices = torch.tensor([n for n in codes for _ in range(n)] * self.hot.cells, device=hot.device)
        for _ in range(10):
            weights = membership * counts[:, None]
            totals = weights.sum(0)
            expected = dense.T @ weights + self.smoothing
            self.log_cells = (expected / (totals + self.smoothing * choices[:, None])).log()
            self.log_shares = ((totals + self.smoothing) / (totals + self.smoothing).sum()).log()
            membership = _log_joint(hot, self.log_cells, self.log_shares).softmax(1)

    def forward(self, features: Tensor) -> Tensor:
        return _log_joint(features, self.log_cells, self.log_shares).logsumexp(1)

    @classmethod
    def together(cls, identifiers: Sequence[Self]) -> Callable[[Tensor], Tensor]:
        if cls.forward is not Mixture.forward:
            return super().together(identifiers)
        cells = torch.cat([each.log_cells for each in identifiers], 1)
        shares = torch.cat([each.log_shares for each in identifiers])
        return lambda hot: _log_joint(hot, cells, shares).unflatten(1, (len(identifiers), -1)).logsumexp(2)


def _log_joint(hot: Tensor, log_cells: Tensor, log_shares: Tensor) -> Tensor:
    """log p(view, component), [B, K]."""
    return hot_product(hot, log_cells) + log_shares

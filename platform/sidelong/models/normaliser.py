"""Standardising inputs by running statistics, which belong to the network and are saved with it."""

import torch
from torch import Tensor, nn

CLIP = 10.0
"""In standard deviations, as in Stable-Baselines3's VecNormalize."""


class Normaliser(nn.Module):
    """Its statistics change only in `update_statistics`, so a rollout and its update share them."""

    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, shape: torch.Size) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))
        self.register_buffer("count", torch.tensor(0))
        self.updating = False

    def forward(self, values: Tensor) -> Tensor:
        if self.updating:
            self._pool(values)
        return ((values - self.mean) / (self.variance + 1e-8).sqrt()).clamp(-CLIP, CLIP)

    def _pool(self, values: Tensor) -> None:
        """The mean and variance of all values so far (Chan, Golub and LeVeque 1979)."""
        self.count += len(values)
        new_share = len(values) / self.count
        shift = values.mean(0) - self.mean
        self.variance.lerp_(values.var(0, correction=0), new_share)
        self.variance += new_share * (1 - new_share) * shift.square()
        self.mean += new_share * shift


@torch.no_grad()
def update_statistics(model: nn.Module, observations: Tensor) -> None:
    """Show observations to the model's normalisers, but not to frozen ones. Leaves it in eval mode."""
    learning = [part for part in model.train().modules() if isinstance(part, Normaliser) and part.training]
    model.eval()
    for normaliser in learning:
        normaliser.updating = True
    model(observations)
    for normaliser in learning:
        normaliser.updating = False

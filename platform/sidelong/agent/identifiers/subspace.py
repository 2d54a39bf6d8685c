"""The default identifier of images and vectors: probabilistic PCA (Tipping and Bishop 1999)."""

from collections.abc import Callable, Sequence
from typing import Self

import torch
from torch import Tensor

from sidelong.agent.identifiers.base import Identifier
from sidelong.agent.identifiers.clusters import cluster
from sidelong.models.edges import Edges
from sidelong.shapes import Inputs


class Subspace(Identifier):
    """A low-rank Gaussian for each class, or for each cluster where there are no classes.

    All tasks use the first one's noise variance. With its own, a task with varied images would
    claim every unusual image of the others.
    """

    means: Tensor
    axes: Tensor
    constants: Tensor
    noise: Tensor

    def __init__(self, inputs: Inputs, rank: int = 40, clusters: int = 16) -> None:
        super().__init__(inputs)
        self.rank, self.clusters = rank, clusters
        self.edges = Edges(*inputs.shape[:2]) if inputs.kind == "image" else None
        for name in ("means", "axes", "constants", "noise"):
            self.register_buffer(name, torch.empty(0))

    def describe(self, raw: Tensor) -> Tensor:
        return self.edges(self.floats(raw)) if self.edges else super().describe(raw)

    def fit(self, features: Tensor, labels: Tensor | None, earlier: Sequence[Identifier]) -> None:
        if labels is None:
            labels = cluster((features - features.mean(0)) / (features.std(0) + 1e-6), self.clusters)
        groups = [features[labels == label] for label in labels.unique()]
        rank = min(self.rank, features.shape[1])
        self.means = torch.stack([group.mean(0) for group in groups])
        spectra = [_principal(group - mean, rank) for group, mean in zip(groups, self.means, strict=True)]
        variances, axes, residuals = (torch.stack(column) for column in zip(*spectra, strict=True))
        first = next((other for other in earlier if isinstance(other, Subspace)), None)
        if first:
            self.noise = first.noise.clone()
        else:
            floor = 1e-4 * (features - features.mean(0)).square_().mean() + 1e-12
            self.noise = torch.maximum(4 * residuals.mean(), floor)
        variances = variances.clamp(min=self.noise)
        self.axes = axes * (1 - self.noise / variances).sqrt()[:, None]
        self.constants = -(variances / self.noise).log().sum(1) / 2

    def by_group(self, features: Tensor) -> Tensor:
        """Each group's log-likelihood [B, G], up to a constant that all tasks share."""
        return _gaussians(self.means, self.axes, self.constants, self.noise)(features)

    def forward(self, features: Tensor) -> Tensor:
        return self.by_group(features).amax(1)

    @classmethod
    def together(cls, identifiers: Sequence[Self]) -> Callable[[Tensor], Tensor]:
        if cls.forward is not Subspace.forward:
            return super().together(identifiers)
        groups = torch.arange(max(len(each.means) for each in identifiers))
        # A task with fewer groups repeats some, which changes no maximum.
        means, axes, constants = (
            torch.stack([getattr(each, name)[groups % len(each.means)] for each in identifiers])
            for name in ("means", "axes", "constants")
        )
        by_group = _gaussians(means, axes, constants, identifiers[0].noise)
        return lambda features: by_group(features).amax(2).T


def _gaussians(means: Tensor, axes: Tensor, constants: Tensor, noise: Tensor) -> Callable[[Tensor], Tensor]:
    """From means [..., G, D] and axes [..., G, D, R]: features [B, D] -> log-likelihoods [..., B, G]."""
    directions = axes.transpose(-3, -2).flatten(-2)
    centres = (means[..., None] * axes).sum(-2).unsqueeze(-3)
    origin = means.mean(-2, keepdim=True)  # Far from it, the expanded square would lose its digits.
    offsets = means - origin
    lengths = offsets.square().sum(-1).unsqueeze(-2)

    def log_likelihoods(features: Tensor) -> Tensor:
        along = (features.expand(*means.shape[:-2], -1, -1) @ directions).unflatten(-1, centres.shape[-2:])
        moved = features - origin
        distances = moved.square().sum(-1, keepdim=True) - 2 * moved @ offsets.mT + lengths
        return constants.unsqueeze(-2) - (distances - (along - centres).square().sum(-1)) / (2 * noise)

    return log_likelihoods


def _principal(centred: Tensor, rank: int) -> tuple[Tensor, Tensor, Tensor]:
    """The leading variances [rank] and axes [D, rank], and the mean variance along the other axes."""
    covariance = centred.T @ centred / len(centred)
    axes, variances, _ = torch.svd_lowrank(covariance, min(2 * rank, len(covariance)))
    residual = (covariance.trace() - variances[:rank].sum()) / max(1, len(covariance) - rank)
    return variances[:rank], axes[:, :rank], residual

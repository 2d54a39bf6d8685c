"""Pruning by signal-to-noise ratio (Xiong, Liu and Yang, equations 2 to 4), and sparse storage."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sidelong.models.variational import Variational


def snr(mean: Tensor, log_std: Tensor) -> Tensor:
    """Equation 2: |μ| / σ. A pruned weight has 0."""
    return (mean.abs() / log_std.exp()).nan_to_num(0)


def keep_mask(scores: Tensor, ratio: float) -> Tensor:
    """Equation 3: False for exactly the round(k n) lowest of n scores. Of equals, the first go."""
    removed = round(ratio * len(scores))
    if removed == 0:
        return torch.ones_like(scores, dtype=torch.bool)
    threshold = scores.kthvalue(removed).values
    below, tied = scores < threshold, scores == threshold
    return ~(below | (tied & (tied.cumsum(0) <= removed - below.sum())))


class Posterior(NamedTuple):
    """Of one layer's weights."""

    mean: Tensor
    log_std: Tensor


def prunable(expert: Variational, spare: Sequence[str] = ()) -> dict[str, Posterior]:
    """The expert's variational layers, but for those whose names start as in `spare`."""
    layers = zip(expert.names, expert.means, expert.log_stds, strict=True)
    return {
        name: Posterior(mean, log_std) for name, mean, log_std in layers if not name.startswith(tuple(spare))
    }


@torch.no_grad()
def prune(expert: Variational, ratio: float, by: str = "snr", spare: Sequence[str] = ()) -> None:
    """Equation 4, with one threshold for all the prunable layers."""
    layers = list(prunable(expert, spare).values())
    scores = torch.cat([(snr(*layer) if by == "snr" else layer.mean.abs()).flatten() for layer in layers])
    if by == "random":
        scores = torch.rand(len(scores), generator=torch.Generator().manual_seed(0)).to(scores.device)
    masks = keep_mask(scores, ratio).split([layer.mean.numel() for layer in layers])
    for (mean, log_std), mask in zip(layers, masks, strict=True):
        mean.masked_fill_(~mask.view_as(mean), 0)
        log_std.masked_fill_(~mask.view_as(mean), -math.inf)


def pack(mean: Tensor, log_std: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """One bit for each weight, and the μ and log σ of those that were kept."""
    kept = log_std > -math.inf
    return torch.from_numpy(np.packbits(kept.numpy())), mean[kept], log_std[kept]


def unpack(bits: Tensor, means: Tensor, log_stds: Tensor, shape: torch.Size) -> tuple[Tensor, Tensor]:
    kept = torch.from_numpy(np.unpackbits(bits.numpy(), count=shape.numel())).bool().view(shape)
    return (
        torch.zeros(shape).masked_scatter(kept, means),
        torch.full(shape, -math.inf).masked_scatter(kept, log_stds),
    )

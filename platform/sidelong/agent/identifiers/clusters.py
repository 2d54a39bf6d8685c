"""Groups for inputs that have no class labels."""

import torch
from torch import Tensor


def cluster(features: Tensor, count: int) -> Tensor:
    """The k-means cluster [N] of each row of [N, D]. Some clusters may be empty."""
    rows = features[torch.randperm(len(features))[:2048]]
    centres = rows[:1]
    nearest = (rows - centres).square().sum(1)
    while len(centres) < count and nearest.sum() > 0:  # k-means++ seeding
        centres = torch.cat([centres, rows[torch.multinomial(nearest, 1)]])
        nearest = torch.minimum(nearest, (rows - centres[-1]).square().sum(1))
    for _ in range(5):
        members = torch.cdist(rows, centres).argmin(1)
        sums = centres.index_add(0, members, rows)
        centres = sums / (members.bincount(minlength=len(centres)) + 1)[:, None]
    return torch.cdist(features, centres).argmin(1)

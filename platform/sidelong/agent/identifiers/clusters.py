"""Groups for inputs that have no class labels."""

import warnings

import torch
from torch import Tensor

FITTED_ON = 2048
ITERATIONS = 5
"""The clusters are only where a density model starts, so rough ones will do."""


def cluster(features: Tensor, count: int) -> Tensor:
    """The k-means cluster [N] of each row of [N, D]. Some clusters may be empty."""
    from sklearn.cluster import KMeans  # It takes a second to import, and a loaded agent never needs it.
    from threadpoolctl import threadpool_limits

    rows = features.cpu().numpy()
    sample = rows[torch.randperm(len(rows))[:FITTED_ON].numpy()]
    seed = int(torch.randint(2**31, ()))
    means = KMeans(min(count, len(sample)), n_init=1, max_iter=ITERATIONS, random_state=seed)
    # Threads would add up their sums in any order. The warning is of fewer distinct rows than clusters.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        return torch.from_numpy(means.fit(sample).predict(rows)).long().to(features.device)

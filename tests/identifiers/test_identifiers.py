import itertools

import numpy as np
import pytest
import torch
from scipy import stats

from sidelong.identifiers.autoencoder import Autoencoder
from sidelong.identifiers.mixture import Mixture
from sidelong.identifiers.subspace import Subspace
from sidelong.shapes import Inputs


def test_subspace_is_the_gaussian_log_likelihood_up_to_a_constant():
    data, probes = torch.randn(500, 6) * torch.tensor([9.0, 6, 1, 1, 1, 1]), torch.randn(20, 6) * 3
    identifier = Subspace(Inputs("vector", (6,)), rank=2)
    identifier.fit(data, torch.zeros(500), [])
    variances, axes = np.linalg.eigh(np.cov(data.T, bias=True))
    variances[:4] = 4 * variances[:4].mean()
    expected = stats.multivariate_normal(data.mean(0), axes * variances @ axes.T).logpdf(probes)
    assert np.ptp(identifier(probes).numpy() - expected) < 1e-3


def test_mixture_is_a_probability_distribution():
    cells = torch.tensor(list(itertools.product(range(11), range(6), range(3))), dtype=torch.uint8).view(
        -1, 1, 1, 3
    )
    identifier = Mixture(Inputs("grid", (1, 1, 3)), components=4)
    identifier.learn(cells[torch.randint(10, (300,))], None, [])
    probabilities = identifier(identifier.describe(cells)).exp()
    assert probabilities.sum() == pytest.approx(1, abs=1e-4)
    assert probabilities[:10].sum() > 0.98


@pytest.mark.parametrize("kind", [Subspace, Autoencoder])
def test_the_threshold_passes_own_inputs_and_rejects_others(kind):
    basis = 0.3 * torch.randn(2, 12)
    identifier = kind(Inputs("vector", (12,)))
    identifier.learn(torch.randn(5000, 2) @ basis + 0.05 * torch.randn(5000, 12), None, [])
    own, other = torch.randn(1000, 2) @ basis + 0.05 * torch.randn(1000, 12), 2 * torch.randn(1000, 12)
    assert 0.95 < (identifier(own) >= identifier.threshold).float().mean() < 1
    assert (identifier(other) >= identifier.threshold).float().mean() < 0.01

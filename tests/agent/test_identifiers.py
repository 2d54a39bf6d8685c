import itertools

import numpy as np
import pytest
import torch
from scipy import stats

from sidelong.agent.identifiers.autoencoder import Autoencoder
from sidelong.agent.identifiers.mixture import Mixture
from sidelong.agent.identifiers.subspace import Subspace
from sidelong.models.edges import Edges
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


def test_together_gives_each_identifiers_own_evidence_even_beside_a_distant_task():
    identifiers, tasks = [], [torch.randn(300, 6) + centre for centre in (0, 1, 5000)]
    for groups, data in enumerate(tasks, 1):
        identifier = Subspace(Inputs("vector", (6,)), rank=2)
        identifier.fit(data, torch.arange(300) % groups, identifiers)
        identifiers.append(identifier)
    expected = torch.stack([each(tasks[0]) for each in identifiers], 1)
    torch.testing.assert_close(Subspace.together(identifiers)(tasks[0]), expected, rtol=1e-4, atol=1e-4)


def test_together_keeps_a_subclasss_own_evidence():
    class Halved(Mixture):
        def forward(self, features):
            return super().forward(features) / 2

    for kind in (Mixture, Halved):
        identifiers = [kind(Inputs("grid", (2, 2, 3)), components=3) for _ in range(2)]
        for identifier in identifiers:
            identifier.learn(torch.randint(3, (50, 2, 2, 3)), None, [])
        hot = identifiers[0].describe(torch.randint(3, (5, 2, 2, 3)))
        expected = torch.stack([each(hot) for each in identifiers], 1)
        torch.testing.assert_close(kind.together(identifiers)(hot), expected)


def test_an_edge_shows_in_the_direction_in_which_the_image_brightens():
    image = torch.zeros(1, 1, 28, 28)
    image[..., 14:] = 1
    for turned, direction in ((image, 0), (image.mT, 4), (image.flip(3), 8), (image.mT.flip(2), 12)):
        assert Edges(28, 28)(turned).view(16, 7, 7)[:, 3, 3].argmax() == direction

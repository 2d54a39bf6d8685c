import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from sidelong.config.bayes import Bayes
from sidelong.models.pruning import keep_mask, pack, prune, unpack
from sidelong.models.variational import Variational, gaussian_kl, mixture_kl, uncertainty
from support import Dense

t = torch.tensor


def test_gaussian_kl_matches_the_closed_form():
    # log(2 / 0.5) + (0.25 + 1) / 8 − 1/2
    assert gaussian_kl(t(1.0), t(0.5).log(), t(2.0)) == pytest.approx(1.0425444)


def test_mixture_kl_averages_to_the_integral():
    posterior = stats.norm(0.3, 0.2)

    def integrand(w):
        return posterior.pdf(w) * (
            posterior.logpdf(w) - math.log((stats.norm.pdf(w) + stats.norm.pdf(w, scale=0.1)) / 2)
        )

    estimate = mixture_kl(0.3 + 0.2 * torch.randn(400_000), t(0.2).log(), t(1.0), t(0.1)).mean()
    assert estimate == pytest.approx(integrate.quad(integrand, -2, 3)[0], abs=0.01)


def layer(inputs, outputs, **settings):
    return Variational(Dense(inputs, outputs), Bayes(**settings))


def test_draws_have_the_posteriors_mean_and_spread_and_evaluation_uses_the_mean():
    model, x = layer(4, 2, initial_std=0.5), torch.ones(1, 4)
    draws = model.draws(x, 4000)[:, 0]
    torch.testing.assert_close(draws.mean(0), model.eval()(x)[0], atol=0.06, rtol=0)
    torch.testing.assert_close(draws.T.cov(), torch.eye(2), atol=0.08, rtol=0)


@pytest.mark.parametrize(
    ("ratio", "kept"),
    [
        (0, [1, 1, 1, 1, 1]),
        (0.4, [1, 0, 1, 0, 1]),
        (0.6, [1, 0, 0, 0, 1]),
        (0.85, [1, 0, 0, 0, 0]),
        (0.999, [0] * 5),
    ],
)
def test_exactly_the_asked_number_is_pruned_despite_ties(ratio, kept):
    assert keep_mask(t([3.0, 1, 1, 0, 1]), ratio).tolist() == kept


@given(st.lists(st.integers(0, 5), min_size=1, max_size=60), st.floats(0, 0.999))
def test_pruning_removes_the_lowest_and_packing_is_lossless(values, ratio):
    scores = t(values).float()
    mask = keep_mask(scores, ratio)
    assert (~mask).sum() == round(ratio * len(values))
    assert max(scores[~mask], default=-1) <= min(scores[mask], default=9)
    mean, log_std = scores * mask, torch.where(mask, -scores, -math.inf)
    assert all(map(torch.equal, unpack(*pack(mean, log_std), mean.shape), (mean, log_std)))


@pytest.mark.parametrize(("by", "left"), [("snr", [0, -0.1]), ("magnitude", [1, 0])])
def test_snr_keeps_a_small_certain_weight_that_magnitude_drops(by, left):
    model = layer(2, 1)
    model.means[0].data, model.log_stds[0].data = t([[1.0, -0.1]]), t([[2.0, 0.01]]).log()
    prune(model, 0.5, by)
    assert model.means[0][0].tolist() == pytest.approx(left)


def test_uncertainty_separates_disagreement_from_noise():
    total, epistemic = uncertainty(t([[[50.0, 0], [0, 0]], [[0, 50.0], [0, 0]]]))
    assert total.tolist() == pytest.approx([math.log(2)] * 2)
    assert epistemic.tolist() == pytest.approx([math.log(2), 0], abs=1e-6)

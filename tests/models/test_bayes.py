import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from sidelong.config.bayes import Bayes
from sidelong.models.model import Model
from sidelong.models.pruned_copy import PrunedCopy, draw_ratio, masked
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


@pytest.mark.parametrize(
    ("weight", "settings", "std"),
    [(0.1, {}, 0.003), (0.0006, {}, 0.0002), (0, {}, 0.003), (0.0006, {"initial_std": 0.003}, 0.003)],
)
def test_a_layer_that_starts_tiny_starts_with_less_noise_unless_told(weight, settings, std):
    dense = Dense(3, 2)
    dense.layer.weight.data.fill_(weight)
    torch.testing.assert_close(
        Variational(dense, Bayes(**settings)).log_stds[0].exp(), torch.full((2, 3), std)
    )


def test_a_masked_weight_is_zero_and_gains_snr_if_it_would_help():
    mean, log_std = t([2.0, 0.5, -0.5], requires_grad=True), torch.zeros(3, requires_grad=True)
    weights = masked(mean, log_std, threshold=t(1.0))
    assert weights.tolist() == [2, 0, 0]
    (-weights.sum()).backward()  # Positive weights help.
    assert mean.grad.tolist() == [-1, 0, 0]
    assert log_std.grad.tolist() == [2, 0.5, -0.5]


def test_drawn_ratios_cover_the_range_and_favour_the_largest():
    ratios = t([draw_ratio(0.9) for _ in range(3000)])
    assert 0 <= ratios.min() < 0.05
    assert ratios.max() == pytest.approx(0.9)
    assert (ratios == ratios.max()).float().mean() == pytest.approx(1 / 3, abs=0.03)


def test_the_pruned_copy_lacks_the_weights_that_pruning_removes(monkeypatch):
    monkeypatch.setattr("sidelong.models.pruned_copy.draw_ratio", lambda largest: largest)
    model, inputs = layer(200, 100), torch.eye(200)
    model.log_stds[0].data.normal_()
    pruned = PrunedCopy(model, 0.8)
    pruned.before_step()
    weights, _ = pruned.step(inputs, None)
    prune(model, 0.8)
    assert (weights == model.eval()(inputs)).float().mean() > 0.98


class Normalised(Model):
    def __init__(self):
        super().__init__()
        self.layer, self.norm = torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4)

    def forward(self, inputs):
        return self.norm(self.layer(inputs))


def test_the_pruned_copy_leaves_batch_statistics_and_training_mode_alone():
    model = Variational(Normalised(), Bayes()).train()
    PrunedCopy(model, 0.5).step(torch.randn(8, 4), None)
    assert not model.inner.norm.running_mean.any()
    assert model.inner.norm.training


def test_uncertainty_separates_disagreement_from_noise():
    total, epistemic = uncertainty(t([[[50.0, 0], [0, 0]], [[0, 50.0], [0, 0]]]))
    assert total.tolist() == pytest.approx([math.log(2)] * 2)
    assert epistemic.tolist() == pytest.approx([math.log(2), 0], abs=1e-6)

"""Bayes by Backprop (Blundell et al. 2015) around any model."""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from sidelong.config.bayes import Bayes
from sidelong.models.model import Model, State
from sidelong.models.weights import call_with, trainable

USUAL_INITIAL_STD = 0.003
LEAST_INITIAL_SNR = 3


def reparameterise(mean: Tensor, log_std: Tensor, noise: Tensor) -> Tensor:
    """Equation 1: w = μ + σε."""
    return mean + log_std.exp() * noise


def gaussian_kl(mean: Tensor, log_std: Tensor, prior_std: Tensor) -> Tensor:
    """KL(N(μ, σ²) ‖ N(0, prior_std²)) for each weight."""
    precision = 0.5 / prior_std.square()
    return (log_std.exp().square() + mean.square()) * precision - log_std + (prior_std.log() - 0.5)


def mixture_kl(weight: Tensor, log_std: Tensor, wide: Tensor, narrow: Tensor) -> Tensor:
    """An unbiased estimate, from a sampled `weight`, of the KL from an even two-Gaussian mixture."""
    square = weight.square()
    log_wide = square * (-0.5 / wide.square()) - wide.log()
    log_ratio = square * (0.5 / wide.square() - 0.5 / narrow.square()) + (wide / narrow).log()
    return -(log_wide + (1 + log_ratio.exp()).log()) - log_std + (math.log(2) - 0.5)


def initial_std(mean: Tensor) -> float:
    """Where σ starts for a layer of these weights, unless the user says.

    A policy's output layer starts tiny. With the usual σ it would have the least SNR, and be pruned whole.
    """
    typical_weight = float(mean.detach().square().mean().sqrt())
    if typical_weight == 0:
        return USUAL_INITIAL_STD
    return min(USUAL_INITIAL_STD, typical_weight / LEAST_INITIAL_SNR)


@cache
def _noise_pool(size: int, device: torch.device) -> Tensor:
    return torch.randn(2 * size, generator=torch.Generator().manual_seed(0)).to(device)


class Variational(Model):
    """Gives each trainable weight matrix of `inner` a Gaussian posterior, whose means `inner` holds.

    Training samples the weights once for each step; evaluation uses the means. Biases stay points.
    """

    prior: Tensor

    def __init__(self, inner: Model, settings: Bayes, names: list[str] | None = None) -> None:
        super().__init__()
        self.inner, self.settings = inner, settings
        self.names = names or [name for name, weight in trainable(inner).items() if weight.ndim > 1]
        self.log_stds = nn.ParameterList(
            torch.full_like(mean, math.log(settings.initial_std or initial_std(mean))) for mean in self.means
        )
        prior = torch.tensor([settings.prior_std, settings.narrow_std])
        self.register_buffer("prior", prior, persistent=False)
        self.noises: list[Tensor] = []

    def arguments(self) -> dict[str, Any]:
        return {"inner": self.inner, "settings": self.settings, "names": self.names}

    @property
    def state_size(self) -> int:
        return self.inner.state_size

    @property
    def means(self) -> list[Tensor]:
        weights = dict(self.inner.named_parameters())
        return [weights[name] for name in self.names]

    def before_step(self) -> None:
        """Draw ε as a random window of a fixed normal sample: fresh draws would cost a fifth of a step."""
        self.noises = self.noises or [torch.empty_like(log_std) for log_std in self.log_stds]
        for noise in self.noises:
            pool = _noise_pool(max(noise.numel(), 1 << 16), noise.device)
            start = int(torch.randint(len(pool) - noise.numel(), ()))
            noise.view(-1).copy_(pool[start : start + noise.numel()])

    def sample(self) -> list[Tensor]:
        return list(map(reparameterise, self.means, self.log_stds, self.noises))

    def step(self, inputs: Tensor, state: State | None) -> tuple[Tensor, Tensor | None]:
        return self._sampled_step(inputs, state) if self.training else self.inner.step(inputs, state)

    def _sampled_step(self, inputs: Tensor, state: State | None) -> tuple[Tensor, Tensor | None]:
        weights = dict(zip(self.names, self.sample(), strict=True))
        return call_with(self.inner, weights, lambda: self.inner.step(inputs, state))

    def divergence(self) -> Tensor:
        """KL(posterior ‖ prior), summed over the weights."""
        wide, narrow = self.prior[0], self.prior[1]
        if self.settings.prior == "mixture":
            terms = [
                mixture_kl(weight, log_std, wide, narrow)
                for weight, log_std in zip(self.sample(), self.log_stds, strict=True)
            ]
        else:
            terms = [
                gaussian_kl(mean, log_std, wide)
                for mean, log_std in zip(self.means, self.log_stds, strict=True)
            ]
        return torch.stack([term.sum() for term in terms]).sum()

    def readings(self) -> dict[str, float]:
        return self.inner.readings()

    @torch.no_grad()
    def draws(self, inputs: Tensor, count: int) -> Tensor:
        """Outputs [count, B, N] under weights drawn from the posterior."""
        outputs = []
        for _ in range(count):
            self.before_step()
            outputs.append(self._sampled_step(inputs, None)[0])
        return torch.stack(outputs)


def uncertainty(logits: Tensor) -> tuple[Tensor, Tensor]:
    """From draws [D, B, N]: the predictive entropy [B], and the part of it due to the weights (BALD)."""
    probabilities = logits.softmax(2)
    total = torch.special.entr(probabilities.mean(0)).sum(1)
    return total, total - torch.special.entr(probabilities).sum(2).mean(0)

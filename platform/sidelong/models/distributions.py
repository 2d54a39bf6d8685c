"""The distributions over classes and actions that a network's outputs stand for."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from sidelong.shapes import Shape

EXCLUDED = -1e9
"""Added to the logit of a class or action that is ruled out. Finite, so that 0 x it is 0."""


def exclusion(size: int, allowed: Iterable[int]) -> Tensor:
    mask = torch.full((size,), EXCLUDED)
    mask[list(allowed)] = 0
    return mask


class Categorical:
    """A choice among the allowed classes or actions. Every method takes outputs [B, N]."""

    def __init__(self, shape: Shape, allowed: Iterable[int], device: torch.device | str = "cpu") -> None:
        self.start = int(shape.acts)
        self.mask = exclusion(shape.size, allowed).to(device)

    def parameters(self, outputs: Tensor) -> Tensor:
        return outputs[:, self.start :] + self.mask

    def log_prob(self, outputs: Tensor, choices: Tensor) -> Tensor:
        return self.parameters(outputs).log_softmax(1).gather(1, choices[:, None])[:, 0]

    def entropy(self, outputs: Tensor) -> Tensor:
        log_p = self.parameters(outputs).log_softmax(1)
        return -(log_p.exp() * log_p).sum(1)

    def narrowness(self, outputs: Tensor) -> Tensor:
        """The mean of −log p over the allowed choices. Unlike entropy, it still pulls as p nears 0."""
        allowed = (self.mask == 0).float()
        return -(self.parameters(outputs).log_softmax(1) * (allowed / allowed.sum())).sum(1)

    def divergence(self, target: Tensor, outputs: Tensor) -> Tensor:
        """KL(target ‖ outputs), where `target` holds parameters, as `parameters` gives them."""
        log_p = target.log_softmax(1)
        return (log_p.exp() * (log_p - outputs[:, self.start :].log_softmax(1))).sum(1)

    def noise(self, *batch: int, generator: torch.Generator | None = None) -> Tensor:
        uniform = torch.rand(*batch, len(self.mask), generator=generator).clamp_(min=1e-20)
        return -(-uniform.log()).log()

    def pick(self, parameters: Tensor, noise: Tensor) -> Tensor:
        """A sample, given `noise`; the likeliest choice, given zeros."""
        return (parameters + noise).argmax(1)

    def act(self, parameters: Tensor, noise: Tensor) -> Tensor:
        """As `pick`, but always legal here, even if the parameters come from another task's expert."""
        return self.pick(parameters + 2 * self.mask, noise)


class Gaussian:
    """Continuous actions. Parameters are means, then log standard deviations, in the action's units."""

    def __init__(self, shape: Shape, device: torch.device | str = "cpu") -> None:
        self.size = shape.size
        self.centre, self.half = torch.tensor(shape.bounds, device=device).T.contiguous().unbind()

    def parameters(self, outputs: Tensor) -> Tensor:
        mean, log_std = outputs[:, 1:].split(self.size, 1)
        log_std = (log_std - 0.5).clamp(-5, 1)
        return torch.cat([self.centre + self.half * mean, log_std + self.half.log()], 1)

    def log_prob(self, outputs: Tensor, choices: Tensor) -> Tensor:
        mean, log_std = self.parameters(outputs).split(self.size, 1)
        distance = ((choices - mean) / log_std.exp()).square()
        return -(distance / 2 + log_std + math.log(2 * math.pi) / 2).sum(1)

    def entropy(self, outputs: Tensor) -> Tensor:
        return (self.parameters(outputs)[:, self.size :] + math.log(2 * math.pi * math.e) / 2).sum(1)

    def narrowness(self, outputs: Tensor) -> Tensor:
        """No continuous action can die out: the standard deviation has a floor."""
        return outputs.new_zeros(())

    def divergence(self, target: Tensor, outputs: Tensor) -> Tensor:
        mean_p, log_p = target.split(self.size, 1)
        mean_q, log_q = self.parameters(outputs).split(self.size, 1)
        spread = ((2 * log_p).exp() + (mean_p - mean_q).square()) / (2 * log_q).exp()
        return (log_q - log_p + (spread - 1) / 2).sum(1)

    def noise(self, *batch: int, generator: torch.Generator | None = None) -> Tensor:
        return torch.randn(*batch, self.size, generator=generator)

    def pick(self, parameters: Tensor, noise: Tensor) -> Tensor:
        mean, log_std = parameters.split(self.size, 1)
        return mean + log_std.exp() * noise

    def act(self, parameters: Tensor, noise: Tensor) -> Tensor:
        return self.pick(parameters, noise)


Distribution = Categorical | Gaussian


def distribution(shape: Shape, allowed: Iterable[int], device: torch.device | str = "cpu") -> Distribution:
    return Gaussian(shape, device) if shape.kind == "continuous" else Categorical(shape, allowed, device)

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


class ActionValues(Categorical):
    """DQN's greedy policy. The outputs are a state's value and each action's advantage (Wang et al. 2016).

    The parameters are logits so sharp that sampling them takes the best action. Such a policy has
    next to no gradient, so `log_prob` and `divergence` read the advantages themselves as logits. With
    a sharp target, `divergence` is then the loss of policy distillation (Rusu et al. 2016).
    """

    TEMPERATURE = 1e-4

    def parameters(self, outputs: Tensor) -> Tensor:
        best = super().parameters(outputs).amax(1, keepdim=True)
        shortfall = (outputs[:, 1:] - best).clamp(max=0)
        return shortfall / self.TEMPERATURE + self.mask

    def log_prob(self, outputs: Tensor, choices: Tensor) -> Tensor:
        return super().parameters(outputs).log_softmax(1).gather(1, choices[:, None])[:, 0]

    def q_values(self, outputs: Tensor) -> Tensor:
        """Q = V + A − mean A, as [B, N]. Actions that are ruled out have −∞."""
        value, advantages, allowed = outputs[:, :1], outputs[:, 1:], self.mask == 0
        centred = advantages - advantages[:, allowed].mean(1, keepdim=True)
        return (value + centred).masked_fill(~allowed, -torch.inf)


class Gaussian:
    """Continuous actions. Parameters are means, then log standard deviations, in the action's units."""

    LOG_STD_OFFSET = -0.5
    """The log standard deviation that an output of 0 stands for, in half-ranges."""
    LOG_STD_RANGE = (-5, 1)

    def __init__(self, shape: Shape, device: torch.device | str = "cpu") -> None:
        self.size = shape.size
        self.centre, self.half = torch.tensor(shape.bounds, device=device).T.contiguous().unbind()

    def moments(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The means and log standard deviations [B, N] that the network gives, before any scaling."""
        mean, log_std = outputs[:, 1:].split(self.size, 1)
        return mean, (log_std + self.LOG_STD_OFFSET).clamp(*self.LOG_STD_RANGE)

    def _in_action_units(self, mean: Tensor, log_std: Tensor) -> Tensor:
        return torch.cat([self.centre + self.half * mean, log_std + self.half.log()], 1)

    def parameters(self, outputs: Tensor) -> Tensor:
        return self._in_action_units(*self.moments(outputs))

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


def squash(mean: Tensor, log_std: Tensor) -> tuple[Tensor, Tensor]:
    """The Gaussian that stands in for tanh N(μ, σ²): it has the same median, and is as wide from −σ to σ."""
    std = log_std.exp()
    half_width = ((mean + std).tanh() - (mean - std).tanh()) / 2
    return mean.tanh(), half_width.clamp(min=math.exp(Gaussian.LOG_STD_RANGE[0])).log()


def unsquash(mean: Tensor, log_std: Tensor) -> tuple[Tensor, Tensor]:
    """The inverse of `squash`, to first order in σ. A mean beyond ±1 counts as just inside."""
    mean = mean.clamp(-0.999, 0.999)
    return mean.atanh(), log_std - (1 - mean.square()).log()


class Squashed(Gaussian):
    """SAC's policy, whose `moments` are those of a Gaussian under a tanh.

    Outside training it acts by the nearest plain Gaussian, so that its parameters mean what those of
    every other continuous policy do.
    """

    def parameters(self, outputs: Tensor) -> Tensor:
        return self._in_action_units(*squash(*self.moments(outputs)))


Distribution = Categorical | Gaussian


def distribution(shape: Shape, allowed: Iterable[int], device: torch.device | str = "cpu") -> Distribution:
    if shape.kind == "continuous":
        return Squashed(shape, device) if shape.policy == "squashed" else Gaussian(shape, device)
    if shape.policy == "q-values":
        return ActionValues(shape, allowed, device)
    return Categorical(shape, allowed, device)

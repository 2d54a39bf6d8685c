"""Methods that hold one network near its earlier weights."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from sidelong.config.values import Count, Fraction, Positive, Section, Weight
from sidelong.methods.base import Batch, Lesson, Method, MethodSettings, Penalty, Training

if TYPE_CHECKING:
    from torch import Tensor

    from sidelong.agent.agent import Agent
    from sidelong.models.distributions import Distribution
    from sidelong.models.model import Model


def anchor(model: Model, stiffness: Mapping[str, Tensor | float]) -> Penalty:
    """Σ stiffness (θ − θ*)², where θ* are the model's weights now."""
    import torch

    from sidelong.models.weights import snapshot

    start = snapshot(model)
    scales = {name: torch.as_tensor(stiffness[name]).to(start[name]) for name in start}

    def penalty(_: Batch) -> Tensor:
        weights = dict(model.named_parameters())
        return torch.stack([(scales[n] * (weights[n] - start[n]).square()).sum() for n in start]).sum()

    return penalty


def l2_anchor(model: Model, strength: float) -> Penalty:
    return anchor(model, {name: strength / 2 for name, _ in model.named_parameters()})


def fisher(model: Model, inputs: Tensor, distribution: Distribution) -> dict[str, Tensor]:
    """The diagonal Fisher information: the mean squared gradient of log p(y|x), with y from the model.

    Each sample's gradient is squared on its own; squaring a batch's gradient would cancel most of it.
    """
    import torch

    from sidelong.models.weights import trainable

    weights = trainable(model)
    totals = [torch.zeros_like(weight) for weight in weights.values()]
    noises = distribution.noise(len(inputs), 1).to(inputs.device)
    for sample, noise in zip(inputs.split(1), noises, strict=True):
        outputs = model(sample)
        choice = distribution.pick(distribution.parameters(outputs.detach()), noise)
        log_p = distribution.log_prob(outputs, choice).sum()
        gradients = torch.autograd.grad(log_p, list(weights.values()), materialize_grads=True)
        for total, gradient in zip(totals, gradients, strict=True):
            total.addcmul_(gradient, gradient)
    return {name: total / len(inputs) for name, total in zip(weights, totals, strict=True)}


class L2Section(Section):
    strength: Weight = 0.01
    """λ in (λ/2) Σ (θ − θ*)²."""


class L2(Method):
    class Settings(MethodSettings):
        l2: L2Section = L2Section()

    def learn(self, expert: Model, agent: Agent, lesson: Lesson) -> None:
        penalty = l2_anchor(expert, self.settings.l2.strength) if len(agent.stages) > 1 else None
        lesson.train(expert, Training(penalty))


class EWCSection(Section):
    strength: Weight = 100.0
    """λ in (λ/2) Σ F (θ − θ*)²."""
    decay: Fraction = 1.0
    """What is kept of the earlier Fisher information at each stage."""
    samples: Count = 512
    """Inputs that the Fisher information is averaged over."""


class EWC(Method):
    """Kirkpatrick et al. 2017, with one running Fisher as in Schwarz et al. 2018."""

    class Settings(MethodSettings):
        ewc: EWCSection = EWCSection()

    works_with_memory = False
    first_stage_reads = ("ewc.samples",)

    def learn(self, expert: Model, agent: Agent, lesson: Lesson) -> None:
        settings, earlier = self.settings.ewc, agent.memory
        stiffness = {name: settings.strength / 2 * value for name, value in earlier.items()}
        lesson.train(expert, Training(anchor(expert, stiffness) if earlier else None))
        latest = fisher(expert, lesson.examples(settings.samples)[0], lesson.distribution)
        agent.memory = {name: settings.decay * earlier.get(name, 0) + latest[name] for name in latest}


class SISection(Section):
    strength: Weight = 1.0
    """c in c Σ Ω (θ − θ*)²."""
    damping: Positive = 0.1
    """ξ, added to each weight's squared movement."""


class SI(Method):
    """Synaptic intelligence (Zenke, Poole and Ganguli 2017)."""

    class Settings(MethodSettings):
        si: SISection = SISection()

    domains = ("images",)
    first_stage_reads = ("si.damping",)

    def learn(self, expert: Model, agent: Agent, lesson: Lesson) -> None:
        from sidelong.models.weights import snapshot

        settings, earlier, start = self.settings.si, agent.memory, snapshot(expert)
        stiffness = {name: settings.strength * value for name, value in earlier.items()}
        path = lesson.train(expert, Training(anchor(expert, stiffness) if earlier else None, track_path=True))
        importance = {}
        for name, weight in snapshot(expert).items():
            moved = (weight - start[name]).square()
            # The path is that of the whole loss; adding the penalty's rise leaves the task's own.
            gained = (path[name] + stiffness.get(name, 0) * moved).clamp(min=0)
            importance[name] = earlier.get(name, 0) + gained / (moved + settings.damping)
        agent.memory = importance

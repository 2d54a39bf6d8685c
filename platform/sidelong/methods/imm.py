"""Incremental moment matching (Lee et al. 2017)."""

import torch
from torch import Tensor

from sidelong.agent.agent import Agent
from sidelong.methods.base import Lesson, Method, Training
from sidelong.methods.regularisers import fisher, l2_anchor
from sidelong.models.model import Model
from sidelong.models.weights import assign, call_with, snapshot, trainable


def match_moments(weights: Tensor, shares: Tensor, precisions: Tensor | None = None) -> Tensor:
    """Merge weights [T, ...] with shares [T]: mean-IMM, or mode-IMM given their precisions [T, ...]."""
    shares = shares.view(-1, *[1] * (weights.ndim - 1))
    if precisions is not None:
        shares = shares * (precisions + 1e-8)
    return (shares * weights).sum(0) / shares.sum(0)


class DropTransfer(Model):
    """Dropout towards the last task's weights instead of towards zero, one unit at a time."""

    def __init__(self, inner: Model, chance: float) -> None:
        super().__init__()
        self.inner, self.chance, self.start = inner, chance, snapshot(inner)
        self.gates = {
            name: weight.new_ones(len(weight), *[1] * (weight.ndim - 1))
            for name, weight in self.start.items()
            if weight.ndim > 1
        }

    def before_step(self) -> None:
        for gate in self.gates.values():
            gate.bernoulli_(1 - self.chance).div_(1 - self.chance)

    def prepare(self, inputs: Tensor) -> tuple[Tensor, ...]:
        return self.inner.prepare(inputs)

    def finish(self, *prepared: Tensor) -> Tensor:
        now = dict(self.inner.named_parameters())
        mixed = {name: self.start[name].lerp(now[name], gate) for name, gate in self.gates.items()}
        return call_with(self.inner, mixed, lambda: self.inner.finish(*prepared))


class IMM(Method):
    """Each task starts from the last one's weights (weight transfer); the agent is their merger."""

    def learn(self, expert: Model, agent: Agent, lesson: Lesson) -> None:
        settings, stage = self.settings.imm, len(agent.stages) - 1
        if stage == 0:
            lesson.train(expert)
        else:
            model = DropTransfer(expert, settings.drop) if settings.drop else expert
            lesson.train(model, Training(l2_anchor(expert, settings.l2), rate=settings.rate))
        precisions = fisher(expert, lesson.examples(512)[0], lesson.distribution)
        for name, weight in snapshot(expert).items():
            agent.memory[f"{stage}.weight.{name}"] = weight
            agent.memory[f"{stage}.fisher.{name}"] = precisions[name]

    def finish(self, agent: Agent) -> None:
        settings, count, expert = self.settings.imm, len(agent.stages), agent.experts[-1]
        if count == 1:
            return
        alpha = 1 / count if settings.alpha is None else settings.alpha
        shares = torch.tensor([(1 - alpha) / (count - 1)] * (count - 1) + [alpha])
        for name, weight in trainable(expert).items():
            weights, precisions = (
                torch.stack([agent.memory[f"{stage}.{kind}.{name}"] for stage in range(count)])
                for kind in ("weight", "fisher")
            )
            merged = match_moments(
                weights, shares.to(weight), precisions if settings.merge == "mode" else None
            )
            assign(expert, {name: merged})

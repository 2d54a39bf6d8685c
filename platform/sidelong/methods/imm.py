"""Incremental moment matching (Lee et al. 2017)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

from sidelong.config.values import AnyCase, Fraction, Positive, Ratio, Section, Weight
from sidelong.methods.base import Lesson, Method, MethodSettings, Training
from sidelong.methods.regularisers import fisher, l2_anchor

if TYPE_CHECKING:
    from torch import Tensor

    from sidelong.agent.agent import Agent
    from sidelong.models.model import Model


FISHER_SAMPLES = 512


def match_moments(weights: Tensor, shares: Tensor, precisions: Tensor | None = None) -> Tensor:
    """Merge weights [T, ...] with shares [T]: mean-IMM, or mode-IMM given their precisions [T, ...]."""
    shares = shares.view(-1, *[1] * (weights.ndim - 1))
    if precisions is not None:
        shares = shares * (precisions + 1e-8)
    return (shares * weights).sum(0) / shares.sum(0)


class IMMSection(Section):
    merge: Annotated[Literal["mean", "mode"], AnyCase] = "mode"
    """Average the tasks' weights plainly, or by their Fisher information."""
    alpha: Fraction | None = None
    """The newest task's share of the average. By default, tasks have equal shares."""
    l2: Weight = 0.0
    """Strength of L2 transfer from the last task's weights."""
    drop: Ratio = 0.0
    """Drop transfer: the chance that a unit uses the last task's weights in a step."""
    rate: Positive = 1.0
    """Scales the learning rate after the first task."""


class IMM(Method):
    """Each task starts from the last one's weights (weight transfer); the agent is their merger."""

    class Settings(MethodSettings):
        imm: IMMSection = IMMSection()

    domains = ("images",)
    first_stage_reads = ()
    finish_reads = ("imm.merge", "imm.alpha")

    def learn(self, expert: Model, agent: Agent, lesson: Lesson) -> None:
        from sidelong.models.drop_transfer import DropTransfer
        from sidelong.models.weights import saved_buffers, snapshot

        settings, stage = self.settings.imm, len(agent.stages) - 1
        if stage == 0:
            lesson.train(expert)
        else:
            model = DropTransfer(expert, settings.drop) if settings.drop else expert
            lesson.train(model, Training(l2_anchor(expert, settings.l2), rate=settings.rate))
        precisions = fisher(expert, lesson.examples(FISHER_SAMPLES)[0], lesson.distribution)
        for name, weight in snapshot(expert).items():
            agent.memory[f"{stage}.weight.{name}"] = weight
            agent.memory[f"{stage}.fisher.{name}"] = precisions[name]
        for name, statistic in saved_buffers(expert).items():
            if statistic.is_floating_point():
                agent.memory[f"{stage}.statistic.{name}"] = statistic.clone()

    def finish(self, agent: Agent) -> None:
        import torch

        from sidelong.models.weights import assign, saved_buffers, trainable

        settings, count, expert = self.settings.imm, len(agent.stages), agent.experts[-1]
        if count == 1:
            return
        alpha = 1 / count if settings.alpha is None else settings.alpha
        shares = torch.tensor([(1 - alpha) / (count - 1)] * (count - 1) + [alpha])

        def by_stage(kind: str, name: str) -> Tensor:
            return torch.stack([agent.memory[f"{stage}.{kind}.{name}"] for stage in range(count)])

        merged = {}
        for name, weight in trainable(expert).items():
            precisions = by_stage("fisher", name) if settings.merge == "mode" else None
            merged[name] = match_moments(by_stage("weight", name), shares.to(weight), precisions)
        for name, statistic in saved_buffers(expert).items():  # Such as batch normalisation's.
            if f"0.statistic.{name}" in agent.memory:
                merged[name] = match_moments(by_stage("statistic", name), shares.to(statistic))
        assign(expert, merged)

"""PackNet (Mallya and Lazebnik 2018)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, cast

from sidelong.config.values import Positive, Ratio, Section
from sidelong.methods.base import Lesson, Method, MethodSettings, Training

if TYPE_CHECKING:
    from sidelong.agent.agent import Agent
    from sidelong.models.model import Model


class PackNetSection(Section):
    keep: Annotated[Positive, Ratio] = 0.3
    """The share of the free weights that each task keeps."""
    retrain: Annotated[Positive, Ratio] = 0.25
    """The share of the budget spent retraining after pruning."""


class PackNet(Method):
    class Settings(MethodSettings):
        packnet: PackNetSection = PackNetSection()

    routed = True
    can_add_outputs = False
    first_stage_reads = ("packnet",)

    def expert(self, agent: Agent) -> Model:
        from sidelong.models.packed import Packed, SharedNetwork

        shared = cast(Packed, agent.experts[0]).shared if agent.experts else SharedNetwork(agent.network())
        return Packed(shared, stage=len(agent.stages) - 1)

    def learn(self, expert: Model, agent: Agent, lesson: Lesson) -> None:
        from sidelong.models.packed import FREE, Packed
        from sidelong.models.pruning import keep_mask

        settings, stage = self.settings.packnet, len(agent.stages) - 1
        layers = cast(Packed, expert).shared.layers()
        untrained = [weight.detach().clone() for weight, _ in layers]
        for _, owners in layers:
            owners[owners == FREE] = stage
        lesson.train(expert, Training(share=1 - settings.retrain))
        for (weight, owners), start in zip(layers, untrained, strict=True):
            claimed = owners == stage
            kept = keep_mask(weight.detach()[claimed].abs(), 1 - settings.keep)
            released = claimed.masked_scatter(claimed, ~kept)
            owners[released] = FREE
            weight.detach()[released] = start[released]
        lesson.train(expert, Training(share=settings.retrain))

"""Variational experts pruned by SNR: Algorithm 1 of the identifier paper, and its twin for RL."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal, cast

from sidelong.config.bayes import Bayes
from sidelong.config.values import AnyCase, Ratio
from sidelong.methods.base import Batch, Lesson, Training
from sidelong.methods.plain import centre_features
from sidelong.methods.side_tuning import SideTuning

if TYPE_CHECKING:
    from torch import Tensor

    from sidelong.agent.agent import Agent
    from sidelong.config.variant import Settings as Experiment
    from sidelong.models.model import Model
    from sidelong.models.network import Network
    from sidelong.models.variational import Variational
    from sidelong.shapes import Shape

SPARED = ("encoder.",)
"""A classifier's encoder serves every later task, so it is never pruned. A side network's is."""
DISTILLED_INPUTS = 64
"""How many of a minibatch's inputs the pruned copy sees. All of them would double the cost of a step."""


class BayesianPruning(SideTuning):
    """On images an expert is a head over the first task's encoder; in RL it is a side network."""

    class Settings(SideTuning.Settings):
        bayes: Bayes = Bayes()
        prune: Ratio = 0.5
        """k: the share of each variational expert's weights to remove."""
        prune_by: Annotated[Literal["snr", "magnitude", "random"], AnyCase] = "snr"
        """Which weights go first: those of least |μ|/σ, those of least |μ|, or any."""

    first_stage_reads = ("bayes",)
    finish_reads = ("prune", "prune_by")

    def unused_settings(self, experiment: Experiment, shape: Shape | None) -> dict[str, str]:
        if experiment.domain == "images":
            unused = {"side": "bayesian-pruning has no side networks on images"}
        else:
            unused = {"side.defer": "under a prior no weight stays untouched, so none is free to defer with"}
        if self.settings.bayes.prior != "mixture":
            unused["bayes.narrow_std"] = "only `bayes.prior: mixture` has a narrow part"
        if not self.settings.bayes.distil:
            unused["bayes.distil_up_to"] = "`bayes.distil` is 0"
        if not self.settings.bayes.kl_weight:
            prior_keys = ("bayes.prior", "bayes.prior_std", "bayes.narrow_std")
            unused |= dict.fromkeys(prior_keys, "`bayes.kl_weight` is 0")
        return unused

    def compiles_from(self, experiment: Experiment) -> int:
        """Most of an eager step over a large posterior is elementwise work, which compiling fuses."""
        return 50_000 if experiment.domain == "images" else super().compiles_from(experiment)

    def expert(self, agent: Agent) -> Model:
        from sidelong.models.blend import blend_of
        from sidelong.models.network import over_frozen_encoder
        from sidelong.models.variational import Variational

        if agent.shape.acts:
            expert = super().expert(agent)
            return Variational(expert, self.settings.bayes) if blend_of(expert) else expert
        if not agent.experts:
            return Variational(agent.network(), self.settings.bayes)
        base = cast("Network", agent.experts[0].inner)
        return Variational(over_frozen_encoder(base, agent.network_shape), self.settings.bayes)

    def learn(self, expert: Model, agent: Agent, lesson: Lesson) -> None:
        from sidelong.models.variational import Variational

        self.initialise(expert, agent, lesson)
        if isinstance(expert, Variational):
            centre_features(expert.inner, agent, lesson)
            lesson.train(expert, self._training(expert, lesson))
        else:
            lesson.train(expert)

    def _training(self, expert: Variational, lesson: Lesson) -> Training:
        """Bayes by Backprop, while the expert teaches pruned copies of itself, so that any k suits it."""
        from sidelong.models.pruned_copy import PrunedCopy

        settings, distribution = self.settings.bayes, lesson.distribution
        kl_weight = expert.prior.new_tensor(settings.kl_weight / lesson.size)
        if not settings.distil:
            return Training(penalty=lambda _: kl_weight * expert.divergence())
        distil_weight = expert.prior.new_tensor(settings.distil)
        pruned = PrunedCopy(expert, settings.distil_up_to, SPARED)

        def penalty(batch: Batch) -> Tensor:
            if batch.over_sequences:
                student = batch.over_sequences(pruned.step)
            else:
                student, _ = pruned.step(batch.inputs[:DISTILLED_INPUTS], None)
            teacher = distribution.parameters(batch.outputs[: len(student)].detach())
            distillation = distribution.divergence(teacher, student).mean()
            return kl_weight * expert.divergence() + distil_weight * distillation

        return Training(penalty, pruned.before_step)

    def finish(self, agent: Agent) -> None:
        from sidelong.models.pruning import prune
        from sidelong.models.variational import Variational

        for stage in agent.stages:  # An earlier run may have pruned its stages by another k.
            if stage.expert is not None and isinstance(model := agent.pool[stage.expert].model, Variational):
                prune(model, stage.recipe.settings["prune"], stage.recipe.settings["prune_by"], SPARED)

"""Variational experts pruned by SNR: Algorithm 1 of the identifier paper, and its twin for RL."""

from typing import cast

from sidelong.agent.agent import Agent
from sidelong.methods.base import Lesson, Training
from sidelong.methods.plain import centre_features, over_frozen_bottom
from sidelong.methods.side_tuning import SideTuning, blend_of
from sidelong.models.model import Model
from sidelong.models.network import Network
from sidelong.models.pruning import prune
from sidelong.models.variational import Variational


class BayesianPruning(SideTuning):
    """On images an expert is a top over the first task's bottom; in RL it is a side network."""

    def expert(self, agent: Agent) -> Model:
        if agent.shape.acts:
            expert = super().expert(agent)
            return Variational(expert, self.settings.bayes) if blend_of(expert) else expert
        if not agent.experts:
            return Variational(agent.network(), self.settings.bayes)
        base = cast(Network, agent.experts[0].inner)
        return Variational(over_frozen_bottom(base, agent), self.settings.bayes)

    def learn(self, expert: Model, agent: Agent, lesson: Lesson) -> None:
        self.initialise(expert, agent, lesson)
        if isinstance(expert, Variational):
            centre_features(expert.inner, agent, lesson)
            weight = expert.prior.new_tensor(self.settings.bayes.kl_weight / lesson.size)
            lesson.train(expert, Training(penalty=lambda _: weight * expert.divergence()))
        else:
            lesson.train(expert)

    def finish(self, agent: Agent) -> None:
        for expert, stage in zip(agent.experts, agent.stages, strict=True):
            if isinstance(expert, Variational):
                prune(expert, stage.recipe.prune, stage.recipe.prune_by, spare=["bottom."])

"""Classifiers that are solved for, with no gradient steps."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from sidelong.methods.base import Lesson, Method

if TYPE_CHECKING:
    from torch import Tensor

    from sidelong.agent.agent import Agent
    from sidelong.models.model import Model


SHRINKAGE = 1e-2
"""What streaming LDA adds to the covariance's diagonal, as a share of the mean variance."""


class StreamingLDA(Method):
    """Hayes and Kanan 2020. Running sums make the result independent of the tasks' order."""

    domains = ("images",)
    uses_gradients = False
    first_stage_reads = ()

    def expert(self, agent: Agent) -> Model:
        from sidelong.models.linear import LinearClassifier

        return agent.experts[-1] if agent.experts else LinearClassifier(agent.network_shape)

    def learn(self, expert: Model, agent: Agent, lesson: Lesson) -> None:
        import torch

        from sidelong.models.linear import LinearClassifier

        classifier = cast(LinearClassifier, expert)
        inputs, labels = lesson.examples(lesson.size)
        features = classifier.features(inputs)
        members = torch.nn.functional.one_hot(cast("Tensor", labels), agent.shape.size).float()
        latest = {"counts": members.sum(0), "sums": members.T @ features, "products": features.T @ features}
        agent.memory = {name: agent.memory.get(name, 0) + total for name, total in latest.items()}
        counts, sums, products = (agent.memory[name].double() for name in latest)
        means = sums / counts.clamp(min=1)[:, None]
        covariance = (products - sums.T @ means) / counts.sum()
        covariance.diagonal().add_(SHRINKAGE * covariance.diagonal().mean() + 1e-12)
        weight = torch.linalg.solve(covariance, means.T).T
        classifier.layer.weight.detach().copy_(weight)
        classifier.layer.bias.detach().copy_(-(weight * means).sum(1) / 2)


class IdentifierOnly(Method):
    domains = ("images",)
    uses_gradients = False
    first_stage_reads = ()

    def expert(self, agent: Agent) -> Model:
        from sidelong.agent.identifiers.likelihoods import Likelihoods

        model = (
            cast(Likelihoods, agent.experts[-1]) if agent.experts else Likelihoods(agent.network_shape, [])
        )
        model.add_task(sorted(agent.stages[-1].allowed))
        return model

    def learn(self, expert: Model, agent: Agent, lesson: Lesson) -> None:
        from sidelong.agent.identifiers.likelihoods import Likelihoods
        from sidelong.models.model import apply_all

        *earlier, subspace = cast(Likelihoods, expert).subspaces
        inputs, labels = lesson.examples(lesson.size)
        subspace.fit(apply_all(subspace.describe, inputs), labels, earlier)

"""Classifiers that are solved for, with no gradient steps."""

from typing import cast

import torch
from torch import Tensor, nn

from sidelong.agent.agent import Agent
from sidelong.agent.identifiers.subspace import Subspace
from sidelong.methods.base import Lesson, Method
from sidelong.models.distributions import EXCLUDED
from sidelong.models.encoders import Floats
from sidelong.models.model import Model, apply_all


class Discriminant(Model):
    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.floats = Floats(agent.inputs)
        self.layer = nn.Linear(agent.inputs.size, agent.shape.size)

    def prepare(self, inputs: Tensor) -> tuple[Tensor, ...]:
        return (self.floats(inputs).flatten(1),)

    def finish(self, *prepared: Tensor) -> Tensor:
        return self.layer(*prepared)


class StreamingLDA(Method):
    """Hayes and Kanan 2020. Running sums make the result independent of the tasks' order."""

    SHRINKAGE = 1e-2

    def expert(self, agent: Agent) -> Model:
        return agent.experts[-1] if agent.experts else Discriminant(agent)

    @torch.no_grad()
    def learn(self, expert: Model, agent: Agent, lesson: Lesson) -> None:
        inputs, labels = lesson.examples(lesson.size)
        (features,) = expert.prepare(inputs)
        members = nn.functional.one_hot(cast(Tensor, labels), agent.shape.size).float()
        latest = {"counts": members.sum(0), "sums": members.T @ features, "products": features.T @ features}
        agent.memory = {name: agent.memory.get(name, 0) + total for name, total in latest.items()}
        counts, sums, products = (agent.memory[name].double() for name in latest)
        means = sums / counts.clamp(min=1)[:, None]
        covariance = (products - sums.T @ means) / counts.sum()
        covariance.diagonal().add_(self.SHRINKAGE * covariance.diagonal().mean() + 1e-12)
        layer, weight = cast(Discriminant, expert).layer, torch.linalg.solve(covariance, means.T).T
        layer.weight.copy_(weight)
        layer.bias.copy_(-(weight * means).sum(1) / 2)


class Likelihoods(Model):
    """Each class's highest log-likelihood under any task's subspaces."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size, self.subspaces = size, cast(list[Subspace], nn.ModuleList())
        self.classes: list[list[int]] = []

    def prepare(self, inputs: Tensor) -> tuple[Tensor, ...]:
        return (self.subspaces[0].describe(inputs),)

    def finish(self, *prepared: Tensor) -> Tensor:
        (features,) = prepared
        best = features.new_full((features.shape[0], self.size), EXCLUDED)
        for subspace, classes in zip(self.subspaces, self.classes, strict=True):
            if subspace.means.numel():
                best[:, classes] = torch.maximum(best[:, classes], subspace.by_group(features))
        return best


class IdentifierOnly(Method):
    def expert(self, agent: Agent) -> Model:
        expert = cast(Likelihoods, agent.experts[-1]) if agent.experts else Likelihoods(agent.shape.size)
        expert.subspaces.append(Subspace(agent.inputs))
        expert.classes.append(sorted(agent.stages[-1].allowed))
        return expert

    def learn(self, expert: Model, agent: Agent, lesson: Lesson) -> None:
        *earlier, subspace = cast(Likelihoods, expert).subspaces
        inputs, labels = lesson.examples(lesson.size)
        subspace.fit(apply_all(subspace.describe, inputs), labels, earlier)

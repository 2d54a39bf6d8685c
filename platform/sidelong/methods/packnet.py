"""PackNet (Mallya and Lazebnik 2018)."""

from typing import cast

import torch
from torch import Tensor, nn

from sidelong.agent.agent import Agent
from sidelong.methods.base import Lesson, Method, Training
from sidelong.models.model import Model
from sidelong.models.network import Network
from sidelong.models.pruning import keep_mask
from sidelong.models.weights import call_with

FREE = torch.iinfo(torch.int16).max


class Shared(nn.Module):
    """One network, and the stage that owns each weight of its matrices."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.matrices = [name for name, weight in network.named_parameters() if weight.ndim > 1]
        self.vectors = [name for name, weight in network.named_parameters() if weight.ndim <= 1]
        for index, name in enumerate(self.matrices):
            owners = torch.full(network.get_parameter(name).shape, FREE, dtype=torch.int16)
            self.register_buffer(f"owners{index}", owners)
        for name in self.vectors:
            network.get_parameter(name).requires_grad_(False)

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        weights = dict(self.network.named_parameters())
        return [(weights[name], self.get_buffer(f"owners{i}")) for i, name in enumerate(self.matrices)]


class Packed(Model):
    """The shared network as one stage sees it: its own weights, earlier ones frozen, and its own biases."""

    stage: Tensor

    def __init__(self, shared: Shared, stage: int) -> None:
        super().__init__()
        self.shared = shared
        self.biases = nn.ParameterList(shared.network.get_parameter(n).clone() for n in shared.vectors)
        self.register_buffer("stage", torch.tensor(stage, dtype=torch.int16))

    def prepare(self, inputs: Tensor) -> tuple[Tensor, ...]:
        return self.shared.network.prepare(inputs)

    def finish(self, *prepared: Tensor) -> Tensor:
        shared = self.shared
        weights = dict(zip(shared.vectors, self.biases, strict=True))
        for name, (weight, owners) in zip(shared.matrices, shared.layers(), strict=True):
            earlier = torch.where(owners < self.stage, weight.detach(), 0)
            weights[name] = torch.where(owners == self.stage, weight, earlier)
        return call_with(shared.network, weights, lambda: shared.network.finish(*prepared))


class PackNet(Method):
    def expert(self, agent: Agent) -> Model:
        shared = cast(Packed, agent.experts[0]).shared if agent.experts else Shared(agent.network())
        return Packed(shared, len(agent.experts))

    def learn(self, expert: Model, agent: Agent, lesson: Lesson) -> None:
        settings, stage = self.settings.packnet, len(agent.stages) - 1
        layers = cast(Packed, expert).shared.layers()
        untrained = [weight.detach().clone() for weight, _ in layers]
        for _, owners in layers:
            owners[owners == FREE] = stage
        lesson.train(expert, Training(share=1 - settings.retrain))
        for (weight, owners), start in zip(layers, untrained, strict=True):
            mine = owners == stage
            released = mine.masked_scatter(mine, ~keep_mask(weight.detach()[mine].abs(), 1 - settings.keep))
            owners[released] = FREE
            weight.detach()[released] = start[released]
        lesson.train(expert, Training(share=settings.retrain))

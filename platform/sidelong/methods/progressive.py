"""Progressive networks (Rusu et al. 2016), with lateral connections into the top."""

from typing import cast

import torch
from torch import Tensor, nn

from sidelong.agent.agent import Agent
from sidelong.methods.base import Method
from sidelong.models.model import Frozen, Model
from sidelong.models.network import new_top


class Column(Model):
    """A new bottom, under a top that also reads the features of every earlier column."""

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        network = agent.network()
        self.earlier = nn.ModuleList(Frozen(cast(nn.Module, other.bottom)) for other in agent.experts)
        self.bottom = network.bottom
        self.top = new_top(agent.shape, network.features * (len(self.earlier) + 1), network.hidden)

    def prepare(self, inputs: Tensor) -> tuple[Tensor, ...]:
        return (torch.cat([bottom(inputs) for bottom in self.earlier], 1), *self.bottom.prepare(inputs))

    def finish(self, *prepared: Tensor) -> Tensor:
        return self.top(torch.cat([self.bottom.finish(*prepared[1:]), prepared[0]], 1))


class Progressive(Method):
    def expert(self, agent: Agent) -> Model:
        return Column(agent) if agent.experts else agent.network()

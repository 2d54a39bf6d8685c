"""One network whose weights are shared out among tasks (Mallya and Lazebnik 2018)."""

from typing import Any

import torch
from torch import Tensor, nn

from sidelong.models.model import Model, State
from sidelong.models.network import Network
from sidelong.models.weights import call_with, saved_buffers

FREE = torch.iinfo(torch.int16).max


class SharedNetwork(nn.Module):
    """One network, and the stage that owns each weight of its matrices."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.matrices = [name for name, weight in network.named_parameters() if weight.ndim > 1]
        self.vectors = [name for name, weight in network.named_parameters() if weight.ndim <= 1]
        self.statistics = list(saved_buffers(network))
        for index, name in enumerate(self.matrices):
            owners = torch.full(network.get_parameter(name).shape, FREE, dtype=torch.int16)
            self.register_buffer(f"owners{index}", owners)
        for name in self.vectors:
            network.get_parameter(name).requires_grad_(False)

    def arguments(self) -> dict[str, Any]:
        return {"network": self.network}

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        """Each matrix, with its weights' owners."""
        weights = dict(self.network.named_parameters())
        return [(weights[name], self.get_buffer(f"owners{i}")) for i, name in enumerate(self.matrices)]


class Packed(Model):
    """The shared network as one stage sees it: its own weights, and earlier stages' frozen.

    Biases, and buffers such as batch-norm statistics, cannot be shared out, so each stage has its own.
    """

    stage: Tensor

    def __init__(self, shared: SharedNetwork, stage: int) -> None:
        super().__init__()
        self.shared = shared
        self.biases = nn.ParameterList(shared.network.get_parameter(name).clone() for name in shared.vectors)
        self.register_buffer("stage", torch.tensor(stage, dtype=torch.int16))
        for index, name in enumerate(shared.statistics):
            self.register_buffer(f"statistics{index}", shared.network.get_buffer(name).clone())

    def arguments(self) -> dict[str, Any]:
        return {"shared": self.shared, "stage": int(self.stage)}

    @property
    def state_size(self) -> int:
        return self.shared.network.state_size

    def step(self, inputs: Tensor, state: State | None) -> tuple[Tensor, Tensor | None]:
        shared = self.shared
        tensors = dict(zip(shared.vectors, self.biases, strict=True))
        tensors |= {name: self.get_buffer(f"statistics{i}") for i, name in enumerate(shared.statistics)}
        for name, (weight, owners) in zip(shared.matrices, shared.layers(), strict=True):
            earlier = torch.where(owners < self.stage, weight.detach(), 0)
            tensors[name] = torch.where(owners == self.stage, weight, earlier)
        return call_with(shared.network, tensors, lambda: shared.network.step(inputs, state))

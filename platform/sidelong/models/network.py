"""A network is a bottom, which makes features, under a top, which makes outputs."""

import itertools

import torch
from torch import Tensor, nn

from sidelong import catalog
from sidelong.config.parts import NetworkChoice
from sidelong.models.encoders import Layers
from sidelong.models.model import Model
from sidelong.shapes import Inputs, Shape


def _stack(widths: list[int], activation: type[nn.Module]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in itertools.pairwise(widths):
        layers += [nn.Linear(before, after), activation()]
    return nn.Sequential(*layers[:-1])


class ActorCritic(nn.Module):
    """Separate tanh heads: features [B, F] -> [B, 1 + N], the value and then the policy."""

    def __init__(self, widths: list[int], outputs: int) -> None:
        super().__init__()
        self.critic = _stack([*widths, 1], nn.Tanh)
        self.actor = _stack([*widths, outputs - 1], nn.Tanh)
        for head, last_gain in ((self.critic, 1.0), (self.actor, 0.01)):
            for layer in head:
                if isinstance(layer, nn.Linear):
                    nn.init.orthogonal_(layer.weight, last_gain if layer is head[-1] else 2**0.5)
                    nn.init.zeros_(layer.bias)

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([self.critic(features), self.actor(features)], 1)


def new_top(shape: Shape, features: int, hidden: list[int] | None) -> nn.Module:
    if shape.acts:
        return ActorCritic([features, *([64] if hidden is None else hidden)], shape.outputs)
    hidden = [min(features, 800)] if hidden is None else hidden
    return _stack([features, *hidden, shape.outputs], nn.ReLU)


def blank(inputs: Inputs, rows: int = 2) -> Tensor:
    """A batch of all-zero raw inputs."""
    return torch.zeros(rows, *inputs.shape, dtype=torch.float32 if inputs.kind == "vector" else torch.uint8)


def default_network(shape: Shape) -> NetworkChoice:
    pixels = shape.inputs.kind == "image" and (shape.acts or shape.inputs.shape[2:] > (1,))
    return NetworkChoice(name="conv" if pixels else "mlp")


class Network(Model):
    def __init__(self, shape: Shape, choice: NetworkChoice | None = None) -> None:
        super().__init__()
        choice = choice or default_network(shape)
        bottom = catalog.build(choice.name, catalog.NETWORKS, shape, **choice.options)
        self.bottom = bottom if isinstance(bottom, Model) else Layers(shape.inputs, bottom)
        with torch.no_grad():
            self.features = int(self.bottom.eval()(blank(shape.inputs)).shape[1])
        self.hidden = choice.hidden
        self.top = new_top(shape, self.features, self.hidden)

    def prepare(self, inputs: Tensor) -> tuple[Tensor, ...]:
        return self.bottom.prepare(inputs)

    def finish(self, *prepared: Tensor) -> Tensor:
        return self.top(self.bottom.finish(*prepared))

    @torch.no_grad()
    def silence(self) -> None:
        """Make every output zero."""
        heads = self.top.children() if isinstance(self.top, ActorCritic) else [self.top]
        for head in heads:
            for weight in list(head.children())[-1].parameters():
                weight.zero_()

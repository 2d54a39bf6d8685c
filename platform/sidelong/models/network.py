"""A network is an encoder, which makes features, under a head, which makes outputs."""

import itertools
from typing import Any, cast

import torch
from torch import Tensor, nn

from sidelong.config.parts import NetworkChoice
from sidelong.models.encoders import Encoder
from sidelong.models.memory import Recurrent
from sidelong.models.model import Frozen, Model, State, apply_all, step_each
from sidelong.shapes import Shape


def _dense_layers(widths: list[int], activation: type[nn.Module]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in itertools.pairwise(widths):
        layers += [nn.Linear(before, after), activation()]
    return nn.Sequential(*layers[:-1])


class Head(nn.Module):
    """Features [B, F] -> outputs [B, N].

    A policy has separate tanh layers for its value and for its actions. A classifier has ReLU layers.
    """

    def __init__(self, shape: Shape, features: int, hidden: list[int] | None) -> None:
        super().__init__()
        self.shape, self.features, self.hidden = shape, features, hidden
        if not shape.acts:
            widths = [features, *([min(features, 800)] if hidden is None else hidden)]
            self.classifier = _dense_layers([*widths, shape.outputs], nn.ReLU)
            return
        widths = [features, *([64] if hidden is None else hidden)]
        self.critic = _dense_layers([*widths, 1], nn.Tanh)
        self.actor = _dense_layers([*widths, shape.outputs - 1], nn.Tanh)
        for layers, last_gain in ((self.critic, 1.0), (self.actor, 0.01)):
            for layer in layers:
                if isinstance(layer, nn.Linear):
                    nn.init.orthogonal_(layer.weight, last_gain if layer is layers[-1] else 2**0.5)
                    nn.init.zeros_(layer.bias)

    def arguments(self) -> dict[str, Any]:
        return {"shape": self.shape, "features": self.features, "hidden": self.hidden}

    def forward(self, features: Tensor) -> Tensor:
        if self.shape.acts:
            return torch.cat([self.critic(features), self.actor(features)], 1)
        return self.classifier(features)

    @torch.no_grad()
    def zero_outputs(self) -> None:
        for layers in self.children():
            for weight in cast(nn.Sequential, layers)[-1].parameters():
                weight.zero_()


class Network(Model):
    def __init__(self, encoder: Model, head: Head) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head

    def arguments(self) -> dict[str, Any]:
        return {"encoder": self.encoder, "head": self.head}

    @property
    def state_size(self) -> int:
        return self.encoder.state_size

    def step(self, inputs: Tensor, state: State | None) -> tuple[Tensor, Tensor | None]:
        features, hidden = self.encoder.step(inputs, state)
        return self.head(features), hidden


class FrozenEncoder(Frozen):
    """Another network's encoder, with its features centred on a new task."""

    centre: Tensor

    def __init__(self, inner: nn.Module) -> None:
        super().__init__(inner)
        self.register_buffer("centre", torch.tensor(0.0))

    def centre_on(self, inputs: Tensor) -> None:
        """Subtract these inputs' mean features. An encoder made for another task leaves them far off zero."""
        self.centre = apply_all(self.inner, inputs).mean(0)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.inner(inputs) - self.centre


class Columns(Model):
    """A new encoder's features, followed by those of earlier, frozen ones (Rusu et al. 2016)."""

    def __init__(self, earlier: list[Model], own: Model) -> None:
        super().__init__()
        self.earlier = cast(list[Frozen], nn.ModuleList(Frozen(encoder) for encoder in earlier))
        self.own = own

    def arguments(self) -> dict[str, Any]:
        return {"earlier": [encoder.inner for encoder in self.earlier], "own": self.own}

    @property
    def state_size(self) -> int:
        return sum(encoder.state_size for encoder in (*self.earlier, self.own))

    def step(self, inputs: Tensor, state: State | None) -> tuple[Tensor, Tensor | None]:
        (*earlier, own), hidden = step_each([*self.earlier, self.own], inputs, state)
        return torch.cat([own, *earlier], 1), hidden


def default_network(shape: Shape) -> NetworkChoice:
    pixels = shape.inputs.kind == "image"
    in_colour = pixels and len(shape.inputs.shape) == 3 and shape.inputs.shape[2] > 1
    return NetworkChoice(name="conv" if in_colour or (pixels and shape.acts) else "mlp")


def new_network(shape: Shape, choice: NetworkChoice | None = None, memory: bool = False) -> Network:
    choice = choice or default_network(shape)
    layers = Encoder(shape, choice.name, choice.options)
    encoder = Recurrent(layers) if memory else layers
    return Network(encoder, Head(shape, encoder.features, choice.hidden))


def over_frozen_encoder(base: Network, shape: Shape) -> Network:
    """A new head on the base's encoder."""
    return Network(FrozenEncoder(base.encoder), Head(shape, base.head.features, base.head.hidden))


def beside_columns(network: Network, earlier: list[Network]) -> Network:
    """The network's encoder under a new head, which also reads the earlier networks' own encoders."""
    encoders = [
        other.encoder.own if isinstance(other.encoder, Columns) else other.encoder for other in earlier
    ]
    features = network.head.features * (len(earlier) + 1)
    return Network(
        Columns(encoders, network.encoder), Head(network.head.shape, features, network.head.hidden)
    )

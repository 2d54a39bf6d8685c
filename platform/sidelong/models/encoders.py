"""Encoders: the layers that turn inputs into features. The user's `network` names one."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from sidelong import catalog
from sidelong.models.grid import GridConv, OneHotLayer
from sidelong.models.inputs import Floats, Selection, blank
from sidelong.models.model import Model
from sidelong.models.normaliser import Normaliser
from sidelong.shapes import Shape


class Encoder(Model):
    """Raw inputs -> features [B, F], by the layers that a built-in name or `module:Name` stands for."""

    def __init__(self, shape: Shape, name: str, options: dict[str, Any]) -> None:
        super().__init__()
        self.shape, self.name, self.options = shape, name, options
        self.layers = catalog.build(name, catalog.NETWORKS, shape, **options)
        self.to_floats = _to_floats(shape, self.layers)
        with torch.no_grad():
            self.features = int(self.eval()(blank(shape.inputs)).shape[1])

    def arguments(self) -> dict[str, Any]:
        return {"shape": self.shape, "name": self.name, "options": self.options}

    def forward(self, inputs: Tensor) -> Tensor:
        return self.layers(self.to_floats(inputs)).flatten(1)


def _to_floats(shape: Shape, layers: nn.Module) -> nn.Module:
    """What comes before the layers. A `Model` takes raw inputs, and any other module takes floats."""
    if isinstance(layers, Model):
        return nn.Identity()
    floats = Floats(shape.inputs)
    if not shape.normalised:
        return floats
    return nn.Sequential(floats, Normaliser(floats(blank(shape.inputs)).shape[1:]))


class PartByPart(Model):
    """For a structured observation: each grid or image has its own encoder, and the rest share an mlp."""

    def __init__(self, shape: Shape, spatial: Callable[[Shape], nn.Module], width: int | None) -> None:
        super().__init__()
        self.branches = nn.ModuleList()
        parts = shape.inputs.parts
        for part in parts:
            if part.kind in ("grid", "image"):
                self._add(shape, Selection(shape.inputs, [part]), spatial)
        if flat := [part for part in parts if part.kind not in ("grid", "image")]:
            self._add(shape, Selection(shape.inputs, flat), lambda own: mlp(own, width))

    def _add(self, whole: Shape, selection: Selection, make: Callable[[Shape], nn.Module]) -> None:
        shape = replace(whole, inputs=selection.inputs)
        layers = make(shape)
        self.branches.append(nn.Sequential(selection, _to_floats(shape, layers), layers, nn.Flatten()))

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.cat([branch(inputs) for branch in self.branches], 1)


class OpenLayer(nn.Linear):
    """A dense ReLU layer that starts as a rotation with most of its units active.

    Frozen after one task, an ordinary layer keeps only what that task needed: on shuffled MNIST
    most of its units stay silent. This one starts large, so training bends it without closing it.
    """

    GAIN = 3.0

    def reset_parameters(self) -> None:
        nn.init.orthogonal_(self.weight, self.GAIN)
        nn.init.ones_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return (super().forward(input.flatten(1)).relu() - 1) / self.GAIN


def mlp(shape: Shape, width: int | None = None) -> nn.Module:
    inputs = shape.inputs
    if inputs.kind == "grid":
        return OneHotLayer(inputs, width or 64)
    if any(part.kind == "grid" for part in inputs.parts):
        return PartByPart(shape, lambda part: mlp(part, width), width)
    if shape.acts:
        return nn.Sequential(nn.Flatten(), nn.Linear(inputs.size, width or 64), nn.Tanh())
    return OpenLayer(inputs.size, width or 800)


def conv(shape: Shape, width: int | None = None) -> nn.Module:
    inputs = shape.inputs
    if inputs.kind == "grid":
        return GridConv(inputs, width or 16)
    if any(part.kind in ("grid", "image") for part in inputs.parts):
        return PartByPart(shape, lambda part: conv(part, width), None)
    if inputs.kind != "image":
        raise ValueError(f"conv needs images or grids, not {inputs}; use mlp")
    width = width or 32
    channels, side = (*inputs.shape, 1)[2], min(inputs.shape[:2])
    layers: list[nn.Module] = []
    for out in (width, 2 * width, 2 * width):
        stride = 1 if side <= 32 else 2 if side <= 96 else 4
        layers += [nn.Conv2d(channels, out, 2 * stride + 1, stride, stride), nn.ReLU()]
        channels, side = out, -(-side // stride)
        if side >= 4:
            layers.append(nn.MaxPool2d(2))
            side //= 2
    return nn.Sequential(*layers)

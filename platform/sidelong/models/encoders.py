"""The built-in bottoms: the layers that turn inputs into features."""

import torch
from torch import Tensor, nn

from sidelong.models.grid import GridConv, OneHotLayer
from sidelong.models.model import Model
from sidelong.shapes import Inputs, Shape


class Floats(nn.Module):
    """Raw inputs as float32: images as [B, C, H, W] from 0 to 1, and all else in its own shape."""

    divisors: Tensor

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self.inputs = inputs
        divisors = [part.divisor for part in inputs.parts for _ in range(part.length)]
        whole = 255.0 if inputs.kind == "image" else 1.0
        self.register_buffer("divisors", torch.tensor(divisors or whole), persistent=False)

    def forward(self, raw: Tensor) -> Tensor:
        x = raw.float() / self.divisors
        if self.inputs.kind != "image":
            return x
        return x[:, None] if x.ndim == 3 else x.permute(0, 3, 1, 2)


class Layers(Model):
    """Any torch module as a bottom. It is given `Floats`."""

    def __init__(self, inputs: Inputs, layers: nn.Module) -> None:
        super().__init__()
        self.floats, self.layers = Floats(inputs), layers

    def prepare(self, inputs: Tensor) -> tuple[Tensor, ...]:
        return (self.floats(inputs),)

    def finish(self, *prepared: Tensor) -> Tensor:
        return self.layers(*prepared).flatten(1)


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
    if shape.acts:
        return nn.Sequential(nn.Flatten(), nn.Linear(inputs.size, width or 64), nn.Tanh())
    return OpenLayer(inputs.size, width or 800)


def conv(shape: Shape, width: int | None = None) -> nn.Module:
    inputs = shape.inputs
    if inputs.kind == "grid":
        return GridConv(inputs, width or 16)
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

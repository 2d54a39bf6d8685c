"""The interface of every expert: a fixed part, computed once, and a part that learns."""

from collections.abc import Callable, Sequence
from typing import Self

import torch
from torch import Tensor, nn


class Model(nn.Module):
    """Maps a batch of raw inputs to outputs [B, N].

    Whatever depends on no trainable weight (an encoding, a frozen base) belongs in `prepare`, which
    the learners call once for each rollout or data set instead of once for each gradient. Of
    the tensors that it returns, the last is the one that the trainable layers take in.
    """

    def prepare(self, inputs: Tensor) -> tuple[Tensor, ...]:
        return (inputs,)

    def finish(self, *prepared: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, inputs: Tensor) -> Tensor:
        return self.finish(*self.prepare(inputs))

    def before_step(self) -> None:
        """Called before each gradient, outside the compiled graph."""

    def readings(self) -> dict[str, float]:
        """Values to log during training, such as α."""
        return {}


class Frozen(nn.Module):
    """A module that takes no gradient and never enters training mode."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return self

    def forward(self, inputs: Tensor) -> Tensor:
        return self.inner(inputs)


class TopOnly(Model):
    """A trainable top over a frozen bottom."""

    centre: Tensor

    def __init__(self, bottom: nn.Module, top: nn.Module) -> None:
        super().__init__()
        self.bottom, self.top = Frozen(bottom), top
        self.register_buffer("centre", torch.tensor(0.0))

    def centre_on(self, inputs: Tensor) -> None:
        """Subtract these inputs' mean features. A bottom made for another task leaves them far off zero."""
        self.centre = apply_all(self.bottom, inputs).mean(0)

    def prepare(self, inputs: Tensor) -> tuple[Tensor, ...]:
        return (self.bottom(inputs) - self.centre,)

    def finish(self, *prepared: Tensor) -> Tensor:
        return self.top(*prepared)


def padded(outputs: Tensor, width: int, value: float = 0.0) -> Tensor:
    """[B, N] outputs widened to [B, width], for an expert that knows fewer actions or classes."""
    missing = width - outputs.shape[1]
    return torch.nn.functional.pad(outputs, (0, missing), value=value) if missing else outputs


@torch.no_grad()
def _in_chunks(function: Callable[[Tensor], Sequence[Tensor]], inputs: Tensor, chunk: int) -> list[Tensor]:
    """The results go straight into place, so that they are never in memory twice."""
    if len(inputs) <= chunk:
        return [tensor.contiguous() for tensor in function(inputs)]
    whole: list[Tensor] = []
    for start in range(0, len(inputs), chunk):
        parts = function(inputs[start : start + chunk])
        whole = whole or [part.new_empty(len(inputs), *part.shape[1:]) for part in parts]
        for target, part in zip(whole, parts, strict=True):
            target[start : start + chunk] = part
    return whole


def prepare_all(model: Model, inputs: Tensor) -> list[Tensor]:
    """`model.prepare` on many inputs."""
    return _in_chunks(model.prepare, inputs, 4096)


def apply_all(function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """`function` on many inputs, in chunks that fit the processor's cache."""
    return _in_chunks(lambda part: [function(part)], inputs, 128)[0]

"""One gradient step, Adam included, as a single function that can be compiled whole."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sidelong.accelerate.compiler import Function, compiled
from sidelong.errors import SidelongError
from sidelong.models.weights import call_with, saved_buffers, trainable

BETAS = (0.9, 0.999)

Group = Sequence[Tensor]


class _Slots(NamedTuple):
    """Each field has one tensor for each trainable weight."""

    weights: Group
    means: Group
    squares: Group
    paths: Group
    """Empty unless paths are tracked."""


class Optimiser:
    """Minimises `loss(*groups)` over a module's trainable weights with Adam. A group is a tuple of tensors.

    Args:
        clip: The largest norm of a gradient.
        ragged: Whether the first group's tensors share a first dimension that varies between steps.
        track_path: Keep each weight's running sum of −gradient x movement in `path`.
    """

    def __init__(
        self,
        module: nn.Module,
        loss: Callable[..., Tensor],
        *,
        compile: bool = False,
        clip: float | None = None,
        epsilon: float = 1e-8,
        ragged: bool = False,
        track_path: bool = False,
    ) -> None:
        self._module, self._loss, self._epsilon = module, loss, epsilon
        self._compile, self._ragged = compile, ragged
        self._names = list(trainable(module))
        weights = [weight.detach() for weight in trainable(module).values()]
        self._slots = _Slots(
            weights,
            means=[torch.zeros_like(weight) for weight in weights],
            squares=[torch.zeros_like(weight) for weight in weights],
            paths=[torch.zeros_like(weight) for weight in weights if track_path],
        )
        self._slot_tensors = list(itertools.chain(*self._slots))
        self._clip = None if clip is None else weights[0].new_tensor(clip)
        self._scales = torch.zeros(2)
        self._write_scales = self._scales.numpy()
        self.count = 0
        self._run: Function | None = None

    @property
    def path(self) -> dict[str, Tensor]:
        return dict(zip(self._names, self._slots.paths, strict=False))

    def step(self, rate: float, *groups: Group) -> Tensor:
        """Take one step, and return the loss before it."""
        self.count += 1
        self._write_scales[0] = rate / (1 - BETAS[0] ** self.count)
        self._write_scales[1] = (1 - BETAS[1] ** self.count) ** -0.5
        tensors = (*itertools.chain(*groups), self._scales, *self._slot_tensors)
        if self._run is None:
            self._group_sizes = [len(group) for group in groups]
            self._run = self._compiled(tensors) if self._compile else self._step
        return self._run(*tensors)[0]

    def _compiled(self, example: Group) -> Function:
        """Tracing runs the model for real, so what that does to its buffers is undone."""
        before = [(buffer, buffer.clone()) for buffer in saved_buffers(self._module).values()]
        run = compiled(self._step, example, self._group_sizes[0] if self._ragged else 0)
        for buffer, value in before:
            buffer.copy_(value)
        return run

    def _step(self, *tensors: Tensor) -> Group:
        remaining = iter(tensors)
        groups = [tuple(itertools.islice(remaining, size)) for size in self._group_sizes]
        scales = next(remaining)
        slots = _Slots(*(tuple(itertools.islice(remaining, len(slot))) for slot in self._slots))
        with torch.enable_grad():
            leaves = [weight.detach().requires_grad_() for weight in slots.weights]
            swaps = dict(zip(self._names, leaves, strict=True))
            loss = call_with(self._module, swaps, lambda: self._loss(*groups))
            gradients = torch.autograd.grad(loss, leaves, materialize_grads=True)
        if self._clip is not None:
            norm = torch.stack([gradient.square().sum() for gradient in gradients]).sum().sqrt()
            shrink = (self._clip / (norm + 1e-6)).clamp(max=1)
            gradients = tuple(gradient * shrink for gradient in gradients)
        rate, bias_correction = scales[0], scales[1]
        for index, gradient in enumerate(gradients):
            mean = slots.means[index].mul_(BETAS[0]).add_(gradient, alpha=1 - BETAS[0])
            square = slots.squares[index].mul_(BETAS[1]).add_(gradient * gradient, alpha=1 - BETAS[1])
            move = (mean * rate).div_(square.sqrt().mul_(bias_correction).add_(self._epsilon))
            slots.weights[index].sub_(move)
            if slots.paths:
                slots.paths[index].add_(gradient * move)
        return (loss.detach(),)

    def _changing(self) -> dict[str, Tensor]:
        slots = {f"slot.{index}": tensor for index, tensor in enumerate(self._slot_tensors)}
        return slots | {f"buffer.{name}": tensor for name, tensor in saved_buffers(self._module).items()}

    def state(self) -> dict[str, Tensor]:
        """A copy of all that training changes: the weights, the module's buffers and Adam's memory."""
        tensors = {name: tensor.cpu().clone() for name, tensor in self._changing().items()}
        return tensors | {"count": torch.tensor(self.count)}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.count = int(state["count"])
        for name, tensor in self._changing().items():
            tensor.copy_(state[name])


def finite(loss: Tensor) -> float:
    """The loss as a number, unless training has diverged."""
    value = float(loss)
    if not math.isfinite(value):
        raise SidelongError(
            f"training diverged: the loss is {value}. Lower the learning rate, and check that "
            "inputs and rewards are finite."
        )
    return value

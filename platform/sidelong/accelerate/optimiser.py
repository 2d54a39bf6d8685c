"""One gradient step, Adam included, as a single function that can be compiled whole."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from sidelong.accelerate.compiler import Function, compiled
from sidelong.errors import SidelongError
from sidelong.models.weights import call_with, trainable

BETAS = (0.9, 0.999)


class Optimiser:
    """Minimises `loss(*batch)` over a module's trainable weights with Adam.

    Args:
        clip: The largest norm of a gradient.
        fixed: If given, only this many last tensors of a batch keep their size. The others share
            a first dimension that varies.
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
        fixed: int | None = None,
        track_path: bool = False,
    ) -> None:
        self._module, self._loss, self._epsilon = module, loss, epsilon
        self._weights = {name: weight.detach() for name, weight in trainable(module).items()}
        self._compile, self._fixed = compile, fixed
        weights = list(self._weights.values())
        self._means = [torch.zeros_like(weight) for weight in weights]
        self._squares = [torch.zeros_like(weight) for weight in weights]
        self._paths = [torch.zeros_like(weight) for weight in weights if track_path]
        self._state = [*weights, *self._means, *self._squares, *self._paths]
        self._clip = None if clip is None else weights[0].new_tensor(clip)
        self._scales = torch.zeros(2)
        self._write_scales = self._scales.numpy()
        self.count = 0
        self._run: Function | None = None

    @property
    def path(self) -> dict[str, Tensor]:
        return dict(zip(self._weights, self._paths, strict=False))

    def step(self, rate: float, *batch: Tensor) -> Tensor:
        """Take one step, and return the loss before it."""
        self.count += 1
        self._write_scales[0] = rate / (1 - BETAS[0] ** self.count)
        self._write_scales[1] = (1 - BETAS[1] ** self.count) ** -0.5
        arguments = (*batch, self._scales, *self._state)
        if self._run is None:
            ragged = 0 if self._fixed is None else len(batch) - self._fixed
            self._run = compiled(self._step, arguments, ragged) if self._compile else self._step
        return self._run(*arguments)[0]

    def _step(self, *arguments: Tensor) -> Sequence[Tensor]:
        count = len(self._weights)
        *batch, scales = arguments[: -len(self._state)]
        state = arguments[-len(self._state) :]
        weights, means, squares, paths = (state[i * count : (i + 1) * count] for i in range(4))
        with torch.enable_grad():
            leaves = [weight.detach().requires_grad_() for weight in weights]
            swaps = dict(zip(self._weights, leaves, strict=True))
            loss = call_with(self._module, swaps, lambda: self._loss(*batch))
            gradients = torch.autograd.grad(loss, leaves, materialize_grads=True)
        if self._clip is not None:
            norm = torch.stack([gradient.square().sum() for gradient in gradients]).sum().sqrt()
            shrink = (self._clip / (norm + 1e-6)).clamp(max=1)
            gradients = tuple(gradient * shrink for gradient in gradients)
        rate, correction = scales[0], scales[1]
        for index, gradient in enumerate(gradients):
            mean = means[index].mul_(BETAS[0]).add_(gradient, alpha=1 - BETAS[0])
            square = squares[index].mul_(BETAS[1]).add_(gradient * gradient, alpha=1 - BETAS[1])
            move = (mean * rate).div_(square.sqrt().mul_(correction).add_(self._epsilon))
            weights[index].sub_(move)
            if paths:
                paths[index].add_(gradient * move)
        return (loss.detach(),)

    def state(self) -> dict[str, Tensor]:
        """A copy of the weights and of Adam's memory."""
        tensors = {str(index): tensor.cpu().clone() for index, tensor in enumerate(self._state)}
        return tensors | {"count": torch.tensor(self.count)}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.count = int(state["count"])
        for index, tensor in enumerate(self._state):
            tensor.copy_(state[str(index)])


def finite(loss: Tensor) -> float:
    """The loss as a number, unless training has diverged."""
    value = float(loss)
    if not math.isfinite(value):
        raise SidelongError(
            f"training diverged: the loss is {value}. Lower the learning rate, and check that "
            "inputs and rewards are finite."
        )
    return value

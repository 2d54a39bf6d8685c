"""Reading, replacing and comparing a module's tensors."""

import hashlib
from collections.abc import Callable, Mapping
from typing import TypeVar

import torch
from torch import Tensor, nn

T = TypeVar("T")


def trainable(module: nn.Module) -> dict[str, Tensor]:
    return {name: weight for name, weight in module.named_parameters() if weight.requires_grad}


def snapshot(module: nn.Module) -> dict[str, Tensor]:
    """A copy of the trainable weights."""
    return {name: weight.detach().clone() for name, weight in trainable(module).items()}


def stored(module: nn.Module) -> dict[str, Tensor]:
    """The module's own tensors that are saved, each under its first name only."""
    first: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in module.state_dict(keep_vars=True).items():
        first.setdefault(id(tensor), (name, tensor))
    return dict(first.values())


def saved_buffers(module: nn.Module) -> dict[str, Tensor]:
    """Those of the saved tensors that take no gradient steps, such as batch-norm statistics."""
    return {name: tensor for name, tensor in stored(module).items() if not isinstance(tensor, nn.Parameter)}


def assign(module: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Replace the named tensors. A buffer may change its shape, as a fitted one does."""
    own = stored(module)
    for name, tensor in tensors.items():
        if name not in own:
            raise ValueError(f"the network has no tensor {name!r}")
        if isinstance(own[name], nn.Parameter) and own[name].shape != tensor.shape:
            raise ValueError(f"{name} has shape {list(tensor.shape)}, not {list(own[name].shape)}")
        own[name].data = tensor.to(own[name].device, copy=True)


def fingerprint(module: nn.Module) -> bytes:
    digest = hashlib.sha256(type(module).__name__.encode())
    for name, tensor in stored(module).items():
        digest.update(name.encode())
        digest.update(tensor.detach().cpu().contiguous().numpy().data)
    return digest.digest()


class _Caller(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, function: Callable[[], T]) -> T:
        return function()


def call_with(module: nn.Module, tensors: Mapping[str, Tensor], function: Callable[[], T]) -> T:
    """Call `function` while the module's named weights are replaced by `tensors`."""
    swaps = {f"inner.{name}": tensor for name, tensor in tensors.items()}
    return torch.func.functional_call(_Caller(module), swaps, (function,))

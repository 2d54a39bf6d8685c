"""The interface of every model: from inputs and a state, to outputs and the next state."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn


class State(NamedTuple):
    """What a recurrent model remembers of B episodes."""

    hidden: Tensor
    """[B, S]. It is zeros at an episode's start."""
    starts: Tensor | None = None
    """[B, T], if the inputs are B sequences of T steps, one after another: where a new episode begins."""


Step = Callable[[Tensor, State | None], tuple[Tensor, Tensor | None]]
"""The signature of `Model.step`."""


class Model(nn.Module):
    """Maps a batch of raw inputs to outputs [B, N].

    A model with no memory overrides `forward`, like any torch module. One that has a memory, or is made
    of other models that may, overrides `step` and `state_size` instead.
    """

    @property
    def state_size(self) -> int:
        return 0

    def forward(self, inputs: Tensor) -> Tensor:
        """The outputs, with each input taken as the first of an episode."""
        if type(self).step is Model.step:
            raise NotImplementedError(f"{type(self).__name__} must define `forward` or `step`")
        return self.step(inputs, None)[0]

    def step(self, inputs: Tensor, state: State | None) -> tuple[Tensor, Tensor | None]:
        """The outputs, and the next hidden state [B, S] if the model has one."""
        return self(inputs), None

    def before_step(self) -> None:
        """Called before each gradient, outside the compiled graph."""

    def readings(self) -> dict[str, float]:
        """Values to log during training, such as α."""
        return {}


class Fixed(Model):
    """A part whose output depends on its input alone, and which training never changes."""


class Frozen(Fixed):
    """A module that takes no gradient and never enters training mode."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner: Any = inner.requires_grad_(False).eval()

    def arguments(self) -> dict[str, Any]:
        return {"inner": self.inner}

    @property
    def state_size(self) -> int:
        return self.inner.state_size if isinstance(self.inner, Model) else 0

    def train(self, mode: bool = True) -> Self:
        return self

    def forward(self, inputs: Tensor) -> Tensor:
        return self.inner(inputs)

    def step(self, inputs: Tensor, state: State | None) -> tuple[Tensor, Tensor | None]:
        return self.inner.step(inputs, state) if self.state_size else (self(inputs), None)


def frozen_copy(model: Model) -> Model:
    """The model as it is now. Its fixed parts are shared and not copied, since they cannot change."""
    shared = {id(part): part for part in model.modules() if isinstance(part, Fixed)}
    return copy.deepcopy(model, shared).requires_grad_(False).eval()


def step_each(
    models: Sequence[Model], inputs: Tensor, state: State | None
) -> tuple[list[Tensor], Tensor | None]:
    """Step several models on the same inputs. Their hidden states lie side by side, in order."""
    outputs, hiddens, offset = [], [], 0
    for model in models:
        own_state = None
        if state is not None and model.state_size:
            own_state = state._replace(hidden=state.hidden[:, offset : offset + model.state_size])
            offset += model.state_size
        output, hidden = model.step(inputs, own_state)
        outputs.append(output)
        if hidden is not None:
            hiddens.append(hidden)
    return outputs, torch.cat(hiddens, 1) if hiddens else None


def padded(outputs: Tensor, width: int, value: float = 0.0) -> Tensor:
    """[B, N] outputs widened to [B, width], for an expert that knows fewer actions or classes."""
    missing = width - outputs.shape[1]
    return torch.nn.functional.pad(outputs, (0, missing), value=value) if missing else outputs


@torch.no_grad()
def apply_all(function: Callable[[Tensor], Tensor], inputs: Tensor, chunk: int = 128) -> Tensor:
    """`function` on many inputs, in chunks that fit the processor's cache."""
    first = function(inputs[:chunk])
    if len(inputs) <= chunk:
        return first.contiguous()
    # The results go straight into place, so that they are never in memory twice.
    outputs = first.new_empty(len(inputs), *first.shape[1:])
    outputs[:chunk] = first
    for start in range(chunk, len(inputs), chunk):
        outputs[start : start + chunk] = function(inputs[start : start + chunk])
    return outputs

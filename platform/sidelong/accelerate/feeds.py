"""How a learner's minibatches reach its model.

`Feed` is the plain way. The others give the same outputs and gradients with less work, and neither
the model nor the learner knows which is in use.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sidelong.accelerate.repeats import distinct, distinct_by_row, row_hashes
from sidelong.models.model import Fixed, apply_all

Forward = Callable[[Tensor], Tensor]


class Minibatch(NamedTuple):
    rows: tuple[Tensor, ...]
    """The inputs, and then whatever was computed from them ahead. They share their first dimension."""
    places: tuple[Tensor, ...] = ()
    """If repeated inputs were left out: for each of the minibatch's inputs, its place in `rows`."""

    @property
    def layer_inputs(self) -> Tensor:
        """What the first trainable layer takes in."""
        return self.rows[-1]


class Feed:
    ragged = False
    """Whether the length of `Minibatch.rows` varies."""

    def load(self, inputs: Tensor) -> None:
        """Take the inputs that the next minibatches are drawn from."""
        self._columns = [inputs]

    def select(self, rows: Tensor) -> tuple[Tensor, ...]:
        return tuple(column.index_select(0, rows) for column in self._columns)

    def minibatches(self, rows: Tensor) -> Iterator[Minibatch]:
        """One for each row of these indices [M, B] into the loaded inputs."""
        return (Minibatch(self.select(chosen)) for chosen in rows)

    @contextlib.contextmanager
    def run(self, forward: Forward, minibatch: Minibatch) -> Iterator[tuple[Tensor, Tensor]]:
        """A minibatch's inputs and outputs. Its loss is to be computed inside the block."""
        inputs = minibatch.rows[0]
        yield inputs, forward(inputs)


class Precomputing(Feed):
    """Runs a model's `Fixed` parts, such as a frozen base, once for all inputs instead of once an epoch."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._parts: list[Fixed] | None = None

    def load(self, inputs: Tensor) -> None:
        if self._parts is None:
            self._parts = _fixed_readers(self._model, inputs[:2])
        self._columns = [inputs, *(apply_all(part, inputs, chunk=4096) for part in self._parts)]

    @contextlib.contextmanager
    def run(self, forward: Forward, minibatch: Minibatch) -> Iterator[tuple[Tensor, Tensor]]:
        inputs, *results = minibatch.rows
        with contextlib.ExitStack() as stack:
            for part, result in zip(self._parts or [], results, strict=True):
                stack.enter_context(_answering(part, inputs, result))
            yield inputs, forward(inputs)


class SkippingRepeats(Feed):
    """Passes an input that recurs in a minibatch through the model once."""

    ragged = True

    def __init__(self, inner: Feed) -> None:
        self._inner = inner

    def load(self, inputs: Tensor) -> None:
        first, self._kinds = distinct(row_hashes(inputs.cpu().numpy()))
        self._count = len(first)
        self._inner.load(inputs.index_select(0, torch.from_numpy(first).to(inputs.device)))

    def minibatches(self, rows: Tensor) -> Iterator[Minibatch]:
        kinds: np.ndarray = self._kinds[rows.cpu().numpy()]
        needed, places, counts = distinct_by_row(kinds, self._count)
        each_needed = torch.from_numpy(needed).to(rows.device).split(counts)
        for chosen, own_places in zip(each_needed, torch.from_numpy(places).to(rows.device), strict=True):
            yield Minibatch(self._inner.select(chosen), (own_places,))

    @contextlib.contextmanager
    def run(self, forward: Forward, minibatch: Minibatch) -> Iterator[tuple[Tensor, Tensor]]:
        (places,) = minibatch.places
        with self._inner.run(forward, minibatch) as (inputs, outputs):
            yield inputs.index_select(0, places), outputs.index_select(0, places)


def fastest_feed(model: nn.Module, inputs_repeat: bool) -> Feed:
    """With batch normalisation or dropout, equal inputs do not act as one, so repeats are kept."""
    mixing = (nn.modules.batchnorm._BatchNorm, nn.modules.dropout._DropoutNd, nn.RReLU)
    treats_rows_alike = not any(isinstance(part, mixing) for part in model.modules())
    return (
        SkippingRepeats(Precomputing(model)) if inputs_repeat and treats_rows_alike else Precomputing(model)
    )


@torch.no_grad()
def _fixed_readers(model: nn.Module, example: Tensor) -> list[Fixed]:
    """The outermost `Fixed` parts that the model calls on its own inputs, in the order that it does."""
    found: list[Fixed] = []

    def note(part: Fixed, arguments: tuple[Tensor, ...]) -> None:
        is_inside_another = any(part in other.modules() for other in found)
        if arguments and arguments[0] is example and not is_inside_another:
            found.append(part)

    hooks = [part.register_forward_pre_hook(note) for part in model.modules() if isinstance(part, Fixed)]
    try:
        model.eval()(example)
    finally:
        for hook in hooks:
            hook.remove()
    return found


@contextlib.contextmanager
def _answering(part: Fixed, inputs: Tensor, result: Tensor) -> Iterator[None]:
    """Have the part give `result` when it is called on `inputs`, and work as usual on anything else."""
    usual = part.forward
    vars(part)["forward"] = lambda given: result if given is inputs else usual(given)
    try:
        yield
    finally:
        del vars(part)["forward"]

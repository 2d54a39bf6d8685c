"""Drop transfer (Lee et al. 2017)."""

from torch import Tensor

from sidelong.models.model import Model
from sidelong.models.weights import call_with, snapshot


class DropTransfer(Model):
    """Dropout towards the last task's weights instead of towards zero, one unit at a time."""

    def __init__(self, inner: Model, chance: float) -> None:
        super().__init__()
        self.inner, self.chance, self.start = inner, chance, snapshot(inner)
        self.gates = {
            name: weight.new_ones(len(weight), *[1] * (weight.ndim - 1))
            for name, weight in self.start.items()
            if weight.ndim > 1
        }

    def before_step(self) -> None:
        for gate in self.gates.values():
            gate.bernoulli_(1 - self.chance).div_(1 - self.chance)

    def forward(self, inputs: Tensor) -> Tensor:
        now = dict(self.inner.named_parameters())
        mixed = {name: self.start[name].lerp(now[name], gate) for name, gate in self.gates.items()}
        return call_with(self.inner, mixed, lambda: self.inner(inputs))

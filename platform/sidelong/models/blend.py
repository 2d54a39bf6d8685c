"""Side-tuning (Zhang et al. 2020), with α on the side as in Perper and Srinivasan."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from sidelong.models.model import Frozen, Model, State, padded, step_each
from sidelong.models.network import Network
from sidelong.models.variational import Variational


def alpha_blend(base: Tensor, side: Tensor, alpha: Tensor) -> Tensor:
    """R = (1 − α) B + α S."""
    return (1 - alpha) * base + alpha * side


class Blend(Model):
    """A side network blended with frozen ones.

    With several frozen networks, B is their mean under learned softmax shares.

    Args:
        frozen: Networks with outputs, or encoders with features if `features` is set.
        alpha: The side's share, or None to learn it through a sigmoid.
    """

    def __init__(
        self, frozen: Sequence[nn.Module], side: Network, alpha: float | None, features: bool = False
    ) -> None:
        super().__init__()
        self.frozen = cast(list[Frozen], nn.ModuleList(Frozen(network) for network in frozen))
        self.side, self.features, self.fixed_alpha = side, features, alpha
        self.share = nn.Parameter(torch.tensor(alpha or 0.0), requires_grad=alpha is None)
        self.among = nn.Parameter(torch.zeros(len(frozen))) if len(frozen) > 1 else None

    def arguments(self) -> dict[str, Any]:
        frozen = [network.inner for network in self.frozen]
        return {"frozen": frozen, "side": self.side, "alpha": self.fixed_alpha, "features": self.features}

    @property
    def alpha(self) -> Tensor:
        return self.share.sigmoid() if self.fixed_alpha is None else self.share

    @property
    def state_size(self) -> int:
        return sum(network.state_size for network in self.frozen) + self.side.state_size

    def step(self, inputs: Tensor, state: State | None) -> tuple[Tensor, Tensor | None]:
        learning = self.side.encoder if self.features else self.side
        (*frozen, side), hidden = step_each([*self.frozen, learning], inputs, state)
        blend = alpha_blend(padded(self._base(frozen), side.shape[1]), side, self.alpha)
        return self.side.head(blend) if self.features else blend, hidden

    def _base(self, outputs: list[Tensor]) -> Tensor:
        if self.among is None:
            return outputs[0]
        width = max(output.shape[1] for output in outputs)
        stacked = torch.stack([padded(output, width) for output in outputs], 2)
        return (stacked * self.among.softmax(0)).sum(2)

    def readings(self) -> dict[str, float]:
        return {"alpha": float(self.alpha.detach())}


def blend_of(model: Model) -> Blend | None:
    """The blend that an expert is, or gives a posterior to."""
    inner = model.inner if isinstance(model, Variational) else model
    return inner if isinstance(inner, Blend) else None

"""Side-tuning (Zhang et al. 2020), with α on the side as in Perper and Srinivasan."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sidelong.models.model import Frozen, Model, padded
from sidelong.models.network import Network


def alpha_blend(base: Tensor, side: Tensor, alpha: Tensor) -> Tensor:
    """R = (1 − α) B + α S."""
    return (1 - alpha) * base + alpha * side


class Blend(Model):
    """A side network blended with frozen ones.

    With several frozen networks, B is their mean under learned softmax shares.

    Args:
        frozen: Networks with outputs, or bottoms with features if `features` is set.
        alpha: The side's share, or None to learn it through a sigmoid.
    """

    def __init__(
        self, frozen: Sequence[nn.Module], side: Network, alpha: float | None, features: bool = False
    ) -> None:
        super().__init__()
        self.frozen = nn.ModuleList(Frozen(network) for network in frozen)
        self.side, self.features, self.learned = side, features, alpha is None
        self.share = nn.Parameter(torch.tensor(alpha or 0.0), requires_grad=self.learned)
        self.among = nn.Parameter(torch.zeros(len(frozen))) if len(frozen) > 1 else None

    @property
    def alpha(self) -> Tensor:
        return self.share.sigmoid() if self.learned else self.share

    def prepare(self, inputs: Tensor) -> tuple[Tensor, ...]:
        outputs = [network(inputs) for network in self.frozen]
        if self.among is None:
            return (outputs[0], *self.side.prepare(inputs))
        width = max(output.shape[1] for output in outputs)
        return (torch.stack([padded(output, width) for output in outputs], 2), *self.side.prepare(inputs))

    def finish(self, *prepared: Tensor) -> Tensor:
        base = prepared[0] if self.among is None else (prepared[0] * self.among.softmax(0)).sum(2)
        if self.features:
            return self.side.top(alpha_blend(base, self.side.bottom.finish(*prepared[1:]), self.alpha))
        side = self.side.finish(*prepared[1:])
        return alpha_blend(padded(base, side.shape[1]), side, self.alpha)

    def readings(self) -> dict[str, float]:
        return {"alpha": float(self.alpha.detach())}

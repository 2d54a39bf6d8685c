"""The interface of every identifier."""

from collections.abc import Callable, Sequence
from typing import Self

import torch
from torch import Tensor, nn

from sidelong.models.inputs import Floats
from sidelong.models.model import apply_all
from sidelong.shapes import Inputs

FALSE_ALARMS = 0.02
"""The share of a task's own inputs that fall below its threshold."""


class Identifier(nn.Module):
    """Scores how well inputs fit one task. The agent follows the task with the highest score.

    A subclass writes `fit` and `forward`, and keeps what it learns in parameters or buffers.
    """

    threshold: Tensor

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self.inputs, self.floats = inputs, Floats(inputs)
        self.register_buffer("threshold", torch.tensor(0.0))

    def describe(self, raw: Tensor) -> Tensor:
        """Features [B, D]. They must not depend on the task: one call serves all the identifiers."""
        return self.floats(raw).flatten(1)

    def fit(self, features: Tensor, labels: Tensor | None, earlier: Sequence["Identifier"]) -> None:
        """Learn from one task's features [N, D], and its class labels [N] if it has any."""
        raise NotImplementedError

    def forward(self, features: Tensor) -> Tensor:
        """Evidence [B] for this task, like a log-likelihood."""
        raise NotImplementedError

    @classmethod
    def together(cls, identifiers: Sequence[Self]) -> Callable[[Tensor], Tensor]:
        """From features to each of these identifiers' evidence [B, T]. Override it to do so in one pass."""
        return lambda features: torch.stack([each(features) for each in identifiers], 1)

    def learn(self, raw: Tensor, labels: Tensor | None, earlier: Sequence["Identifier"]) -> None:
        """Fit on most of the inputs, and set the "none of my tasks" threshold on the rest."""
        order = torch.randperm(len(raw), device=raw.device)
        held = min(2000, len(raw) // 10)
        features = apply_all(self.describe, raw[order])
        self.fit(features[held:], None if labels is None else labels[order[held:]], earlier)
        evidence = apply_all(self.eval(), features[:held] if held else features)
        self.threshold = evidence.quantile(FALSE_ALARMS, interpolation="lower")

"""A memory of the episode so far."""

from typing import Any

import torch
from torch import Tensor, nn

from sidelong.models.encoders import Encoder
from sidelong.models.model import Model, State


class Recurrent(Model):
    """An encoder's features, followed by the hidden state of a GRU that reads them."""

    def __init__(self, encoder: Encoder, width: int = 64) -> None:
        super().__init__()
        self.encoder = encoder
        self.cell = nn.GRUCell(encoder.features, width)
        self.features = encoder.features + width

    def arguments(self) -> dict[str, Any]:
        return {"encoder": self.encoder, "width": self.state_size}

    @property
    def state_size(self) -> int:
        return self.cell.hidden_size

    def step(self, inputs: Tensor, state: State | None) -> tuple[Tensor, Tensor]:
        features = self.encoder(inputs)
        hidden, starts = state or State(features.new_zeros(features.shape[0], self.state_size))
        if starts is None:
            hidden = self.cell(features, hidden)
            return torch.cat([features, hidden], 1), hidden
        remembered = []
        sequences = features.unflatten(0, starts.shape)
        for step_features, is_start in zip(sequences.unbind(1), starts.unbind(1), strict=True):
            hidden = self.cell(step_features, torch.where(is_start[:, None], 0, hidden))
            remembered.append(hidden)
        return torch.cat([features, torch.stack(remembered, 1).flatten(0, 1)], 1), hidden

"""What identifiers are shown of an observation."""

import torch
from torch import Tensor, nn

from sidelong.models.inputs import Selection
from sidelong.shapes import Inputs


class IdentifierView(nn.Module):
    """Never a mission, which would give the task away. Of an observation that holds a grid, the grid.

    Attributes:
        tracks_change: Whether it adds how a vector changed in the last step, which reveals dynamics.
        inputs: What it gives.
    """

    def __init__(self, inputs: Inputs, acts: bool) -> None:
        super().__init__()
        grids = [part for part in inputs.parts if part.kind == "grid"]
        shown = grids[:1] or [part for part in inputs.parts if part.kind != "mission"]
        self.selection = Selection(inputs, shown) if grids or len(shown) < len(inputs.parts) else None
        self.inputs = self.selection.inputs if self.selection else inputs
        self.tracks_change = acts and self.inputs.kind == "vector"
        if self.tracks_change:
            self.inputs = Inputs("vector", (2 * self.inputs.size,), 2 * self.inputs.parts)

    def forward(self, observations: Tensor, previous: Tensor) -> Tensor:
        now = self.selection(observations) if self.selection else observations
        if not self.tracks_change:
            return now
        before = self.selection(previous) if self.selection else previous
        return torch.cat([now, now - before], 1)

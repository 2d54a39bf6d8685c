"""A classifier with no hidden layer."""

from typing import Any

from torch import Tensor, nn

from sidelong.models.inputs import Floats
from sidelong.models.model import Model
from sidelong.shapes import Shape


class LinearClassifier(Model):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape, self.floats = shape, Floats(shape.inputs)
        self.layer = nn.Linear(shape.inputs.size, shape.size)

    def arguments(self) -> dict[str, Any]:
        return {"shape": self.shape}

    def features(self, inputs: Tensor) -> Tensor:
        return self.floats(inputs).flatten(1)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.layer(self.features(inputs))

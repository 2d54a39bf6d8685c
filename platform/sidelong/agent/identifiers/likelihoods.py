"""The subspace identifier as a classifier in its own right."""

from typing import Any, cast

import torch
from torch import Tensor, nn

from sidelong.agent.identifiers.subspace import Subspace
from sidelong.models.distributions import EXCLUDED
from sidelong.models.model import Model
from sidelong.shapes import Shape


class Likelihoods(Model):
    """Each class's highest log-likelihood under any task's subspaces.

    Args:
        classes: Those of each task so far.
    """

    def __init__(self, shape: Shape, classes: list[list[int]]) -> None:
        super().__init__()
        self.shape, self.classes = shape, list[list[int]]()
        self.subspaces = cast(list[Subspace], nn.ModuleList())
        for own in classes:
            self.add_task(own)

    def arguments(self) -> dict[str, Any]:
        return {"shape": self.shape, "classes": self.classes}

    def add_task(self, classes: list[int]) -> None:
        self.subspaces.append(Subspace(self.shape.inputs))
        self.classes.append(classes)

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.subspaces[0].describe(inputs)
        best = features.new_full((features.shape[0], self.shape.size), EXCLUDED)
        for subspace, classes in zip(self.subspaces, self.classes, strict=True):
            if subspace.means.numel():
                best[:, classes] = torch.maximum(best[:, classes], subspace.by_group(features))
        return best

"""What an agent is made of."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor, nn

from sidelong import catalog
from sidelong.config.parts import IdentifierChoice, NetworkChoice
from sidelong.config.variant import Recipe
from sidelong.models.backbone import Backbone
from sidelong.models.model import Frozen, Model
from sidelong.models.network import Network, blank
from sidelong.models.pretrained_policy import Policy
from sidelong.shapes import Inputs, Shape

if TYPE_CHECKING:
    from sidelong.agent.identifiers.base import Identifier


@dataclass(frozen=True)
class Stage:
    """All that is needed to build one stage's expert again, without its weights."""

    task: str
    allowed: tuple[int, ...]
    """The task's classes or discrete actions."""
    shape: Shape
    recipe: Recipe


class Agent(nn.Module):
    """The experts and identifiers of every stage so far.

    Attributes:
        experts: One for each stage. A method with a single network lists it at every stage.
        identifiers: One for each stage, or none if the method has a single network.
        memory: Whatever else a method carries to later stages, such as Fisher information.
        base: A pretrained policy, or an image model whose features replace the images.
    """

    def __init__(self, shape: Shape, base: dict[str, Any] | None = None) -> None:
        super().__init__()
        self.shape, self.base_description = shape, base
        self.classes: list[str] = []
        self.stages: list[Stage] = []
        self.memory: dict[str, Tensor] = {}
        self.base = Frozen((Policy if shape.acts else Backbone)(base, shape)) if base else None
        self.experts = cast(list[Model], nn.ModuleList())
        self.identifiers = cast("list[Identifier]", nn.ModuleList())
        self.inputs = shape.inputs
        if self.base and not shape.acts:
            self.inputs = Inputs("vector", (self.base(blank(shape.inputs)).shape[1],))

    @property
    def tasks(self) -> dict[str, int]:
        """Each task learned, in the order first met, with the latest stage that learned it."""
        return {stage.task: index for index, stage in enumerate(self.stages)}

    @property
    def routed(self) -> bool:
        return catalog.method_traits(self.stages[-1].recipe.method).routed

    @property
    def network_shape(self) -> Shape:
        return replace(self.shape, inputs=self.inputs)

    def network(self, choice: NetworkChoice | None = None) -> Network:
        """A new network: of the experiment's kind, unless another is chosen."""
        return Network(self.network_shape, choice or self.stages[0].recipe.network)

    def allowed(self, stage: int) -> tuple[int, ...]:
        """What the expert of a stage chooses among when it is told nothing about the task."""
        stages = [self.stages[stage]] if self.routed else self.stages[: stage + 1]
        return tuple(sorted({choice for each in stages for choice in each.allowed}))

    def encode(self, raw: Tensor) -> Tensor:
        """Raw inputs as the experts take them."""
        return self.base(raw) if self.base and not self.shape.acts else raw

    def method(self) -> Any:
        """The method of the newest stage."""
        recipe = self.stages[-1].recipe
        return catalog.build(recipe.method, catalog.METHODS, recipe)

    def grow(self, stage: Stage) -> Model:
        """Add a stage with an untrained expert, and return the expert."""
        self.shape = stage.shape
        self.stages.append(stage)
        expert = self.method().expert(self)
        if not isinstance(expert, Model):
            raise TypeError(f"{stage.recipe.method} must make a sidelong.models.model.Model")
        self.experts.append(expert)
        self.eval()
        return expert

    def add_identifier(self) -> "Identifier":
        """Add an unfitted identifier for the next stage that lacks one."""
        inputs = self.inputs
        if self.tracks_change:
            inputs = Inputs("vector", (2 * inputs.size,), 2 * inputs.parts)
        default = IdentifierChoice(name="mixture" if inputs.kind == "grid" else "subspace")
        choice = self.stages[len(self.identifiers)].recipe.identifier or default
        self.identifiers.append(catalog.build(choice.name, catalog.IDENTIFIERS, inputs, **choice.options))
        return self.identifiers[-1].eval()

    @property
    def tracks_change(self) -> bool:
        """Whether identifiers also see how the observation changed, which is what reveals dynamics."""
        return self.shape.acts and self.inputs.kind == "vector"

    def clues(self, observations: Tensor, previous: Tensor) -> Tensor:
        """What the identifiers see of one step."""
        return torch.cat([observations, observations - previous], 1) if self.tracks_change else observations

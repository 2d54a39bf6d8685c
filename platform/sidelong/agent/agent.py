"""What an agent is made of: a frozen base, a pool of experts, and the stages that taught them."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn

from sidelong import catalog
from sidelong.adapters import Adapter
from sidelong.agent.identifiers.base import Identifier
from sidelong.agent.identifiers.view import IdentifierView
from sidelong.agent.pool import Expert, Pool
from sidelong.config.parts import IdentifierChoice, NetworkChoice
from sidelong.config.variant import Recipe
from sidelong.models.backbone import Backbone
from sidelong.models.inputs import blank
from sidelong.models.model import Frozen, Model
from sidelong.models.network import Network, new_network
from sidelong.models.pretrained_policy import Policy
from sidelong.shapes import Inputs, Shape


@dataclass
class Stage:
    """One task, as it was taught."""

    task: str
    allowed: tuple[int, ...]
    """The task's classes or discrete actions."""
    shape: Shape
    recipe: Recipe
    identity: str = ""
    """Stands for what the task is made from, which tells a returning task from another of its name."""
    adapter: Adapter | None = None
    """Between the environment's own observations and actions and the agent's."""
    expert: int | None = None
    """The id of the expert that answers for the task."""


class Agent(nn.Module):
    """All that has been learned so far.

    Attributes:
        base: A pretrained policy, or an image model whose features replace the images.
        routed: Whether identifiers choose among the experts. If not, the pool holds a single one.
        built_by_method: Whether a user's method makes the models, so that only it can make them again.
        memory: Whatever else a method carries to later stages, such as Fisher information.
    """

    def __init__(self, shape: Shape, base: dict[str, Any] | None = None) -> None:
        super().__init__()
        self.shape, self.base_description = shape, base
        self.base = Frozen((Policy if shape.acts else Backbone)(base, shape)) if base else None
        self.pool = Pool()
        self.stages: list[Stage] = []
        self.classes: list[str] = []
        self.memory: dict[str, Tensor] = {}
        self.routed = self.built_by_method = False
        self.inputs = shape.inputs
        if self.base and not shape.acts:
            self.inputs = Inputs("vector", (self.base(blank(shape.inputs)).shape[1],))
        self.identifier_view = IdentifierView(self.inputs, shape.acts)

    @property
    def tasks(self) -> dict[str, int]:
        """Each task that the agent answers for, in the order first met, with its expert's id."""
        latest = {stage.task: stage.expert for stage in self.stages}
        return {task: expert for task, expert in latest.items() if expert is not None}

    @property
    def experts(self) -> list[Model]:
        """The model of each stage so far. With a single network, that is the same one at every stage."""
        return [self.pool[stage.expert].model for stage in self.stages if stage.expert is not None]

    @property
    def newest(self) -> Expert:
        return max(self.pool, key=lambda expert: expert.stage)

    @property
    def network_shape(self) -> Shape:
        return replace(self.shape, inputs=self.inputs)

    def network(self, choice: NetworkChoice | None = None) -> Network:
        """A new network: of the experiment's kind, unless another is chosen."""
        recipe = self.stages[0].recipe
        return new_network(self.network_shape, choice or recipe.network, recipe.memory)

    def encode(self, raw: Tensor) -> Tensor:
        """Raw inputs as the experts take them."""
        return self.base(raw) if self.base and not self.shape.acts else raw

    def begin(self, stage: Stage) -> None:
        """Start a stage. It has no expert until `assign` gives it one."""
        self.shape = stage.shape
        self.stages.append(replace(stage, expert=None))

    def assign(self, model: Model) -> Expert:
        """Make this model the expert of the stage that has begun.

        With routing it joins the pool, in place of the expert of the same task if there is one. Without,
        it answers for every task so far.
        """
        *earlier, stage = self.stages
        index = len(earlier)
        expert = Expert(model, stage.shape, stage.allowed, index)
        if self.routed:
            same_task = [other.expert for other in earlier if other.task == stage.task]
            of_other_tasks = {other.expert for other in earlier if other.task != stage.task}
            replaced = same_task[-1] if same_task and same_task[-1] not in of_other_tasks else None
            stage.expert = self.pool.add(expert, replaced)
        elif not earlier:
            stage.expert = self.pool.add(expert)
        else:
            (only_id,) = self.pool.in_use
            only = self.pool[only_id]
            expert.allowed = tuple(sorted({*only.allowed, *stage.allowed}))
            if model is only.model:
                only.shape, only.allowed, only.stage = expert.shape, expert.allowed, index
            stage.expert = only_id if model is only.model else self.pool.add(expert, only_id)
        self.eval()
        return self.pool[stage.expert]

    def drop(self, expert_id: int, successor: int | None = None) -> None:
        """Remove an expert. Its tasks pass to `successor`, as after a merger, or else are forgotten."""
        if successor is not None:
            heir = self.pool[successor]
            heir.allowed = tuple(sorted({*heir.allowed, *self.pool[expert_id].allowed}))
        self.pool.remove(expert_id)
        for stage in self.stages:
            if stage.expert == expert_id:
                stage.expert = successor

    def new_identifier(self, expert: Expert) -> Identifier:
        """An unfitted identifier, of the kind that the expert's stage asked for."""
        inputs = self.identifier_view.inputs
        default = IdentifierChoice(name="mixture" if inputs.kind == "grid" else "subspace")
        choice = self.stages[expert.stage].recipe.identifier or default
        return catalog.build(choice.name, catalog.IDENTIFIERS, inputs, **choice.options).eval()

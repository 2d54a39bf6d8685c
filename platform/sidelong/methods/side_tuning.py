"""Side-tuning: the first task trains the base, and each later one a side network blended with it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import ValidationError, ValidatorFunctionWrapHandler, field_validator

from sidelong.config.parts import NetworkChoice
from sidelong.config.values import AnyCase, Fraction, Section
from sidelong.errors import SidelongError
from sidelong.methods.base import Lesson, Method, MethodSettings

if TYPE_CHECKING:
    from torch import Tensor, nn

    from sidelong.agent.agent import Agent
    from sidelong.config.variant import Settings as Experiment
    from sidelong.models.model import Model
    from sidelong.models.network import Network
    from sidelong.shapes import Shape


class SideSection(Section):
    network: NetworkChoice | None = None
    """The side network: by default the same kind as the base."""
    alpha: Fraction | Annotated[Literal["learned"], AnyCase] = "learned"
    """The side's share of the blend, or `learned`, starting from 0.5."""
    init: Annotated[Literal["random", "zero", "copy", "distil"], AnyCase] = "random"
    """How the side starts: at random, with zero output, as a copy of the base, or imitating it."""
    blend: Annotated[Literal["outputs", "features"], AnyCase] = "outputs"
    """Blend the networks' outputs, or their encoders' features under the side's head."""
    over: Annotated[Literal["base", "all"], AnyCase] = "base"
    """Blend with the base alone, or with every earlier side network too."""
    defer: bool = True
    """MiniGrid, `mlp` sides: leave views that hold objects the side never met to the base."""

    @field_validator("alpha", mode="wrap")
    @classmethod
    def _one_message(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(value)
        except ValidationError:
            raise ValueError(f"expected a number from 0 to 1 or 'learned', not {value!r}") from None


class SideTuning(Method):
    class Settings(MethodSettings):
        side: SideSection = SideSection()

    routed = True
    uses_base_policy = True

    def unused_settings(self, experiment: Experiment, shape: Shape | None) -> dict[str, str]:
        if experiment.domain == "images":
            return {"side.defer": "it works only in MiniGrid"}
        if shape is None:
            return {}
        side = self.settings.side
        network = side.network or experiment.network
        is_mlp = network is None or network.name in ("mlp", "mlp-small")
        if shape.inputs.kind == "grid" and is_mlp and side.blend == "outputs" and not experiment.memory:
            return {}
        return {"side.defer": "it needs MiniGrid, blended outputs, and an mlp side with no memory"}

    def expert(self, agent: Agent) -> Model:
        from sidelong.models.blend import Blend, blend_of
        from sidelong.models.network import Network

        base, settings = _base(agent), self.settings.side
        if base is None:
            return agent.network()
        side, frozen = agent.network(settings.network), [base]
        if settings.init == "copy" and _shapes(base) != _shapes(side):
            raise SidelongError("side.init: copy needs a side network like the base; try distil.")
        if settings.over == "all":
            frozen += [blend.side for blend in map(blend_of, agent.experts) if blend]
        if settings.blend == "features":
            if not all(
                isinstance(each, Network) and each.head.features == side.head.features for each in frozen
            ):
                raise SidelongError("side.blend: features needs a base with as many features as the side.")
            frozen = [network.encoder for network in frozen]
        alpha = None if settings.alpha == "learned" else settings.alpha
        return Blend(frozen, side, alpha, features=settings.blend == "features")

    def learn(self, expert: Model, agent: Agent, lesson: Lesson) -> None:
        from sidelong.models.blend import blend_of
        from sidelong.models.grid import OneHotLayer

        self.initialise(expert, agent, lesson)
        blend = blend_of(expert)
        defers = blend and self.settings.side.defer and not blend.features
        layer = getattr(blend.side.encoder, "layers", None) if blend and defers else None
        if blend is None or not isinstance(layer, OneHotLayer):
            lesson.train(expert)
            return
        untrained = layer.weight.detach().clone()
        lesson.train(expert)
        views, _ = lesson.examples(256, at_most=True)
        _defer(blend.side.head, layer, untouched=(layer.weight == untrained).all(1), views=views)

    def initialise(self, expert: Model, agent: Agent, lesson: Lesson) -> None:
        from sidelong.models.blend import blend_of

        blend = blend_of(expert)
        if blend is None:
            return
        if self.settings.side.init == "zero":
            blend.side.head.zero_outputs()
        elif self.settings.side.init == "copy":
            blend.side.load_state_dict(_base(agent).state_dict())
        elif self.settings.side.init == "distil":
            _distil(_base(agent), blend.side, agent, lesson)


def _base(agent: Agent) -> Any:
    if agent.base and agent.shape.acts:
        return agent.base
    return agent.experts[0] if agent.experts else None


def _shapes(network: nn.Module) -> dict[str, tuple[int, ...]]:
    return {name: tuple(tensor.shape) for name, tensor in network.state_dict().items()}


def _defer(head: nn.Module, layer: Any, untouched: Tensor, views: Tensor, updates: int = 200) -> None:
    """Make the side favour no action wherever a view holds an object that its task never showed.

    The one-hot rows of such objects got no gradient, so they are free. They are given one shared
    vector that drives the side's logits level, which leaves the choice to the base. What the side
    does on its own task does not change at all, and no earlier task's data is used.
    """
    import torch

    from sidelong.accelerate.optimiser import Optimiser

    untouched_in_every_cell = untouched.view(layer.hot.cells, -1).all(0)
    is_object = torch.arange(len(untouched_in_every_cell), device=views.device) < layer.hot.codes[0]
    unmet_objects = (untouched_in_every_cell & is_object).repeat(layer.hot.cells)
    with torch.no_grad():
        preactivation = layer.preactivation(views)
    shift = torch.nn.ParameterList([torch.zeros_like(layer.bias)])

    def spread_of_logits() -> Tensor:
        return head((preactivation + shift[0]).tanh())[:, 1:].var(1).mean()

    optimiser = Optimiser(shift, spread_of_logits)
    for _ in range(updates):
        optimiser.step(0.3)
    layer.weight.detach()[unmet_objects] += shift[0].detach()


def _distil(base: Model, side: Network, agent: Agent, lesson: Lesson, updates: int = 300) -> None:
    """Fit the side network to the base's outputs on the new task's inputs."""
    import torch

    from sidelong.accelerate.optimiser import Optimiser
    from sidelong.models.model import padded
    from sidelong.models.normaliser import update_statistics

    inputs, _ = lesson.examples(2048, at_most=True)
    if agent.shape.normalised:
        update_statistics(side, inputs)
    with torch.no_grad():
        targets = padded(base(inputs), agent.shape.outputs)

    def squared_error(batch: tuple[Tensor, Tensor]) -> Tensor:
        chosen_inputs, chosen_targets = batch
        return (side(chosen_inputs) - chosen_targets).square().mean()

    optimiser = Optimiser(side, squared_error)
    for _ in range(updates):
        rows = torch.randint(len(inputs), (128,))
        optimiser.step(3e-3, (inputs[rows], targets[rows]))

"""Side-tuning: the first task trains the base, and each later one a side network blended with it."""

from typing import Any

import torch
from torch import Tensor, nn

from sidelong.accelerate.optimiser import Optimiser
from sidelong.agent.agent import Agent
from sidelong.errors import SidelongError
from sidelong.methods.base import Lesson, Method
from sidelong.models.blend import Blend
from sidelong.models.grid import OneHotLayer, hot_product
from sidelong.models.model import Model, padded, prepare_all
from sidelong.models.network import Network
from sidelong.models.variational import Variational
from sidelong.shapes import CODES


def blend_of(expert: Model) -> Blend | None:
    inner = expert.inner if isinstance(expert, Variational) else expert
    return inner if isinstance(inner, Blend) else None


def _base(agent: Agent) -> Any:
    if agent.base and agent.shape.acts:
        return agent.base
    return agent.experts[0] if agent.experts else None


class SideTuning(Method):
    def expert(self, agent: Agent) -> Model:
        base, settings = _base(agent), self.settings.side
        if base is None:
            return agent.network()
        side, frozen = agent.network(settings.network), [base]
        if settings.init == "copy" and _shapes(base) != _shapes(side):
            raise SidelongError("side.init: copy needs a side network like the base; try distil.")
        if settings.over == "all":
            frozen += [blend.side for blend in map(blend_of, agent.experts) if blend]
        if settings.blend == "features":
            if any(getattr(network, "features", None) != side.features for network in frozen):
                raise SidelongError("side.blend: features needs a base with as many features as the side.")
            frozen = [network.bottom for network in frozen]
        alpha = None if settings.alpha == "learned" else settings.alpha
        return Blend(frozen, side, alpha, features=settings.blend == "features")

    def learn(self, expert: Model, agent: Agent, lesson: Lesson) -> None:
        self.initialise(expert, agent, lesson)
        blend = blend_of(expert)
        layer = blend.side.bottom if blend and self.settings.side.defer and not blend.features else None
        if not (blend and isinstance(layer, OneHotLayer)):
            lesson.train(expert)
            return
        untrained = layer.weight.detach().clone()
        lesson.train(expert)
        _defer(blend.side, layer, (layer.weight == untrained).all(1), lesson.examples(256)[0])

    def initialise(self, expert: Model, agent: Agent, lesson: Lesson) -> None:
        blend = blend_of(expert)
        if blend is None:
            return
        if self.settings.side.init == "zero":
            blend.side.silence()
        elif self.settings.side.init == "copy":
            blend.side.load_state_dict(_base(agent).state_dict())
        elif self.settings.side.init == "distil":
            _distil(_base(agent), blend.side, lesson)


def _defer(side: Network, layer: OneHotLayer, untouched: Tensor, views: Tensor, updates: int = 200) -> None:
    """Make the side favour no action wherever a view holds an object that its task never showed.

    The one-hot rows of such objects got no gradient, so they are free. They are given one shared
    vector that drives the side's logits level, which leaves the choice to the base. What the side
    does on its own task does not change at all, and no earlier task's data is used.
    """
    by_cell = untouched.view(-1, sum(CODES))
    unmet = by_cell.all(0) & (torch.arange(sum(CODES), device=views.device) < CODES[0])
    with torch.no_grad():
        drive = hot_product(layer.hot(views), layer.weight) + layer.bias
    shift = nn.ParameterList([torch.zeros_like(layer.bias)])
    optimiser = Optimiser(shift, lambda: side.top((drive + shift[0]).tanh())[:, 1:].var(1).mean())
    for _ in range(updates):
        optimiser.step(0.3)
    layer.weight.detach()[unmet.repeat(len(by_cell))] += shift[0].detach()


def _shapes(network: nn.Module) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in network.state_dict().items()}


def _distil(base: Model, side: Network, lesson: Lesson, updates: int = 300) -> None:
    """Fit the side network to the base's outputs on the new task's inputs."""
    inputs, _ = lesson.examples(2048)
    prepared = prepare_all(side, inputs)
    with torch.no_grad():
        targets = padded(base(inputs), side(inputs[:2]).shape[1])
    optimiser = Optimiser(side, lambda target, *batch: (side.finish(*batch) - target).square().mean())
    for _ in range(updates):
        rows = torch.randint(len(inputs), (128,))
        optimiser.step(3e-3, targets[rows], *(tensor[rows] for tensor in prepared))

"""Migrating agents of format 1, which stored how an agent grew and not what it was."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, cast

import torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from sidelong import catalog
from sidelong.adapters import Adapter
from sidelong.agent.agent import Agent, Stage
from sidelong.agent.identifiers.likelihoods import Likelihoods
from sidelong.agent.structure import Manifest, check_parts, replay
from sidelong.config.bayes import Bayes
from sidelong.config.parts import NetworkChoice
from sidelong.config.variant import Recipe
from sidelong.models.blend import Blend, blend_of
from sidelong.models.encoders import Encoder
from sidelong.models.linear import LinearClassifier
from sidelong.models.model import Model
from sidelong.models.network import Columns, FrozenEncoder, Head, Network, beside_columns, over_frozen_encoder
from sidelong.models.packed import Packed, SharedNetwork
from sidelong.models.variational import Variational
from sidelong.models.weights import stored
from sidelong.shapes import Shape

_ROUTED = ("side-tuning", "bayesian-pruning", "scratch", "feature-extraction", "packnet", "progressive")


@dataclass
class Migration:
    agent: Agent
    """With untrained weights."""
    old_names: dict[str, list[str]]
    """For each of its tensors, every name that it had. The file holds it under one of them."""
    weight_names: dict[str, str]
    """The newest model's weights, by their old names. Methods name what they keep in memory after them."""

    def renamed(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        renamed = {
            name + suffix: tensors[old_name + suffix]
            for name, old_names in self.old_names.items()
            for old_name in old_names
            for suffix in ("", ".kept")
            if old_name + suffix in tensors
        }
        for name, tensor in tensors.items():
            if name.startswith("memory."):
                old = max((old for old in self.weight_names if name.endswith(f".{old}")), key=len, default="")
                renamed[name.removesuffix(old) + self.weight_names.get(old, "")] = tensor
        return renamed


def _recipe(old: dict[str, Any]) -> Recipe:
    """Format 1 stored every method's settings, whichever was used."""
    own_keys = catalog.method_class(old["method"], vet=True).Settings.model_fields
    settings = {key: value for key, value in old.items() if key in own_keys}
    return Recipe(
        method=old["method"], network=old["network"], identifier=old["identifier"], settings=settings
    )


def migrate(details: Manifest) -> Migration:
    stages = [_stage(old) for old in details["stages"]]
    check_parts(stages, None)
    method = stages[0].recipe.method
    with torch.random.fork_rng(devices=[]):
        agent = Agent(stages[0].shape, details["base"])
        agent.classes = details["classes"]
        if method in catalog.METHODS:
            agent.routed, models = method in _ROUTED, []
            for stage in stages:
                agent.begin(stage)
                models.append(agent.assign(_built_in_model(agent)).model)
        else:
            models = replay(agent, stages)
        for expert in agent.pool if agent.routed else ():
            expert.identifier = agent.new_identifier(expert)
    newest = models[-1]
    weight_names = {_old_name(newest, name): name for name, _ in newest.named_parameters()}
    return Migration(agent, _old_names(agent, models), weight_names)


def _stage(old: dict[str, Any]) -> Stage:
    shape = TypeAdapter(Shape).validate_python(old["shape"])
    adapter = Adapter.of_shape(shape) if shape.acts else None
    return Stage(old["task"], tuple(old["allowed"]), shape, _recipe(old["recipe"]), adapter=adapter)


def _built_in_model(agent: Agent) -> Model:
    """The newest stage's model, as the methods of format 1 built it."""
    stage, earlier = agent.stages[-1], cast(list[Any], agent.experts)
    settings = stage.recipe.settings
    match stage.recipe.method:
        case "side-tuning":
            return _side_tuned(agent, settings["side"])
        case "bayesian-pruning" if agent.shape.acts:
            model = _side_tuned(agent, settings["side"])
            return Variational(model, Bayes(**settings["bayes"])) if blend_of(model) else model
        case "bayesian-pruning":
            model = over_frozen_encoder(earlier[0].inner, agent.network_shape) if earlier else agent.network()
            return Variational(model, Bayes(**settings["bayes"]))
        case "scratch":
            return agent.network()
        case "feature-extraction" if earlier:
            return over_frozen_encoder(earlier[0], agent.network_shape)
        case "progressive" if earlier:
            return beside_columns(agent.network(), earlier)
        case "packnet":
            return Packed(earlier[0].shared if earlier else SharedNetwork(agent.network()), len(earlier))
        case "streaming-lda" if not earlier:
            return LinearClassifier(agent.network_shape)
        case "identifier-only":
            likelihoods = earlier[0] if earlier else Likelihoods(agent.network_shape, [])
            likelihoods.add_task(sorted(stage.allowed))
            return likelihoods
    return earlier[0] if earlier else agent.network()


def _side_tuned(agent: Agent, side: dict[str, Any]) -> Model:
    frozen: list[Any] = [agent.base] if agent.base and agent.shape.acts else agent.experts[:1]
    if not frozen:
        return agent.network()
    if side["over"] == "all":
        frozen += [blend.side for blend in map(blend_of, agent.experts) if blend]
    features = side["blend"] == "features"
    return Blend(
        [network.encoder for network in frozen] if features else frozen,
        agent.network(NetworkChoice(**side["network"]) if side["network"] else None),
        None if side["alpha"] == "learned" else side["alpha"],
        features,
    )


def _old_names(agent: Agent, models: list[Model]) -> dict[str, list[str]]:
    owners: dict[str, nn.Module | None] = {"base": agent.base}
    owners |= {f"experts.{stage}": model for stage, model in enumerate(models)}
    owners |= {f"identifiers.{expert.stage}": expert.identifier for expert in agent.pool}
    by_tensor = defaultdict(list)
    for prefix, owner in owners.items():
        if owner is not None:
            for name, tensor in owner.state_dict(keep_vars=True).items():
                by_tensor[id(tensor)].append(f"{prefix}.{_old_name(owner, name)}")
    return {name: by_tensor[id(tensor)] for name, tensor in stored(agent).items()}


def _old_name(module: nn.Module, name: str) -> str:
    """What format 1 called a tensor of this module."""
    word, _, rest = name.partition(".")
    if isinstance(module, Packed) and word.startswith("statistics"):  # All stages shared theirs.
        shared_name = module.shared.statistics[int(word.removeprefix("statistics"))]
        return f"shared.network.{_old_name(module.shared.network, shared_name)}"
    if not rest:
        return name
    child = module.get_submodule(word)
    inside = _old_name(child, rest)
    if isinstance(module, Network):
        held_by_the_network = isinstance(child, Columns) or (
            isinstance(child, FrozenEncoder) and rest == "centre"
        )
        return inside if held_by_the_network else f"{'bottom' if word == 'encoder' else 'top'}.{inside}"
    if isinstance(module, Columns) and word == "own":
        return f"bottom.{inside}"
    had_no_wrapper = isinstance(module, Encoder) and isinstance(child, Model)
    if had_no_wrapper or (isinstance(module, Head) and word == "classifier"):
        return inside
    return f"{word}.{inside}"

"""The structure of an agent's models as plain data, from which they are built again without their method.

A blueprint lists parts, each after those that it is made of. A part has a `kind` and the `arguments` of its
constructor, in which {"part": 3} stands for an earlier part. So what experts share is stored once, and
is shared again when loaded.
"""

from typing import Any

from pydantic import TypeAdapter
from torch import nn

from sidelong.agent.identifiers.likelihoods import Likelihoods
from sidelong.config.bayes import Bayes
from sidelong.models.blend import Blend
from sidelong.models.encoders import Encoder
from sidelong.models.linear import LinearClassifier
from sidelong.models.memory import Recurrent
from sidelong.models.network import Columns, FrozenEncoder, Head, Network
from sidelong.models.packed import Packed, SharedNetwork
from sidelong.models.variational import Variational
from sidelong.shapes import Shape

KINDS: dict[str, type[nn.Module]] = {
    "encoder": Encoder,
    "recurrent": Recurrent,
    "frozen-encoder": FrozenEncoder,
    "columns": Columns,
    "head": Head,
    "network": Network,
    "blend": Blend,
    "variational": Variational,
    "shared-network": SharedNetwork,
    "packed": Packed,
    "linear": LinearClassifier,
    "likelihoods": Likelihoods,
}
"""All that a blueprint can build. These names are stored, so they stay when a class is renamed."""

_NAMES = {kind: name for name, kind in KINDS.items()}
_VALUES: dict[str, TypeAdapter[Any]] = {"shape": TypeAdapter(Shape), "settings": TypeAdapter(Bayes)}
"""Arguments that are not plain data, by their names."""
_BASE: dict[str, Any] = {"kind": "base"}

Blueprint = list[dict[str, Any]]


def describe(models: list[nn.Module], base: nn.Module | None) -> tuple[Blueprint, list[int]]:
    """The blueprint, and each model's place in it. `base` is the agent's pretrained one."""
    parts: Blueprint = []
    places: dict[nn.Module, int] = {}

    def place_of(module: Any) -> int:
        if module not in places:
            part = _BASE
            if module is not base:
                arguments = {name: plain(name, value) for name, value in module.arguments().items()}
                part = {"kind": _NAMES[type(module)], "arguments": arguments}
            places[module] = len(parts)
            parts.append(part)
        return places[module]

    def plain(name: str, value: Any) -> Any:
        if name in _VALUES:
            return _VALUES[name].dump_python(value, mode="json")
        if isinstance(value, list):
            return [plain(name, item) for item in value]
        return {"part": place_of(value)} if isinstance(value, nn.Module) else value

    return parts, [place_of(model) for model in models]


def build(blueprint: Blueprint, base: nn.Module | None) -> list[Any]:
    """Every part of a blueprint, with untrained weights."""
    built: list[Any] = []

    def argument(name: str, value: Any) -> Any:
        if name in _VALUES:
            return _VALUES[name].validate_python(value)
        if isinstance(value, list):
            return [argument(name, item) for item in value]
        return built[value["part"]] if isinstance(value, dict) and name != "options" else value

    for part in blueprint:
        arguments = {name: argument(name, value) for name, value in part.get("arguments", {}).items()}
        built.append(base if part == _BASE else KINDS[part["kind"]](**arguments))
    return built

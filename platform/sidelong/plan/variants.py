"""From a document and its sweep to validated variants."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from sidelong import catalog
from sidelong.config import dotted
from sidelong.config.plan import MAX_TRIALS, Outline
from sidelong.config.variant import Recipe, Settings
from sidelong.errors import SidelongError

M = TypeVar("M", bound=BaseModel)
_OWN_SETTINGS = Recipe.model_fields.keys() - {"method", "network", "identifier"}
_ONE_DOMAIN = {
    "rl": ("ppo", "threshold", "evaluation.episodes", "evaluation.greedy", "evaluation.max_steps"),
    "images": ("train",),
}


@dataclass(frozen=True)
class Variant:
    swept: dict[str, Any]
    """The swept keys that its method reads, each with a number or a short text."""
    settings: Settings

    @property
    def name(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.swept.items()) or "default"


def validated(model: type[M], document: object) -> M:
    """The document as settings, or one message naming the key and the cause."""
    try:
        return model.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(str(word) for word in first["loc"] if "[" not in str(word))
        reason = first["msg"].removeprefix("Value error, ").rstrip(".")
        if first["type"] == "missing":
            reason = "this key is required"
        elif first["type"] in ("model_type", "dict_type"):
            reason = f"expected `key: value` pairs, not {first['input']!r:.60}"
        elif first["type"] != "value_error":
            reason = f"{reason.replace('Input should', 'should')}, not {first['input']!r:.60}"
        if model is Settings and isinstance(first["input"], list) and "tasks" not in key and key:
            reason += ". To try several values, list them under `sweep`"
        raise SidelongError(f"{key}: {reason}" if key else reason) from None


def reads(settings: Settings, key: str) -> bool:
    """Whether the dotted key can change anything under this method and these tasks."""

    def under(names: Iterable[str]) -> bool:
        return any(f"{key}.".startswith(f"{name}.") or name.startswith(f"{key}.") for name in names)

    traits, section = catalog.method_traits(settings.method), key.partition(".")[0]
    if section in _OWN_SETTINGS:
        return under(traits.reads + traits.finish + traits.rl_reads * (settings.domain == "rl"))
    if section == "identifier":
        return traits.routed
    return key == "evaluation" or not any(
        under(own) for name, own in _ONE_DOMAIN.items() if name != settings.domain
    )


def used_settings(settings: Settings) -> dict[str, Any]:
    return {key: value for key, value in settings.model_dump(mode="json").items() if reads(settings, key)}


def routings(settings: Settings) -> list[str]:
    """The routings under which a variant is scored."""
    routed, images = catalog.method_traits(settings.method).routed, settings.domain == "images"
    has = {"none": True, "oracle": routed or images, "batch": routed and images, "inferred": routed}
    asked = [name for name, ok in has.items() if ok and name in (settings.evaluation.routings or has)]
    return asked or ["none"]


def _label(value: Any, key: str = "") -> Any:
    """A validated value as a number or a short text."""
    if isinstance(value, list):
        return (" > " if key == "tasks" else " ").join(str(_label(item)) for item in value)
    if isinstance(value, dict):
        plain = ("name", "env", "dataset")
        return " ".join(
            f"{'' if name in plain else f'{name}:'}{_label(item)}" for name, item in value.items()
        )
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return value.removeprefix("MiniGrid-").removesuffix("-v0") if value.startswith("MiniGrid-") else value
    return int(value) if isinstance(value, float) and value.is_integer() else value


def variant(document: dict[str, Any], values: dict[str, Any]) -> Variant:
    """The document with these dotted keys set."""
    for key in sorted(values, key=len):
        document = dotted.with_value(document, dotted.split(key), values[key])
    settings = validated(Settings, document)
    traits = catalog.method_traits(settings.method)
    if settings.domain not in traits.domains:
        raise SidelongError(f"method: {settings.method} works only on {traits.domains[0]}")
    if settings.base and settings.domain == "rl" and "side" not in traits.reads + traits.rl_reads:
        raise SidelongError(f"base: {settings.method} does not blend with a base policy")
    given = settings.model_dump(mode="json", exclude_unset=True)
    used = (key for key in values if reads(settings, key))
    return Variant({key: _label(dotted.value_at(given, dotted.split(key)), key) for key in used}, settings)


def sweep(document: dict[str, Any], outline: Outline) -> list[Variant]:
    """Every combination, less those that differ only in keys their method does not read."""
    grids = [dotted.flattened(grid) for grid in outline.sweep] or [{}]
    for key, values in itertools.chain.from_iterable(grid.items() for grid in grids):
        if key.partition(".")[0] in Outline.model_fields:
            raise SidelongError(f"sweep: {key} belongs to the whole experiment and cannot be swept")
        if not isinstance(values, list) or not values:
            raise SidelongError(f"sweep: {key} needs a list of values in [brackets], not {values!r}")
    count = len(outline.seeds) * sum(math.prod(map(len, grid.values())) for grid in grids)
    if count > MAX_TRIALS:
        raise SidelongError(f"sweep: {count:,} trials are more than the limit of {MAX_TRIALS:,}")
    variants: dict[str, Variant] = {}
    for grid in grids:
        for values in itertools.product(*grid.values()):
            made = variant(document, dict(zip(grid, values, strict=True)))
            variants.setdefault(made.name, made)
    return list(variants.values())


def check_used(given: Iterable[str], variants: list[Variant]) -> None:
    for key in given:
        if not any(reads(each.settings, key) for each in variants):
            methods = ", ".join(dict.fromkeys(each.settings.method for each in variants))
            tasks = "environments" if variants[0].settings.domain == "rl" else "images"
            raise SidelongError(f"{key}: would have no effect, because {methods} on {tasks} does not use it")

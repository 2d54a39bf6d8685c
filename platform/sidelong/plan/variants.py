"""From a document and its sweep to validated variants."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from sidelong import catalog
from sidelong.config import dotted
from sidelong.config.plan import MAX_TRIALS, RunSettings
from sidelong.config.values import key_name
from sidelong.config.variant import GENERAL_KEYS, Recipe, Settings
from sidelong.errors import SidelongError
from sidelong.methods.base import MethodSettings
from sidelong.plan.usage import available_routings, used_document, why_unused
from sidelong.privacy import redacted
from sidelong.shapes import Shape

M = TypeVar("M", bound=BaseModel)
_INHERITED = ("method", "network", "identifier", "memory")
"""What an agent that is taught more cannot change."""


@dataclass(frozen=True)
class Variant:
    swept: dict[str, Any]
    """The swept keys that it uses, each with a number or a short text."""
    settings: Settings
    document: dict[str, Any]
    """What its settings were made from."""

    @property
    def name(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.swept.items()) or "default"

    @property
    def awaits_agent(self) -> bool:
        """Whether its method is that of an agent in `start_from`, which has not been read yet."""
        return bool(self.settings.start_from) and "method" not in self.document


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
        if (
            issubclass(model, Settings | MethodSettings)
            and isinstance(first["input"], list)
            and key
            and "tasks" not in key
        ):
            reason += ". To try several values, list them under `sweep`"
        raise SidelongError(f"{key}: {reason}" if key else reason) from None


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


def _settings(document: dict[str, Any]) -> tuple[Settings, dict[str, Any]]:
    """The document's settings, and the values that it gave as they were understood."""
    general = validated(Settings, {key: value for key, value in document.items() if key in GENERAL_KEYS})
    given = document | general.model_dump(mode="json", exclude_unset=True)
    if general.start_from and "method" not in document:
        return general, given
    declared = catalog.method_class(general.method).Settings
    own = validated(declared, {key: value for key, value in document.items() if key in declared.model_fields})
    settings = general.model_copy(update={"method_settings": own.model_dump(mode="json")})
    _check_pairings(settings)
    return settings, given | own.model_dump(mode="json", exclude_unset=True)


def _check_pairings(settings: Settings) -> None:
    name, method = settings.method, catalog.method_class(settings.method)
    if settings.domain not in method.domains:
        raise SidelongError(f"method: {name} works only on {method.domains[0]}")
    if settings.domain != "rl":
        return
    if settings.base and name in catalog.METHODS and not method.uses_base_policy:
        raise SidelongError(f"base: {name} does not blend with a base policy")
    if settings.memory and not method.works_with_memory:
        raise SidelongError(f"memory: {name} runs the policy on single observations, outside their episodes")
    if settings.memory and settings.algorithm != "ppo":
        raise SidelongError(f"memory: it needs `algorithm: ppo`, not {settings.algorithm}")
    if method.uses_earlier_tasks and settings.algorithm != "ppo":
        raise SidelongError(
            f"algorithm: {name} plays several tasks at once, which {settings.algorithm} cannot"
        )


def variant(document: dict[str, Any], values: dict[str, Any]) -> Variant:
    """The document with these dotted keys set."""
    for key in sorted(values, key=len):
        document = dotted.with_value(document, dotted.split(key), values[key])
    settings, given = _settings(document)
    made = Variant({}, settings, document)
    used = [key for key in values if made.awaits_agent or not why_unused(settings, key)]
    shown = redacted({key: dotted.value_at(given, dotted.split(key)) for key in used})
    return replace(made, swept={key: _label(value, key) for key, value in shown.items()})


def inheriting(made: Variant, recipe: Recipe) -> Variant:
    """The variant for teaching an agent more. What the file leaves out stays as the agent had it."""
    inherited = recipe.model_dump(mode="json")
    document = _merged(inherited["settings"], made.document)
    if made.settings.domain == "rl":
        document.setdefault("algorithm", recipe.algorithm)
    for name in _INHERITED:
        if name in made.document and getattr(made.settings, name) != getattr(recipe, name):
            value = inherited[name]["name"] if isinstance(inherited[name], dict) else inherited[name]
            raise SidelongError(
                f"{name}: the agent in start_from has {value or 'the default'}; leave {name} out"
            )
        document[name] = inherited[name]
    return Variant(made.swept, _settings(document)[0], document)


def _merged(earlier: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """The given sections' keys replace the earlier ones' one by one."""
    merged = earlier | given
    for section, keys in earlier.items():
        if isinstance(keys, dict) and isinstance(changes := given.get(section) or {}, dict):
            merged[section] = keys | {
                key if section == "options" else key_name(key): v for key, v in changes.items()
            }
    return merged


def sweep(document: dict[str, Any], run_settings: RunSettings) -> list[Variant]:
    """Every combination, less those that differ only in keys that they do not use."""
    grids = [dotted.flattened(grid) for grid in run_settings.sweep] or [{}]
    for key, values in itertools.chain.from_iterable(grid.items() for grid in grids):
        if key.partition(".")[0] in RunSettings.model_fields:
            raise SidelongError(f"sweep: {key} belongs to the whole experiment and cannot be swept")
        if not isinstance(values, list) or not values:
            raise SidelongError(f"sweep: {key} needs a list of values in [brackets], not {values!r}")
    count = len(run_settings.seeds) * sum(math.prod(map(len, grid.values())) for grid in grids)
    if count > MAX_TRIALS:
        raise SidelongError(f"sweep: {count:,} trials are more than the limit of {MAX_TRIALS:,}")
    distinct: dict[tuple[str, str], Variant] = {}
    for grid in grids:
        for values in itertools.product(*grid.values()):
            made = variant(document, dict(zip(grid, values, strict=True)))
            meaning = made.document if made.awaits_agent else used_document(made.settings)
            distinct.setdefault((made.name, repr(meaning)), made)
    return _named_apart(list(distinct.values()))


def _named_apart(variants: list[Variant]) -> list[Variant]:
    """Different values may have one label, such as 1 and "1", or two secrets. The later ones get a number."""
    seen: Counter[str] = Counter()
    named = []
    for made in variants:
        seen[made.name] += 1
        if seen[made.name] > 1:
            *_, last = made.swept
            made = replace(made, swept=made.swept | {last: f"{made.swept[last]} #{seen[made.name]}"})
        named.append(made)
    return named


def check_used(keys: Iterable[str], variants: Sequence[tuple[Settings, Shape | None]]) -> None:
    """Refuse a key that none of these variants uses."""
    for key in keys:
        if all(why_unused(settings, key, shape) for settings, shape in variants):
            reasons = dict.fromkeys(str(why_unused(settings, key, shape)) for settings, shape in variants)
            because = ", and ".join(list(reasons)[:3])
            raise SidelongError(f"{key}: would have no effect, because {because}")
        if key == "evaluation.routings":
            asked = {routing for settings, _ in variants for routing in settings.evaluation.routings or ()}
            available = {routing for settings, _ in variants for routing in available_routings(settings)}
            if missing := asked - available:
                raise SidelongError(
                    f"{key}: {min(missing)} would have no effect, because these methods and tasks "
                    f"have only {', '.join(sorted(available))}"
                )

"""Which settings a variant uses. One that no variant would use is refused, never ignored."""

from collections.abc import Iterable
from typing import Any

from pydantic.fields import FieldInfo

from sidelong import catalog
from sidelong.config import dotted
from sidelong.config.variant import GENERAL_KEYS, Settings
from sidelong.methods.base import Method
from sidelong.privacy import redacted
from sidelong.shapes import Shape

ROUTINGS = ("none", "oracle", "batch", "inferred")
_ONLY_IN = {
    "rl": (
        *("ppo", "threshold", "memory", "algorithm", "rllib"),
        *("evaluation.episodes", "evaluation.greedy", "evaluation.max_steps", "evaluation.cut_at"),
    ),
    "images": ("train",),
}
_OF_GRADIENT_TRAINING = ("train", "steps", "network", "compile", "checkpoint_steps", "evaluation.every")
_OF_THE_TUNED_PPO = ("ppo", "compile", "checkpoint_steps")


def method_of(settings: Settings) -> Method:
    return catalog.method_class(settings.method).of(settings.method_settings)


def method_keys(methods: Iterable[str] = ()) -> dict[str, FieldInfo]:
    """The top-level keys that the built-in methods and these others declare."""
    classes = map(catalog.method_class, (*catalog.METHODS, *methods))
    return {key: field for kind in classes for key, field in kind.Settings.model_fields.items()}


def unused(settings: Settings, shape: Shape | None = None) -> dict[str, str]:
    """Dotted keys that can change nothing in this variant, each with why. `shape` reveals more."""
    method, reasons = method_of(settings), dict[str, str]()

    def note(keys: Iterable[str], reason: str) -> None:
        reasons.update({key: reasons.get(key, reason) for key in keys})

    tasks = "environments" if settings.domain == "rl" else "images"
    not_read = f"{settings.method} on {tasks} does not use it"
    note((key for domain, keys in _ONLY_IN.items() if domain != settings.domain for key in keys), not_read)
    if not method.routed:
        note(["identifier"], not_read)
    if not method.uses_gradients:
        note(_OF_GRADIENT_TRAINING, f"{settings.method} takes no gradient steps")
    if settings.algorithm == "ppo":
        note(["rllib"], "it is for RLlib's own algorithms, and `algorithm` is ppo")
    else:
        note(_OF_THE_TUNED_PPO, f"{settings.algorithm} does not use it")
    if all(task.steps for task in settings.tasks):
        note(["steps", "train.epochs"], "every task has its own `steps`")
    if settings.steps:
        note(["train.epochs"], "`steps` sets the budget")
    if settings.evaluation.cut_at:
        note(["evaluation.max_steps"], "`evaluation.cut_at` ends every scored episode")
    if shape and shape.inputs.kind != "grid":
        note(["ppo.novelty"], "the bonus applies only to MiniGrid's views")
    if shape and shape.kind != "discrete":
        note(["ppo.barrier"], "it applies only to discrete actions")
    if settings.method in catalog.METHODS:  # A user's subclass may read what its parent does not.
        note(["options"], "it is for your own methods")
        reasons |= method.unused_settings(settings, shape)
    return reasons


def why_unused(settings: Settings, key: str, shape: Shape | None = None) -> str | None:
    """Why the dotted key can change nothing in this variant, if it cannot."""
    section = key.partition(".")[0]
    if section not in GENERAL_KEYS and section not in settings.method_settings:
        return f"{settings.method} does not use it"
    reasons = unused(settings, shape).items()
    return next((reason for name, reason in reasons if f"{key}.".startswith(f"{name}.")), None)


def used_document(settings: Settings) -> dict[str, Any]:
    """The settings that can change something."""
    document = settings.as_document()
    for key in unused(settings):
        *sections, name = dotted.split(key)
        if not sections or sections[0] in document:
            dotted.value_at(document, sections).pop(name, None)
    return document


def used_settings(settings: Settings) -> dict[str, Any]:
    """As `used_document`, but fit to store and show."""
    return redacted(used_document(settings))


def available_routings(settings: Settings) -> list[str]:
    routed, images = catalog.method_class(settings.method).routed, settings.domain == "images"
    has = {"none": True, "oracle": routed or images, "batch": routed and images, "inferred": routed}
    return [routing for routing in ROUTINGS if has[routing]]


def routings(settings: Settings) -> list[str]:
    """Those under which a variant is scored. In a sweep, one with none of those asked for gets `none`."""
    asked = settings.evaluation.routings or ROUTINGS
    return [routing for routing in available_routings(settings) if routing in asked] or ["none"]

"""The key that identifies each step of each stage.

A stage has three steps: learn, identify and score. A step's key hashes everything that can change
its result, so trials with equal keys share the work, and a rerun does only what is missing.
"""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sidelong import catalog
from sidelong.config import dotted
from sidelong.config.environments import Environment
from sidelong.config.plan import Resources
from sidelong.config.variant import Settings
from sidelong.plan.own_code import OwnCode, platform_digest
from sidelong.plan.usage import method_of, used_document
from sidelong.shapes import Shape
from sidelong.streams.tasks import Curriculum, Task


def digest(*parts: Any) -> str:
    def plain(value: Any) -> Any:
        return vars(value) if isinstance(value, _Dependencies) else repr(value)

    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=plain).encode()).hexdigest()[:24]


class StageKeys(NamedTuple):
    learn: str
    identify: str
    """Empty for a method with a single network."""
    score: str


class _Dependencies:
    """Each field is one thing that a step depends on, besides the seed and the steps before it."""


@dataclass(frozen=True)
class Values(_Dependencies):
    """Some settings, with the code and the files that they name."""

    settings: dict[str, Any]
    code: list[str]


@dataclass(frozen=True)
class Origin(_Dependencies):
    platform: str
    starting_agent: str
    base_weights: str
    base: Values
    shape: Shape
    on_gpu: bool


@dataclass(frozen=True)
class TaskSource(_Dependencies):
    name: str
    allowed: tuple[int, ...]
    source: Any
    backend: str
    code: list[str]


@dataclass(frozen=True)
class Scoring(_Dependencies):
    evaluation: Values
    tasks: list[TaskSource]


@dataclass(frozen=True)
class LearnStep(_Dependencies):
    origin: Origin
    task: TaskSource
    budget: int
    method: Values | None
    """None for plain training of the first network, which methods share."""
    learner: Values
    compiled: bool
    restart_interval: int | None
    """In RL, environments restart at each checkpoint."""
    env_runners: int
    scoring_along_the_way: Scoring | None


@dataclass(frozen=True)
class IdentifyStep(_Dependencies):
    origin: Origin
    task: TaskSource
    identifier: Values
    observations_from: LearnStep | None
    """None on images, where an identifier reads only the data, and so is shared between methods too."""


@dataclass(frozen=True)
class ScoreStep(_Dependencies):
    scoring: Scoring
    method: Values


def compiles(settings: Settings, budget: int) -> bool:
    """Compiled and eager arithmetic round differently, so this must not depend on what is cached."""
    if settings.algorithm != "ppo":
        return False
    return (
        budget >= method_of(settings).compiles_from(settings)
        if settings.compile is None
        else settings.compile
    )


def identity(task: Task, code: OwnCode) -> str:
    """Equal for a task that returns in a later run, whatever its budget."""
    source = task.source
    if not isinstance(source, Environment):
        return digest(replace(source, outputs=()))
    is_plain_id = ":" not in source.env and not source.kwargs and not source.wrappers
    entry = source.model_dump(exclude={"name"})
    return source.env if is_plain_id else digest(entry, code.digests(entry))


def step_digests(
    settings: Settings, curriculum: Curriculum, start: str, base: str, code: OwnCode, resources: Resources
) -> list[StageKeys]:
    """For each step, a digest of what it reads besides the seed and the steps before it."""
    method, document, in_rl = method_of(settings), used_document(settings), settings.domain == "rl"
    leaves = dotted.flattened({key: document[key] for key in settings.method_settings if key in document})

    def values(*keys: str) -> Values:
        chosen = {key: document[key] for key in keys if key in document}
        return Values(chosen, code.digests(chosen))

    def method_values(keys: Iterable[str]) -> Values:
        chosen = {"method": settings.method}
        for key in keys:
            chosen = dotted.with_value(chosen, dotted.split(key), leaves[key])
        return Values(chosen, code.digests(chosen))

    def under(names: Iterable[str]) -> list[str]:
        return [key for key in leaves if any(f"{key}.".startswith(f"{name}.") for name in names)]

    def source_of(task: Task) -> TaskSource:
        own_code = code.digests(task.source.model_dump()) if in_rl else []
        return TaskSource(task.name, task.allowed, task.source, task.backend, own_code)

    everything = values("method", *settings.method_settings)
    in_first_stage: Values | None = everything
    in_later_stages = everything
    if settings.method in catalog.METHODS:
        in_later_stages = method_values(key for key in leaves if key not in under(method.finish_reads))
        reads = method.first_stage_reads
        in_first_stage = None if reads is None else method_values(under(reads))
    builds_on_something = bool(start or (base and in_rl))

    document.get("train", {}).pop("epochs", None)  # It only sets the budget.
    learner = values("network", "memory", "algorithm", "rllib", "ppo", "threshold", "train")
    if in_rl:
        learner.settings["play_out_limit"] = settings.evaluation.max_steps
    origin = Origin(
        platform_digest(settings.domain), start, base, values("base"), curriculum.shape, resources.gpus > 0
    )
    scoring = Scoring(values("evaluation"), [source_of(task) for task in curriculum.scored])
    score = digest(ScoreStep(scoring, everything))
    steps = []
    for index, task in enumerate(curriculum.tasks):
        learn = LearnStep(
            origin,
            source_of(task),
            task.steps,
            in_later_stages if index or builds_on_something else in_first_stage,
            learner,
            compiles(settings, task.steps),
            min(settings.checkpoint_steps, task.steps) if in_rl else None,
            resources.env_runners if in_rl else 0,
            scoring if settings.evaluation.every else None,
        )
        identify = IdentifyStep(origin, source_of(task), values("identifier"), learn if in_rl else None)
        steps.append(StageKeys(digest(learn), digest(identify) if method.routed else "", score))
    return steps


def chain(steps: list[StageKeys], seed: int) -> tuple[StageKeys, ...]:
    """Each step's key: its own digest, joined with the seed and the keys of the steps before it."""
    stages, learn, identify = [], str(seed), str(seed)
    for step in steps:
        learn = digest(learn, step.learn)
        identify = digest(identify, step.identify) if step.identify else ""
        stages.append(StageKeys(learn, identify, digest(learn, identify, step.score)))
    return tuple(stages)

"""Trials, and the key that identifies each step of each of their stages.

A stage has three steps: learn, identify and score. A step's key hashes everything that can change
its result, so trials with equal keys share the work, and a rerun does only what is missing.
"""

import hashlib
import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from sidelong import __version__, catalog
from sidelong.config import dotted
from sidelong.config.plan import Resources
from sidelong.config.variant import Settings
from sidelong.plan.own_code import OwnCode
from sidelong.store.names import trial_name
from sidelong.streams.tasks import Curriculum, Task

if TYPE_CHECKING:
    from sidelong.streams.images.datasets import Dataset


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=repr).encode()).hexdigest()[:24]


class StageKeys(NamedTuple):
    learn: str
    identify: str
    """Empty for a method with a single network."""
    score: str


@dataclass(frozen=True, repr=False)
class Trial:
    variant: str
    swept: dict[str, Any]
    seed: int
    settings: Settings
    curriculum: Curriculum
    stages: tuple[StageKeys, ...]
    start: str = ""
    """The key of the starting agent among the supplies, if there is one."""
    base: str = ""
    """The key of the pretrained base among the supplies, if there is one."""

    @property
    def id(self) -> str:
        return digest(self.variant, self.seed, self.stages[-1].score)

    def __repr__(self) -> str:
        return trial_name(self.variant, self.seed)


@dataclass
class Supplies:
    """What the driver reads and every worker receives, so that workers need none of the user's files."""

    datasets: dict[str, "Dataset"] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)

    def add(self, data: bytes) -> str:
        key = hashlib.sha256(data).hexdigest()
        self.files[key] = data
        return key


def step_inputs(
    settings: Settings, curriculum: Curriculum, start: str, base: str, code: OwnCode, resources: Resources
) -> list[StageKeys]:
    """For each step, a digest of what it reads besides the seed and the steps before it."""
    dump, traits = settings.model_dump(mode="json"), catalog.method_traits(settings.method)
    rl = settings.domain == "rl"

    def read(*names: str) -> list[Any]:
        values = [dotted.value_at(dump, name.split(".")) for name in names]
        return [names, values, code.digests(values)]

    def identity(task: Task) -> list[Any]:
        return [
            task.name,
            task.allowed,
            task.source,
            task.backend,
            rl and code.digests(task.source.model_dump()),
        ]

    scoring = [read("evaluation"), [identity(task) for task in curriculum.scored]]
    origin = [__version__, start, base, read("base")[2], curriculum.shape, resources.gpus > 0]
    steps = []
    for index, task in enumerate(curriculum.tasks):
        own = traits.reads + traits.rl_reads * rl
        if index == 0 and not start and not (base and rl):
            own = traits.first or ()
            method = read("method", *own) if traits.first is not None else None
        else:
            method = read("method", *own)
        learn = digest(
            origin,
            identity(task),
            task.steps,
            method,
            read(
                "network",
                *(
                    ("ppo", "threshold")
                    if rl
                    else ("train.batch", "train.lr", "train.dropout", "train.smoothing")
                ),
            ),
            rl and [min(settings.checkpoint_steps, task.steps), resources.env_runners],
            settings.compiles(task.steps),
            settings.evaluation.every and scoring,
        )
        # An image identifier reads only the data, so it is shared between methods too.
        identify = digest(origin, identity(task), read("identifier"), rl and learn) if traits.routed else ""
        steps.append(StageKeys(learn, identify, digest(scoring, read("method", *own, *traits.finish))))
    return steps


def chain(inputs: list[StageKeys], seed: int) -> tuple[StageKeys, ...]:
    stages, learn, identify = [], str(seed), str(seed)
    for step in inputs:
        learn = digest(learn, step.learn)
        identify = step.identify and digest(identify, step.identify)
        stages.append(StageKeys(learn, identify, digest(learn, identify, step.score)))
    return tuple(stages)

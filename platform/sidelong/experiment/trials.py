"""Trials, and the key that identifies each step of each of their stages.

A stage has three steps: learn, identify and score. A step's key hashes everything that can change
its result, so trials with equal keys share the work, and a rerun does only what is missing.
"""

import hashlib
import json
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from sidelong import __version__, catalog
from sidelong.curriculum import Curriculum, Task
from sidelong.errors import SidelongError
from sidelong.experiment import keys
from sidelong.experiment.own_code import OwnCode
from sidelong.experiment.spec import Experiment, naming
from sidelong.experiment.variants import Variant, trial_name
from sidelong.settings.variant import Settings

if TYPE_CHECKING:
    from sidelong.agent.agent import Agent
    from sidelong.supervised.datasets import Dataset
    from sidelong.supervised.streams import Library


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


class Planner:
    """Checks an experiment against its environments, data and starting agent, and makes its trials."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.supplies, self.code = experiment, Supplies(), OwnCode(experiment.folder)
        self._curricula: dict[str, Curriculum] = {}
        self._starts: dict[str, tuple[str, Agent]] = {}
        self._bases: dict[str, str] = {}
        self._library: Library | None = None

    def trials(self) -> list[Trial]:
        """Seed by seed, so that an interrupted sweep has every variant on the same seeds."""
        seeds = self.experiment.outline.seeds
        by_variant = [self.of(variant, seeds) for variant in self.experiment.variants]
        return [trials[index] for index in range(len(seeds)) for trials in by_variant]

    def of(self, variant: Variant, seeds: list[int]) -> list[Trial]:
        with naming(self.experiment.origin):
            start, agent = self._start(variant.settings)
            settings = _continuing(variant.settings, agent) if agent else variant.settings
            curriculum = self._curriculum(settings, agent)
            base = self._base(settings, curriculum)
            inputs = self._inputs(settings, curriculum, start, base)
        return [
            Trial(variant.name, variant.swept, seed, settings, curriculum, _chain(inputs, seed), start, base)
            for seed in seeds
        ]

    def _start(self, settings: Settings) -> tuple[str, "Agent | None"]:
        if not settings.start_from:
            return "", None
        if settings.start_from not in self._starts:
            from sidelong.agent import storage
            from sidelong.experiment import sources

            with naming("start_from"):
                data, _ = sources.fetch(settings.start_from, relative_to=self.experiment.folder)
                self._starts[settings.start_from] = self.supplies.add(data), storage.from_bytes(data)
        return self._starts[settings.start_from]

    def _curriculum(self, settings: Settings, agent: "Agent | None") -> Curriculum:
        relevant = settings.model_dump(include={"tasks", "steps", "train", "evaluation", "start_from"})
        key = digest(relevant, settings.method == "joint")
        if key not in self._curricula:
            if agent and agent.shape.acts != (settings.domain == "rl"):
                raise SidelongError("start_from: a policy cannot learn images, nor a classifier environments")
            if settings.domain == "rl":
                from sidelong.rl.curriculum import curriculum

                made = curriculum(settings, list(agent.tasks) if agent else ())
            else:
                from sidelong.supervised import streams

                self._library = self._library or streams.Library(
                    self.experiment.folder, self.supplies.datasets
                )
                known = (agent.classes, agent.shape.inputs.shape) if agent else ()
                made = streams.curriculum(settings, self._library, *known)
            _check_names(made.tasks)
            self._curricula[key] = made
        return _fitted(self._curricula[key], agent) if agent else self._curricula[key]

    def _base(self, settings: Settings, curriculum: Curriculum) -> str:
        if not settings.base:
            return ""
        key = digest(settings.base, curriculum.shape)
        if key not in self._bases:
            from sidelong.agent.bases import read_base

            self._bases[key] = self.supplies.add(
                read_base(settings.base, curriculum.shape, self.experiment.folder)
            )
        return self._bases[key]

    def _inputs(self, settings: Settings, curriculum: Curriculum, start: str, base: str) -> list[StageKeys]:
        """For each step, a digest of what it reads besides the seed and the steps before it."""
        dump, traits = settings.model_dump(mode="json"), catalog.method_traits(settings.method)
        rl, resources = settings.domain == "rl", self.experiment.outline.resources

        def read(*names: str) -> list[Any]:
            values = [keys.value_at(dump, name.split(".")) for name in names]
            return [names, values, self.code.digests(values)]

        def identity(task: Task) -> list[Any]:
            return [
                task.name,
                task.allowed,
                task.source,
                task.backend,
                rl and self.code.digests(task.source.model_dump()),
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
            identify = (
                digest(origin, identity(task), read("identifier"), rl and learn) if traits.routed else ""
            )
            steps.append(StageKeys(learn, identify, digest(scoring, read("method", *own, *traits.finish))))
        return steps


def _chain(inputs: list[StageKeys], seed: int) -> tuple[StageKeys, ...]:
    stages, learn, identify = [], str(seed), str(seed)
    for step in inputs:
        learn = digest(learn, step.learn)
        identify = step.identify and digest(identify, step.identify)
        stages.append(StageKeys(learn, identify, digest(learn, identify, step.score)))
    return tuple(stages)


def _check_names(tasks: tuple[Task, ...]) -> None:
    sources: dict[str, Any] = {}
    for task in tasks:
        if sources.setdefault(task.name, task.source) != task.source:
            raise SidelongError(f"tasks: two different tasks are called {task.name!r}; give each a `name`")


def _continuing(settings: Settings, agent: "Agent") -> Settings:
    """The settings, with the agent's own method, network and identifier, which cannot change."""
    if settings.base:
        raise SidelongError("base: the agent in start_from already has its base")
    inherited = {name: getattr(agent.stages[-1].recipe, name) for name in ("method", "network", "identifier")}
    for name, value in inherited.items():
        if name in settings.model_fields_set and getattr(settings, name) != value:
            raise SidelongError(
                f"{name}: the agent in start_from has {value or 'the default'}; leave {name} out"
            )
    return settings.model_copy(update=inherited)


def _fitted(curriculum: Curriculum, agent: "Agent") -> Curriculum:
    if reason := agent.shape.mismatch(curriculum.shape):
        raise SidelongError(f"start_from: the agent does not fit the tasks: {reason}")
    if curriculum.shape.size > agent.shape.size and (
        not agent.routed or agent.stages[-1].recipe.method == "packnet"
    ):
        raise SidelongError(
            f"start_from: the agent's one network has {agent.shape.size} outputs, "
            f"and the tasks need {curriculum.shape.size}"
        )
    return replace(curriculum, shape=curriculum.shape.widened(agent.shape.size))

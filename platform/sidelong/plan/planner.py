"""From a validated experiment to its trials."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sidelong import catalog
from sidelong.config.variant import Settings
from sidelong.errors import SidelongError, cause
from sidelong.plan.own_code import OwnCode
from sidelong.plan.spec import Experiment, naming
from sidelong.plan.trials import Supplies, Trial, chain, digest, step_inputs
from sidelong.plan.variants import Variant
from sidelong.streams.tasks import Curriculum, Task

if TYPE_CHECKING:
    from sidelong.agent.agent import Agent
    from sidelong.streams.images.curriculum import Library

_ANY_INPUT = ("subspace", "autoencoder")
"""Identifiers that can always be built. Checking them would cost the driver an import of torch."""


class Planner:
    """Checks an experiment against its environments, data and starting agent, and makes its trials."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.supplies, self.code = experiment, Supplies(), OwnCode(experiment.folder)
        self._curricula: dict[str, Curriculum] = {}
        self._starts: dict[str, tuple[str, Agent]] = {}
        self._bases: dict[str, str] = {}
        self._built: set[str] = set()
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
            self._check_buildable(settings, curriculum)
            resources = self.experiment.outline.resources
            inputs = step_inputs(settings, curriculum, start, base, self.code, resources)
        return [
            Trial(variant.name, variant.swept, seed, settings, curriculum, chain(inputs, seed), start, base)
            for seed in seeds
        ]

    def unscored(self, trial: Trial) -> list[str]:
        """The starting agent's tasks that this trial cannot build, and so cannot score."""
        _, agent = self._start(trial.settings)
        scored = {task.name for task in trial.curriculum.scored}
        return [name for name in (agent.tasks if agent else ()) if name not in scored]

    def _start(self, settings: Settings) -> tuple[str, "Agent | None"]:
        if not settings.start_from:
            return "", None
        if settings.start_from not in self._starts:
            from sidelong.agent import storage
            from sidelong.export import sources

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
                from sidelong.streams.environments.curriculum import curriculum

                made = curriculum(settings, list(agent.tasks) if agent else ())
            else:
                from sidelong.streams.images import curriculum as streams

                self._library = self._library or streams.Library(
                    self.experiment.folder, self.supplies.datasets
                )
                known = (agent.classes, agent.shape.inputs.shape) if agent else ()
                made = streams.curriculum(settings, self._library, *known)
            _check_names(made.tasks)
            self._curricula[key] = made
        return _fitted(self._curricula[key], agent) if agent else self._curricula[key]

    def _check_buildable(self, settings: Settings, curriculum: Curriculum) -> None:
        """Build two stages' parts, so that one that cannot work is refused before any training."""
        chosen = settings.model_dump(include={"network", "identifier", "side"}, exclude_defaults=True)
        if settings.identifier and settings.identifier.name in _ANY_INPUT and not settings.identifier.options:
            del chosen["identifier"]
        key = digest(settings.method, chosen, curriculum.shape)
        usual = settings.method in catalog.METHODS and not chosen
        if usual or settings.base or settings.start_from or key in self._built:
            return
        from sidelong.agent.agent import Agent, Stage

        agent = Agent(curriculum.shape)
        try:
            for task in curriculum.tasks[:2]:
                agent.grow(Stage(task.name, task.allowed, curriculum.shape, settings.recipe))
                if agent.routed:
                    agent.add_identifier()
        except Exception as error:  # Users' parts can fail in any way.
            raise SidelongError(
                f"the method, network or identifier cannot be built: {cause(error)}"
            ) from error
        self._built.add(key)

    def _base(self, settings: Settings, curriculum: Curriculum) -> str:
        if not settings.base:
            return ""
        key = digest(settings.base, curriculum.shape)
        if key not in self._bases:
            from sidelong.plan.bases import read_base

            self._bases[key] = self.supplies.add(
                read_base(settings.base, curriculum.shape, self.experiment.folder)
            )
        return self._bases[key]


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

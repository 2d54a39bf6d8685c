"""From a validated experiment to its trials."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sidelong import catalog
from sidelong.config.variant import Recipe, Settings
from sidelong.errors import SidelongError, cause
from sidelong.plan import continuing
from sidelong.plan.keys import chain, digest, identity, step_digests
from sidelong.plan.own_code import OwnCode
from sidelong.plan.spec import Experiment, check_keys_exist, naming
from sidelong.plan.trials import Trial, WorkerData
from sidelong.plan.usage import method_of, used_document
from sidelong.plan.variants import Variant, check_used, inheriting
from sidelong.privacy import secrets_of
from sidelong.shapes import Shape
from sidelong.streams.tasks import Curriculum, Task

if TYPE_CHECKING:
    from sidelong.agent.agent import Agent
    from sidelong.streams.images.library import Library

_ANY_INPUT = ("subspace", "autoencoder")
"""Identifiers that can always be built. Checking them would cost the driver an import of torch."""


class Planner:
    """Checks an experiment against its environments, data and starting agent, and makes its trials."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.worker_data, self.code = experiment, WorkerData(), OwnCode(experiment.folder)
        self._curricula: dict[str, Curriculum] = {}
        self._starts: dict[str, tuple[str, Agent]] = {}
        self._bases: dict[str, str] = {}
        self._built: set[str] = set()
        self._library: Library | None = None

    def trials(self) -> list[Trial]:
        """Seed by seed, so that an interrupted sweep has every variant on the same seeds."""
        seeds = self.experiment.run_settings.seeds
        by_variant = [self.of(variant, seeds) for variant in self.experiment.variants]
        with naming(self.experiment.origin):
            self._check_used([trials[0] for trials in by_variant])
        return [trials[index] for index in range(len(seeds)) for trials in by_variant]

    def of(self, variant: Variant, seeds: list[int]) -> list[Trial]:
        with naming(self.experiment.origin):
            start, agent = self._start(variant.settings)
            settings = inheriting(variant, agent.stages[-1].recipe).settings if agent else variant.settings
            curriculum = self._curriculum(settings, agent)
            base = self._base(settings, curriculum)
            _check_no_stored_secret(settings)
            self._check_buildable(settings, curriculum, base)
            steps = step_digests(
                settings, curriculum, start, base, self.code, self.experiment.run_settings.resources
            )
        identities = tuple(identity(task, self.code) for task in curriculum.tasks)
        return [
            Trial(
                variant.name,
                variant.swept,
                seed,
                settings,
                curriculum,
                chain(steps, seed),
                start,
                base,
                identities,
            )
            for seed in seeds
        ]

    def unscored(self, trial: Trial) -> list[str]:
        """The starting agent's tasks that this trial cannot build, and so cannot score."""
        _, agent = self._start(trial.settings)
        return continuing.unscored(trial.curriculum, agent) if agent else []

    def _check_used(self, trials: list[Trial]) -> None:
        """Now that methods and spaces are known, more settings may turn out to have no effect."""
        varied, fixed = self.experiment.varied_keys, self.experiment.fixed_keys
        check_keys_exist([*varied, *fixed], [trial.settings.method for trial in trials])
        check_used([*varied, *fixed], [(trial.settings, None) for trial in trials])
        # One file may serve many environments, so it may switch off, or spell out, what some never use.
        asked_for = [key for key in fixed if any(_is_switched_on(trial.settings, key) for trial in trials)]
        check_used([*varied, *asked_for], [(trial.settings, trial.curriculum.shape) for trial in trials])

    def _start(self, settings: Settings) -> tuple[str, "Agent | None"]:
        if not settings.start_from:
            return "", None
        if settings.start_from not in self._starts:
            from sidelong.agent import storage
            from sidelong.export import sources

            with naming("start_from"):
                data, _ = sources.fetch(settings.start_from, relative_to=self.experiment.folder)
                self._starts[settings.start_from] = self.worker_data.add(data), storage.from_bytes(data)
        start, agent = self._starts[settings.start_from]
        if agent.shape.acts != (settings.domain == "rl"):
            raise SidelongError("start_from: a policy cannot learn images, nor a classifier environments")
        if settings.base:
            raise SidelongError("base: the agent in start_from already has its base")
        return start, agent

    def _curriculum(self, settings: Settings, agent: "Agent | None") -> Curriculum:
        key = digest(
            settings.model_dump(include={"tasks", "steps", "train", "evaluation", "start_from", "base"})
        )
        if key not in self._curricula:
            self._curricula[key] = (
                self._environments(settings, agent)
                if settings.domain == "rl"
                else self._images(settings, agent)
            )
            _check_names(self._curricula[key].tasks)
        curriculum = self._curricula[key]
        if settings.domain == "rl":
            curriculum = replace(curriculum, shape=_shape_for_algorithm(settings, curriculum.shape))
            if (
                method_of(settings).uses_earlier_tasks
                and len({task.allowed for task in curriculum.scored}) > 1
            ):
                raise SidelongError(f"method: {settings.method} needs tasks with the same number of actions.")
        return continuing.fitted(curriculum, agent, self.code) if agent else curriculum

    def _environments(self, settings: Settings, agent: "Agent | None") -> Curriculum:
        from sidelong.streams.environments.curriculum import curriculum

        return curriculum(settings, list(agent.tasks) if agent else ())

    def _images(self, settings: Settings, agent: "Agent | None") -> Curriculum:
        from sidelong.streams.images.curriculum import curriculum
        from sidelong.streams.images.library import Library

        self._library = self._library or Library(self.experiment.folder, self.worker_data.datasets)
        if agent is None:
            return curriculum(settings, self._library)
        return curriculum(settings, self._library, agent.classes, agent.shape.inputs.shape)

    def _check_buildable(self, settings: Settings, curriculum: Curriculum, base: str) -> None:
        """Build two stages' parts, so that one that cannot work is refused before any training."""
        method = method_of(settings)
        chosen = settings.model_dump(include={"network", "identifier"}, exclude_defaults=True)
        chosen |= method.settings.model_dump(include={"side"}, exclude_defaults=True)
        if settings.identifier and settings.identifier.name in _ANY_INPUT and not settings.identifier.options:
            del chosen["identifier"]
        key = digest(settings.method, chosen, curriculum.shape, base)
        is_usual = settings.method in catalog.METHODS and not chosen
        if is_usual or settings.start_from or key in self._built:
            return
        from sidelong.agent import storage
        from sidelong.agent.agent import Agent, Stage

        agent = Agent(curriculum.shape, storage.decode(self.worker_data.files[base])[1] if base else None)
        try:
            for task in curriculum.tasks[:2]:
                expert = method.grow(
                    agent, Stage(task.name, task.allowed, curriculum.shape, Recipe.of(settings))
                )
                if method.routed:
                    agent.new_identifier(expert)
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

            self._bases[key] = self.worker_data.add(
                read_base(settings.base, curriculum.shape, self.experiment.folder)
            )
        return self._bases[key]


def _check_names(tasks: tuple[Task, ...]) -> None:
    sources: dict[str, Any] = {}
    for task in tasks:
        if sources.setdefault(task.name, task.source) != task.source:
            raise SidelongError(f"tasks: two different tasks are called {task.name!r}; give each a `name`")


def _check_no_stored_secret(settings: Settings) -> None:
    """What builds a network is stored in the agent, which could not be loaded without it."""
    document = used_document(settings)
    for key in ("network", "identifier", "side", "base"):
        if any(secrets_of(document.get(key))):
            raise SidelongError(
                f"{key}: its options hold a secret, and would be stored in the agent. "
                "Have your code read the secret from an environment variable."
            )


def _is_switched_on(settings: Settings, key: str) -> bool:
    """Whether the key has a value other than its default, zero or false."""
    section, _, name = key.partition(".")
    group = getattr(settings, section, None) or getattr(method_of(settings).settings, section, None)
    field = getattr(type(group), "model_fields", {}).get(name)
    return field is not None and getattr(group, name) not in (field.default, 0)


def _shape_for_algorithm(settings: Settings, shape: Shape) -> Shape:
    if settings.algorithm == "ppo":
        return shape
    from sidelong.learners.rllib.settings import check

    if settings.algorithm == "rllib-dqn":
        if shape.kind != "discrete":
            raise SidelongError("algorithm: rllib-dqn needs discrete actions; try rllib-sac")
        shape = replace(shape, policy="q-values")
    elif settings.algorithm == "rllib-sac":
        if shape.kind != "continuous":
            raise SidelongError("algorithm: rllib-sac needs continuous actions; try rllib-dqn")
        shape = replace(shape, policy="squashed")
    check(settings, shape)
    return shape

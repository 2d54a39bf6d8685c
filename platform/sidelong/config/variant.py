"""All that decides how one variant learns and is scored."""

from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from sidelong import catalog
from sidelong.config import methods
from sidelong.config.bayes import Bayes
from sidelong.config.datasets import Stream
from sidelong.config.environments import Environment
from sidelong.config.learning import PPO, Evaluation, Train
from sidelong.config.parts import Base, IdentifierChoice, NetworkChoice
from sidelong.config.values import AnyCase, Count, Ratio, Real, Section, key_name

MAX_TASKS = 1000


class Recipe(Section):
    """The settings that an agent carries with it, which hold no paths."""

    method: str = ""
    """A built-in name or `module:Class`. By default `side-tuning` in RL, `bayesian-pruning` on images."""
    network: NetworkChoice | None = None
    """By default `mlp`; `conv` for colour images and for pixel observations."""
    identifier: IdentifierChoice | None = None
    """By default `mixture` in MiniGrid and `subspace` elsewhere."""
    prune: Ratio = 0.5
    """k: the share of each variational expert's weights to remove."""
    prune_by: Annotated[Literal["snr", "magnitude", "random"], AnyCase] = "snr"
    """Which weights go first: those of least |μ|/σ, those of least |μ|, or any."""
    options: dict[str, Any] = {}
    """Settings of your own method."""
    side: methods.Side = methods.Side()
    bayes: Bayes = Bayes()
    l2: methods.L2 = methods.L2()
    ewc: methods.EWC = methods.EWC()
    si: methods.SI = methods.SI()
    imm: methods.IMM = methods.IMM()
    lwf: methods.LwF = methods.LwF()
    replay: methods.Replay = methods.Replay()
    der: methods.DER = methods.DER()
    packnet: methods.PackNet = methods.PackNet()

    @field_validator("method")
    @classmethod
    def _spelling(cls, name: str) -> str:
        return catalog.canonical(name, catalog.METHODS)


class Settings(Recipe):
    tasks: list[Environment] | list[Stream]
    """The tasks in order: environments, or one or more streams of images."""
    steps: Count | None = None
    """The budget of each task: environment steps (500,000 by default) or training images."""
    threshold: Real = 0.9
    """RL: the mean return of 100 training episodes that `steps_to_threshold` waits for."""
    start_from: str | None = None
    """An agent to teach further: an export, an agent file, a run folder or an MLflow run id."""
    base: Base | None = None
    ppo: PPO = PPO()
    train: Train = Train()
    evaluation: Evaluation = Evaluation()
    compile: bool | None = None
    """Compile the learner. By default from 200,000 steps a stage, or 50,000 for Bayesian classifiers."""
    checkpoint_steps: Annotated[Count, Field(ge=100)] = 500_000
    """The interval at which a long stage is saved. Environments restart then, so resuming is exact."""

    @field_validator("tasks", mode="before")
    @classmethod
    def _one_domain(cls, tasks: Any) -> list[Environment] | list[Stream]:
        entries = tasks if isinstance(tasks, list) else [tasks]
        if not entries or not all(entries):
            raise ValueError("list at least one task, and leave no entry empty")
        if len(entries) > MAX_TASKS:
            raise ValueError(f"more than {MAX_TASKS:,} tasks")
        streams = [_is_stream(entry) for entry in entries]
        if all(streams):
            return [Stream.model_validate(entry) for entry in entries]
        if any(streams):
            raise ValueError("environments and data sets cannot be mixed in one experiment")
        return [Environment.model_validate(entry) for entry in entries]

    @property
    def domain(self) -> catalog.Domain:
        return "rl" if isinstance(self.tasks[0], Environment) else "images"

    def model_post_init(self, _: Any) -> None:
        if not self.method:
            self.__dict__["method"] = "side-tuning" if self.domain == "rl" else "bayesian-pruning"

    @cached_property
    def recipe(self) -> Recipe:
        return Recipe.model_validate({name: getattr(self, name) for name in Recipe.model_fields})

    def compiles(self, budget: int) -> bool:
        """Compiled and eager arithmetic round differently, so this must not depend on what is cached."""
        # Most of an eager step over a large posterior is elementwise work, which compiling fuses.
        gains_early = self.domain == "images" and self.method == "bayesian-pruning"
        return budget >= (50_000 if gains_early else 200_000) if self.compile is None else self.compile


def _is_stream(entry: Any) -> bool:
    if isinstance(entry, dict):
        keys = set(map(key_name, entry))
        return "env" not in keys and bool(keys & (Stream.model_fields.keys() - {"name", "steps"}))
    if isinstance(entry, str):
        return bool(catalog.spelling(entry, catalog.DATASETS)) or entry.lower().endswith((".npz", "/"))
    return isinstance(entry, Stream)

"""All that decides how one variant learns and is scored."""

import copy
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from sidelong import catalog
from sidelong.config.datasets import Stream, names_a_data_set
from sidelong.config.environments import Environment
from sidelong.config.learning import PPO, Evaluation, Train
from sidelong.config.parts import Base, IdentifierChoice, NetworkChoice
from sidelong.config.values import AnyCase, Count, Real, Section, key_name
from sidelong.privacy import redacted

MAX_TASKS = 1000

Algorithm = Annotated[Literal["ppo", "rllib-ppo", "rllib-appo", "rllib-dqn", "rllib-sac"], AnyCase]


class Recipe(Section):
    """The settings that an agent carries with it."""

    method: str
    network: NetworkChoice | None = None
    identifier: IdentifierChoice | None = None
    memory: bool = False
    algorithm: Algorithm = "ppo"
    settings: dict[str, Any] = {}
    """Those that the method declares."""

    @classmethod
    def of(cls, settings: "Settings") -> "Recipe":
        """An option that holds a secret or a local path is left out, so a later run must give it again."""
        options = settings.method_settings.get("options", {})
        storable = {
            name: value for name, value in options.items() if redacted({name: value}) == {name: value}
        }
        general = {name: getattr(settings, name) for name in cls.model_fields.keys() - {"settings"}}
        return cls(**general, settings=settings.method_settings | {"options": storable})

    @property
    def networks(self) -> list[str]:
        """The name of every network that it asks for."""
        side_network = self.settings.get("side", {}).get("network")
        return [NetworkChoice.model_validate(each).name for each in (self.network, side_network) if each]


class Settings(Section):
    tasks: list[Environment] | list[Stream]
    """The tasks in order: environments, or one or more streams of images."""
    method: str = ""
    """A built-in name or `module:Class`. By default `side-tuning` in RL, `bayesian-pruning` on images."""
    network: NetworkChoice | None = None
    """By default `mlp`; `conv` for colour images and for pixel observations."""
    identifier: IdentifierChoice | None = None
    """By default `mixture` in MiniGrid and `subspace` elsewhere."""
    memory: bool = False
    """RL: give each network a GRU that remembers the episode."""
    algorithm: Algorithm = "ppo"
    """RL: Sidelong's tuned PPO, or one of RLlib's own algorithms."""
    rllib: dict[str, Any] = {}
    """Settings of RLlib's own algorithms: see [RLlib](rllib.md)."""
    steps: Count | None = None
    """The budget of each task: environment steps (500,000 by default) or training images."""
    threshold: Real | None = None
    """RL: the return that `steps_to_threshold` waits for. By default 0.9 if returns run from 0 to 1."""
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
    method_settings: dict[str, Any] = Field({}, exclude=True)

    @field_validator("method")
    @classmethod
    def _spelling(cls, name: str) -> str:
        return catalog.canonical(name, catalog.METHODS)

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

    def as_document(self) -> dict[str, Any]:
        """Every setting as plain data, with the method's own at the top level, as a file has them."""
        return self.model_dump(mode="json") | copy.deepcopy(self.method_settings)


GENERAL_KEYS = {name: field for name, field in Settings.model_fields.items() if name != "method_settings"}
"""The top-level keys that are not any one method's."""


def _is_stream(entry: Any) -> bool:
    if isinstance(entry, dict):
        keys = set(map(key_name, entry))
        return "env" not in keys and bool(keys & (Stream.model_fields.keys() - {"name", "steps"}))
    if isinstance(entry, str):
        return names_a_data_set(entry)
    return isinstance(entry, Stream)

"""The settings of an experiment as a whole: its seeds, its search and where it runs."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from sidelong.config.values import AnyCase, Count, Positive, Real, Section, Weight, Whole, number

MAX_TRIALS = 10_000


class Resources(Section):
    cpus: Positive = 1
    """CPUs for each trial."""
    gpus: Weight = 0
    """GPUs for each trial. Fractions share one."""
    env_runners: Annotated[Whole, Field(le=256)] = 0
    """RL: sampling processes for each trial, with one more CPU each. They share `ppo.envs`."""
    concurrency: Count | None = None
    """The most trials at once. By default, as many as fit."""
    retries: Whole = 3
    """How often a trial is restarted after its worker is lost."""

    def model_post_init(self, _: Any) -> None:
        if self.gpus and self.env_runners:
            raise ValueError("env runners have no GPU; give either gpus or env_runners")
        if self.gpus > 1 and self.gpus % 1:
            raise ValueError("above 1, gpus must be a whole number")


class Range(Section):
    """Where one setting is searched. Give one key; a bare list stands for `choice`."""

    choice: Annotated[list[Any], Field(min_length=1)] | None = None
    """Any of these values."""
    uniform: tuple[Real, Real] | None = None
    """Between two numbers."""
    log: tuple[Positive, Positive] | None = None
    """Between two numbers, on a logarithmic scale."""
    integer: tuple[Whole, Whole] | None = None
    """Between two whole numbers, both included."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"choice": value} if isinstance(value, list) else value

    def model_post_init(self, _: Any) -> None:
        if sum(kind is not None for kind in (self.choice, self.uniform, self.log, self.integer)) != 1:
            raise ValueError("give exactly one of choice, uniform, log and integer")
        if not self.choice and self.extremes[0] > self.extremes[1]:
            raise ValueError("the lower end comes first")

    @property
    def extremes(self) -> list[Any]:
        return list(self.choice or self.uniform or self.log or self.integer or ())


class Search(Section):
    space: Annotated[dict[str, Range], Field(min_length=1)]
    """The range of each searched key."""
    trials: Annotated[Count, Field(le=MAX_TRIALS)] = 20
    """How many candidates to try, each on one seed of its own, scored on validation."""
    algorithm: Annotated[Literal["random", "optuna"], AnyCase] = "optuna"
    """Independent draws, or Optuna's TPE."""
    early_stopping: Annotated[Literal["asha"], AnyCase] | None = None
    """Stop weak candidates after a stage, or at `evaluation.every`."""


class RunSettings(Section):
    name: str | None = None
    """Names the run folder and the MLflow experiment. By default, the file's name."""
    description: str = ""
    """One line about the experiment."""
    seeds: list[Whole] = [0]
    """How many seeds (0, 1, ...), or a list of them."""
    sweep: list[dict[str, Any]] = []
    """Lists of values by key, all combined. A list of such grids runs them one after another."""
    search: Search | None = None
    resources: Resources = Resources()

    @field_validator("seeds", mode="before")
    @classmethod
    def _count(cls, seeds: Any) -> Any:
        if isinstance(seeds, list | tuple | range):
            if not seeds or len({str(number(seed)) for seed in seeds}) < len(seeds):
                raise ValueError("list at least one seed, and each only once")
            return list(seeds)
        count = number(seeds)
        if isinstance(count, bool) or not isinstance(count, int) or not 1 <= count <= MAX_TRIALS:
            raise ValueError(
                f"expected a count from 1 to {MAX_TRIALS:,} or a list in [brackets], not {seeds!r}"
            )
        return list(range(count))

    @field_validator("sweep", mode="before")
    @classmethod
    def _grids(cls, sweep: Any) -> Any:
        return [sweep] if isinstance(sweep, dict) else sweep or []

    def model_post_init(self, _: Any) -> None:
        if self.search and self.sweep:
            raise ValueError("give either search or sweep; a search takes lists of choices too")

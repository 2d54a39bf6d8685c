"""A run's results as DataFrames, derived from its committed stages."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from sidelong.results import statistics
from sidelong.results.baselines import Baselines
from sidelong.results.choice import Candidate, Choice, benchmark_of, choose
from sidelong.results.routings import main_routing
from sidelong.results.rows import COLUMNS, trial_rows
from sidelong.results.text import to_csv
from sidelong.results.trials import StoredTrial, Variant
from sidelong.store.folder import Folder
from sidelong.store.records import MANIFEST, TABLES, Run

_ALWAYS_WRITTEN = ("scores", "stages")


@dataclass
class Results:
    """Every table starts with `variant` and `seed`, and ends with one column for each swept key."""

    name: str
    scores: pd.DataFrame
    stages: pd.DataFrame
    curves: pd.DataFrame
    timeline: pd.DataFrame
    measures: pd.DataFrame
    metrics: pd.DataFrame
    """Of finished trials only."""
    validation: pd.DataFrame
    """The final scores on validation data, of the finished trials that have any."""
    failures: pd.DataFrame
    """Every trial that has not finished, with the cause."""
    search: pd.DataFrame
    variants: dict[str, Variant]
    """Each variant's swept keys and settings, in the experiment's order."""
    folder: str = ""
    parts: list["Results"] = field(default_factory=list)
    """The separate runs, if these results join several."""

    @classmethod
    def load(cls, location: str | Path) -> "Results":
        """A run folder, or the folder of a suite."""
        folder = Folder(location)
        if folder.read(MANIFEST) is None:
            paths = (name.partition("/") for name in sorted(folder.sizes(recursive=True)))
            members = [subfolder for subfolder, _, file in paths if file == MANIFEST]
            if members:
                return cls.together([cls.of(Run.open(folder / member)) for member in members])
        return cls.of(Run.open(folder))

    @classmethod
    def of(cls, run: Run) -> "Results":
        manifest = run.manifest
        search = pd.DataFrame(manifest.get("search", []), columns=["variant", "seed", "objective", "status"])
        return cls(
            manifest["name"],
            search=search,
            variants=manifest["variants"],
            folder=str(run.folder),
            **_tables_of(run),
        )

    @classmethod
    def together(cls, runs: Sequence["Results"]) -> "Results":
        """Several runs as one, with each variant's name starting with its run's."""
        parts = [part for run in runs for part in run.parts or [run]]
        names = [part.name for part in parts]
        labelled = {
            part.name if names.count(part.name) == 1 else f"{part.name} #{number}": part
            for number, part in enumerate(parts, 1)
        }
        tables = {}
        for name in (*COLUMNS, "search"):
            frames = [_prefixed(getattr(part, name), label) for label, part in labelled.items()]
            filled = [frame for frame in frames if len(frame)]  # An empty one would spoil the dtypes.
            tables[name] = pd.concat(filled or frames, ignore_index=True)
        variants = {
            f"{label}: {name}": variant
            for label, part in labelled.items()
            for name, variant in part.variants.items()
        }
        return cls(", ".join(labelled), variants=variants, parts=parts, **tables)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Each metric's mean and 95% interval, over the finished seeds for which it is defined."""
        groups = defaultdict(list)
        for row in self.metrics[["variant", *COLUMNS["metrics"]]].itertuples():
            groups[row.variant, row.routing, row.metric].append(row)
        rows = []
        for names, seeds in groups.items():
            if values := [seed.value for seed in seeds if not seed.note]:
                rows.append((*names, *statistics.mean(values), len(values), ""))
            else:
                rows.append((*names, math.nan, math.nan, math.nan, len(seeds), seeds[0].note))
        return pd.DataFrame(
            rows, columns=["variant", "routing", "metric", "mean", "low", "high", "seeds", "note"]
        )

    def finished(self, table: pd.DataFrame) -> pd.DataFrame:
        """A table's rows that belong to finished trials."""
        if table.empty or self.metrics.empty:
            return table[:0]
        return table.merge(self.metrics[["variant", "seed"]].drop_duplicates())

    @cached_property
    def final(self) -> pd.DataFrame:
        """The scores after each finished trial's last stage."""
        return last_stage_rows(self.finished(self.scores))

    @cached_property
    def headline(self) -> dict[str, str]:
        """The main routing of each variant with a finished trial, in the experiment's order."""
        by_variant = self.final.groupby("variant", sort=False)["routing"]
        return {str(name): main_routing(routings.unique()) for name, routings in by_variant}

    @cached_property
    def benchmarks(self) -> dict[str, Hashable]:
        """For each of those variants, a value that is equal where they are scored on the same tasks."""
        by_variant = self.final.groupby("variant", sort=False)["task"]
        return {str(name): benchmark_of(self.variants[name], tasks.unique()) for name, tasks in by_variant}

    @cached_property
    def default_variant(self) -> Choice:
        """The variant that is exported or loaded when none is named, and why."""
        averages: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)
        by_trial = self.validation.groupby(["variant", "routing", "seed"])["score"].mean()
        for (variant, routing, seed), average in by_trial.items():
            averages[variant, routing][seed] = average
        return choose(
            [
                Candidate(name, routing, self.benchmarks[name], averages[name, routing])
                for name, routing in self.headline.items()
            ]
        )

    @cached_property
    def stages_with_threshold(self) -> pd.DataFrame:
        """The rows of `stages` in which an empty `steps_to_threshold` means never, with their `threshold`."""
        trial_stage = ["variant", "seed", "stage"]
        thresholds = self.measures.loc[self.measures["measure"] == "threshold", [*trial_stage, "value"]]
        stages = self.stages[["variant", "seed", *COLUMNS["stages"]]]
        return stages.merge(thresholds.rename(columns={"value": "threshold"}), on=trial_stage)

    @cached_property
    def sample_complexity(self) -> pd.DataFrame:
        """Steps to the threshold, where there is one. A seed that never passed counts as infinite."""
        keys, rows = ["variant", "stage", "task", "threshold"], []
        for names, group in self.stages_with_threshold.groupby(keys, sort=False):
            steps = group["steps_to_threshold"].astype(float)
            by_seed = " ".join("never" if math.isnan(value) else f"{value:.0f}" for value in steps)
            rows.append((*names, int(steps.count()), len(steps), statistics.censored_median(steps), by_seed))
        return pd.DataFrame(rows, columns=[*keys, "passed", "seeds", "median", "by_seed"])

    def write(self, folder: Folder) -> None:
        for name in TABLES:
            table = getattr(self, name)
            if len(table) or name in _ALWAYS_WRITTEN:
                folder.write(f"{name}.csv", to_csv(table))
            else:
                folder.remove(f"{name}.csv")


def last_stage_rows(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["stage"] == table.groupby("variant")["stage"].transform("max")]


def swept_column(key: str) -> str:
    """stages.csv has a `steps` of its own."""
    return "sweep.steps" if key == "steps" else key


def _tables_of(run: Run) -> dict[str, pd.DataFrame]:
    variants = run.manifest["variants"]
    position = {name: index for index, name in enumerate(variants)}
    entries = sorted(run.entries, key=lambda entry: (position[entry.variant], entry.seed))
    trials = [StoredTrial.read(run, entry) for entry in entries]
    baselines = Baselines(variants, trials)

    rows: dict[str, list[tuple[Any, ...]]] = {name: [] for name in COLUMNS}
    for trial in trials:
        failure = run.manifest["failures"].get(trial.entry.id, {"cause": "not finished"})
        for name, row in trial_rows(trial, baselines.of(trial), failure["cause"]):
            rows[name].append((trial.entry.variant, trial.entry.seed, *row))
    tables = {name: pd.DataFrame(rows[name], columns=["variant", "seed", *COLUMNS[name]]) for name in rows}
    counts_with_gaps = dict.fromkeys(["steps_to_threshold", "episodes", "experts"], "Int64")
    tables["stages"] = tables["stages"].astype(counts_with_gaps)

    for key in dict.fromkeys(key for variant in variants.values() for key in variant["swept"]):
        values = {name: variant["swept"].get(key) for name, variant in variants.items()}
        for table in tables.values():
            table[swept_column(key)] = table["variant"].map(values)
    return tables


def _prefixed(table: pd.DataFrame, run_label: str) -> pd.DataFrame:
    return table.assign(variant=f"{run_label}: " + table["variant"].astype(str))

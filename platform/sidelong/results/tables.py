"""A run's results as DataFrames, derived from its committed stages."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from sidelong.config.learning import LABEL_FREE_FIRST
from sidelong.results.rows import COLUMNS, scratch_areas, stage_rows, trial_metrics
from sidelong.results.statistics import censored_median, mean
from sidelong.results.text import to_csv
from sidelong.store.folder import Folder
from sidelong.store.records import TABLES, Run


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
    failures: pd.DataFrame
    """Every trial that has not finished, with the cause."""
    search: pd.DataFrame
    variants: dict[str, dict[str, Any]]
    """Each variant's swept keys and settings."""
    folder: str = ""
    parts: list["Results"] = field(default_factory=list)
    """The separate runs, if these results join several."""

    @classmethod
    def load(cls, location: str | Path) -> "Results":
        """A run folder, or the folder of a suite."""
        folder = Folder(location)
        if folder.read("run.json") is None:
            inside = sorted(
                name for name in folder.sizes(recursive=True) if name.partition("/")[2] == "run.json"
            )
            if inside:
                return cls.together([cls.of(Run.open(folder / name.partition("/")[0])) for name in inside])
        return cls.of(Run.open(folder))

    @classmethod
    def of(cls, run: Run) -> "Results":
        variants = run.manifest["variants"]
        trials = [(entry, run.stages(entry)) for entry in run.entries]
        position = {name: index for index, name in enumerate(variants)}
        trials.sort(key=lambda trial: (position[trial[0].variant], trial[0].seed))
        scratch = scratch_areas(trials, variants)
        rows: dict[str, list[tuple[Any, ...]]] = {name: [] for name in COLUMNS}
        for entry, records in trials:
            found = [row for record in records for row in stage_rows(record)]
            if len(records) == len(entry.keys):
                found += [
                    ("metrics", row) for row in trial_metrics(records, variants[entry.variant], scratch)
                ]
            else:
                failure = run.manifest["failures"].get(entry.id, {"cause": "not finished"})
                found.append(("failures", (failure["cause"],)))
            for name, row in found:
                rows[name].append((entry.variant, entry.seed, *row))
        tables = {
            name: pd.DataFrame(rows[name], columns=["variant", "seed", *COLUMNS[name].split()])
            for name in rows
        }
        tables["stages"] = tables["stages"].astype({"steps_to_threshold": "Int64"})
        for key in dict.fromkeys(key for variant in variants.values() for key in variant["swept"]):
            values = {name: variant["swept"].get(key) for name, variant in variants.items()}
            for table in tables.values():
                table[swept_column(key)] = table["variant"].map(values)
        search = pd.DataFrame(
            run.manifest.get("search", []), columns=["variant", "seed", "objective", "status"]
        )
        return cls(run.manifest["name"], search=search, variants=variants, folder=str(run.folder), **tables)

    @classmethod
    def together(cls, runs: Sequence["Results"]) -> "Results":
        """Several runs as one, with each variant's name starting with its run's."""
        parts = [part for run in runs for part in run.parts or [run]]
        names = [part.name for part in parts]
        labels = [f"{name} #{i + 1}" if names.count(name) > 1 else name for i, name in enumerate(names)]
        tables = {}
        for name in (*COLUMNS, "search"):
            frames = [getattr(part, name) for part in parts]
            renamed = [
                f.assign(variant=f"{label}: " + f["variant"].astype(str))
                for label, f in zip(labels, frames, strict=True)
            ]
            tables[name] = pd.concat([frame for frame in renamed if len(frame)] or renamed, ignore_index=True)
        variants = {
            f"{label}: {name}": variant
            for label, part in zip(labels, parts, strict=True)
            for name, variant in part.variants.items()
        }
        return cls(", ".join(labels), variants=variants, parts=parts, **tables)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Each metric's mean over the finished seeds, with its 95% interval."""
        groups = defaultdict(list)
        for variant, routing, metric, value, note in self.metrics[
            ["variant", *COLUMNS["metrics"].split()]
        ].to_numpy():
            groups[variant, routing, metric].append((value, note))
        rows = []
        for names, found in groups.items():
            values, notes = zip(*found, strict=True)
            rows.append((*names, *mean(values), len(values), notes[0]))
        return pd.DataFrame(
            rows, columns=["variant", "routing", "metric", "mean", "low", "high", "seeds", "note"]
        )

    def finished(self, table: pd.DataFrame) -> pd.DataFrame:
        """A table's rows that belong to finished trials."""
        return (
            table.merge(self.metrics[["variant", "seed"]].drop_duplicates())
            if len(table) and len(self.metrics)
            else table[:0]
        )

    @cached_property
    def final(self) -> pd.DataFrame:
        """The scores after each finished trial's last stage."""
        scores = self.finished(self.scores)
        return scores[scores["stage"] == scores.groupby("variant")["stage"].transform("max")]

    @cached_property
    def headline(self) -> dict[str, str]:
        """Each variant's routing that needs no task label, best variant first."""
        averages = self.summary[self.summary["metric"] == "average"]
        ranked = averages.assign(rank=averages["routing"].map(LABEL_FREE_FIRST.index))
        best = (
            ranked.sort_values("rank")
            .drop_duplicates("variant")
            .sort_values("mean", ascending=False, kind="stable")
        )
        return dict(zip(best["variant"], best["routing"], strict=True))

    @cached_property
    def sample_complexity(self) -> pd.DataFrame:
        """Steps to the threshold. A seed that never passed counts as infinite, not as missing."""
        acting = [name for name, variant in self.variants.items() if variant["backends"]]
        rows = []
        for names, group in self.stages[self.stages["variant"].isin(acting)].groupby(
            ["variant", "stage", "task"], sort=False
        ):
            steps = group["steps_to_threshold"].astype(float)
            each = " ".join("never" if math.isnan(value) else f"{value:.0f}" for value in steps)
            rows.append((*names, int(steps.count()), len(steps), censored_median(steps), each))
        return pd.DataFrame(
            rows, columns=["variant", "stage", "task", "passed", "seeds", "median", "by_seed"]
        )

    def write(self, folder: Folder) -> None:
        for name in TABLES:
            if len(table := getattr(self, name)) or name in ("scores", "stages"):
                folder.write(f"{name}.csv", to_csv(table))
            else:
                folder.remove(f"{name}.csv")


def swept_column(key: str) -> str:
    """stages.csv has a `steps` of its own."""
    return "sweep.steps" if key == "steps" else key

"""The report's tables, with their numbers as text for people to read."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from sidelong.report.selection import comparable_groups, shown_variants
from sidelong.results import statistics
from sidelong.results.routings import is_label_free
from sidelong.results.statistics import Estimate
from sidelong.results.tables import Results
from sidelong.results.text import decimals_for, number, short, with_interval


class Table(NamedTuple):
    name: str
    """Of its files."""
    title: str
    rows: pd.DataFrame
    folded: bool = False
    """Whether the page shows it only on a click."""


def run_tables(results: Results) -> list[Table]:
    return [
        Table("missing", "Trials that are missing", results.failures[["variant", "seed", "cause"]]),
        Table("metrics", "Metrics", _metrics(results)),
        *comparison_tables(results),
        Table("undefined", "Why some metrics are n/a", _undefined(results), folded=True),
        Table("final-scores", "Final score on each task, with every seed", _scores(results), folded=True),
        Table(
            "sample-complexity",
            "Steps until the training return passes the threshold",
            _sample_complexity(results),
            folded=True,
        ),
        Table("cost", "The cost of each stage, as a mean over seeds", _cost(results), folded=True),
        Table("search", "Search candidates, scored on validation", results.search, folded=True),
    ]


def comparison_tables(results: Results) -> list[Table]:
    if len(results.headline) < 2:
        return []
    return [
        Table("ranking", "Variants by their final average", _ranking(results)),
        Table(
            "improvement",
            "The chance that a seed of one variant beats a seed of another",
            _improvement(results),
            folded=True,
        ),
    ]


def estimate_column(estimates: Sequence[Estimate]) -> list[str]:
    decimals = decimals_for(estimate.value for estimate in estimates)
    return ["n/a" if math.isnan(each.value) else with_interval(each, decimals) for each in estimates]


def _metrics(results: Results) -> pd.DataFrame:
    summary = results.summary.set_index(["variant", "routing"])
    table = summary.loc[summary["metric"] == "average", ["seeds"]]
    for metric, rows in summary.groupby("metric", sort=False):
        cells = estimate_column([Estimate(*row) for row in rows[["mean", "low", "high"]].to_numpy()])
        table[str(metric).replace("_", " ")] = pd.Series(cells, rows.index)
    return table.fillna("n/a").reset_index()


def _undefined(results: Results) -> pd.DataFrame:
    """Of trials, so that it also says why a metric has fewer seeds than the others."""
    undefined = results.metrics[results.metrics["note"] != ""]
    rows = [
        (str(metric).replace("_", " "), note)
        for metric, note in undefined[["metric", "note"]].drop_duplicates().to_numpy()
    ]
    return pd.DataFrame(rows, columns=["metric", "reason"])


def _scores(results: Results) -> pd.DataFrame:
    decimals, rows = decimals_for(results.final["score"]), []
    by_task = results.final.groupby(["variant", "routing", "task"], sort=False)["score"]
    for (variant, routing, task), seeds in by_task:
        mean = with_interval(statistics.mean(seeds), decimals)
        by_seed = " ".join(number(score, decimals) for score in seeds)
        rows.append((variant, routing, short(str(task)), len(seeds), mean, by_seed))
    return pd.DataFrame(rows, columns=["variant", "routing", "task", "seeds", "final score", "by seed"])


def _cost(results: Results) -> pd.DataFrame:
    stage = ["variant", "stage", "task"]
    table = results.stages.groupby(stage, sort=False)[["steps", "episodes", "seconds", "bytes"]].mean()
    for name in ("parameters", "identifier_bytes"):
        rows = results.measures[results.measures["measure"] == name]
        table[name.replace("_", " ")] = rows.groupby(stage)["value"].mean()
    table = table.astype(float).dropna(axis="columns", how="all")
    return table.map(lambda value: "" if math.isnan(value) else f"{value:,.0f}").reset_index()


def _sample_complexity(results: Results) -> pd.DataFrame:
    table = results.sample_complexity
    return table.assign(
        threshold=[f"{threshold:g}" for threshold in table["threshold"]],
        median=[f"{steps:,.0f}" if math.isfinite(steps) else "never" for steps in table["median"]],
    )


def _final_averages(results: Results) -> dict[str, pd.Series]:
    """Each variant's seeds, under its main routing."""
    rows = results.metrics[results.metrics["metric"] == "average"]
    rows = rows[rows["routing"] == rows["variant"].map(results.headline)]
    return {str(name): seeds for name, seeds in rows.groupby("variant", sort=False)["value"]}


def _ranking(results: Results) -> pd.DataFrame:
    """Sorted within each set of tasks, with the scores that needed a task label after all others."""
    averages = _final_averages(results)
    means = {name: statistics.interquartile_mean(seeds) for name, seeds in averages.items()}
    groups, rows = comparable_groups(results, results.headline), []
    for task_set, variants in enumerate(groups, 1):
        labelled = {name: not is_label_free(routing) for name, routing in variants.items()}
        for name in sorted(variants, key=lambda name: (labelled[name], -means[name].value)):
            rows.append((task_set, name, variants[name], len(averages[name])))
    table = pd.DataFrame(rows, columns=["set of tasks", "variant", "routing", "seeds"])
    table["interquartile mean"] = estimate_column([means[name] for name in table["variant"]])
    return table if len(groups) > 1 else table.drop(columns="set of tasks")


def _improvement(results: Results) -> pd.DataFrame:
    """Of pairs that are scored on the same tasks, and are told equally much about them."""
    averages, rows = _final_averages(results), []
    for variants in comparable_groups(results, shown_variants(results)):
        for (ours, our_routing), (theirs, their_routing) in itertools.combinations(variants.items(), 2):
            both_label_free = is_label_free(our_routing) and is_label_free(their_routing)
            if both_label_free or our_routing == their_routing:
                chance = statistics.probability_of_improvement(averages[ours], averages[theirs])
                rows.append((f"{ours} ({our_routing})", f"{theirs} ({their_routing})", f"{chance:.2f}"))
    return pd.DataFrame(rows, columns=["variant", "against", "probability of improvement"])

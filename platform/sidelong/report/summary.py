"""The tables that people read, for the terminal, the report and MLflow."""

import itertools
import math
import shlex
from pathlib import Path

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sidelong.results.statistics import interquartile_mean, mean, probability_of_improvement
from sidelong.results.tables import Results
from sidelong.results.text import estimate, short

MOST_VARIANTS = 16
"""Figures and pairwise comparisons show the best so many. The CSV files hold all."""


def leading(results: Results) -> dict[str, str]:
    """The best variants in the experiment's order, each with its label-free routing."""
    best = dict(itertools.islice(results.headline.items(), MOST_VARIANTS))
    return {name: best[name] for name in results.variants if name in best}


def metrics_table(results: Results) -> pd.DataFrame:
    rows = []
    for (variant, routing), group in results.summary.groupby(["variant", "routing"], sort=False):
        cells = {
            str(row.metric).replace("_", " "): "n/a" if row.note else estimate(row.mean, row.low, row.high)
            for row in group.itertuples()
        }
        rows.append({"variant": variant, "routing": routing, "seeds": group["seeds"].iloc[0], **cells})
    return pd.DataFrame(rows)


def undefined_table(results: Results) -> pd.DataFrame:
    rows = results.summary[results.summary["note"] != ""].drop_duplicates(["metric", "note"])
    return pd.DataFrame(
        {"metric": [name.replace("_", " ") for name in rows["metric"]], "reason": list(rows["note"])}
    )


def scores_table(results: Results) -> pd.DataFrame:
    rows = [
        (
            variant,
            routing,
            short(str(task)),
            len(group),
            estimate(*mean(group)),
            " ".join(f"{s:.4g}" for s in group),
        )
        for (variant, routing, task), group in results.final.groupby(
            ["variant", "routing", "task"], sort=False
        )["score"]
    ]
    return pd.DataFrame(rows, columns=["variant", "routing", "task", "seeds", "final score", "by seed"])


def cost_table(results: Results) -> pd.DataFrame:
    table = results.stages.groupby(["variant", "stage", "task"], sort=False)[
        ["steps", "seconds", "bytes"]
    ].mean()
    for name in ("parameters", "identifier_bytes"):
        rows = results.measures[results.measures["measure"] == name]
        table[name.replace("_", " ")] = rows.groupby(["variant", "stage", "task"])["value"].mean()
    return table.fillna(0).map(lambda value: f"{value:,.0f}").reset_index()


def threshold_table(results: Results) -> pd.DataFrame:
    table = results.sample_complexity
    return table.assign(
        median=[f"{value:,.0f}" if math.isfinite(value) else "never" for value in table["median"]]
    )


def _averages(results: Results) -> dict[str, pd.Series]:
    rows = results.metrics[results.metrics["metric"] == "average"]
    return {
        name: rows[(rows["variant"] == name) & (rows["routing"] == routing)]["value"]
        for name, routing in itertools.islice(results.headline.items(), MOST_VARIANTS)
    }


def ranking_table(results: Results) -> pd.DataFrame:
    rows = [
        (
            name,
            results.headline[name],
            len(seeds),
            estimate(*interquartile_mean(seeds)),
        )
        for name, seeds in _averages(results).items()
    ]
    return pd.DataFrame(rows, columns=["variant", "routing", "seeds", "interquartile mean"])


def improvement_table(results: Results) -> pd.DataFrame:
    """Only variants with the same tasks are compared."""
    tasks = results.final.groupby("variant")["task"].agg(frozenset)
    rows = [
        (
            f"{a} ({results.headline[a]})",
            f"{b} ({results.headline[b]})",
            f"{probability_of_improvement(ours, theirs):.2f}",
        )
        for (a, ours), (b, theirs) in itertools.combinations(_averages(results).items(), 2)
        if tasks[a] == tasks[b]
    ]
    return pd.DataFrame(rows, columns=["variant", "against", "probability of improvement"])


def brief_table(results: Results) -> pd.DataFrame:
    """Narrow enough for a terminal: a few tasks' own scores, or else the average's interval."""
    variants, rows = leading(results), []
    few = results.final["task"].nunique() <= 3
    finals = results.final.groupby(["variant", "routing", "task"], sort=False)["score"].mean()
    for (variant, routing), group in results.summary.groupby(["variant", "routing"], sort=False):
        if variant in variants:
            average, forgetting = (
                group[group["metric"] == name].iloc[0] for name in ("average", "forgetting")
            )
            row = {"variant": variant, "routing": routing, "seeds": average["seeds"]}
            if few:
                own = finals.xs((variant, routing), level=(0, 1)) if len(finals) else {}
                row |= {short(str(task)): f"{score:.3f}" for task, score in own.items()}
            row["average"] = f"{average['mean']:.3f}" if few else estimate(*average[["mean", "low", "high"]])
            rows.append(row | ({} if forgetting["note"] else {"forgetting": f"{forgetting['mean']:.3f}"}))
    return pd.DataFrame(rows).fillna("")


def print_summary(results: Results, out: Console, tracking_problem: str | None) -> None:
    brief = brief_table(results)
    if len(brief):
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
        for name in brief:
            table.add_column(Text(str(name)), overflow="fold", no_wrap=name != "variant")
        for row in brief.to_numpy():
            table.add_row(*(Text(str(cell)) for cell in row))
        if not out.is_terminal:
            out.width = 200
        out.print(table, soft_wrap=False)
    if len(results.headline) > MOST_VARIANTS:
        out.print(
            f"These are the best {MOST_VARIANTS} of {len(results.headline)} variants; summary.csv has all."
        )
    for (variant, cause), group in results.failures.groupby(["variant", "cause"], sort=False):
        out.print(f"Missing from {variant}: seed {', '.join(map(str, group['seed']))}: {cause}")
    if len(results.failures):
        out.print("Tracebacks are in run.json. The same command again retries what is missing.")
    if len(results.headline) > 1:
        out.print("Best:    {} (routing {})".format(*next(iter(results.headline.items()))))
    folder = results.folder.removeprefix(f"{Path.cwd()}/")
    out.print(f"Tables:  {folder}/scores.csv, stages.csv and summary.csv")
    out.print(f"Report:  {folder}/report/index.html")
    if tracking_problem:
        out.print(f"MLflow:  not up to date ({tracking_problem}). The same command again fills it in.")
    else:
        out.print("MLflow:  sidelong ui")
    out.print(f"Agent:   sidelong export {shlex.quote(folder)} --to agent")

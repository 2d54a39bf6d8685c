"""The short summary that ends a run in the terminal, and describes it in MLflow."""

import math
import shlex
from pathlib import Path

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sidelong.report.selection import MOST_VARIANTS, shown_rows, shown_variants
from sidelong.report.tables import estimate_column
from sidelong.results.statistics import Estimate
from sidelong.results.tables import Results
from sidelong.results.text import decimals_for, number, short

_MOST_TASK_COLUMNS = 3


def _score_column(scores: pd.Series) -> list[str]:
    decimals = decimals_for(scores, for_fractions=3)
    return ["" if math.isnan(score) else number(score, decimals) for score in scores]


def brief_table(results: Results) -> pd.DataFrame:
    """Narrow enough for a terminal: a few tasks' own scores, or else the average's interval."""
    summary = results.summary[results.summary["variant"].isin(shown_variants(results))]
    summary = summary.set_index(["variant", "routing"])
    averages = summary[summary["metric"] == "average"]

    def means_of(metric: str) -> list[str]:
        return _score_column(summary.loc[summary["metric"] == metric, "mean"].reindex(averages.index))

    columns = [("seeds", list(averages["seeds"]))]  # Not a dict, as a task can have any column's name.
    final = shown_rows(results, results.final)
    if final["task"].nunique() <= _MOST_TASK_COLUMNS:
        for task, rows in final.groupby("task", sort=False):
            scores = rows.groupby(["variant", "routing"])["score"].mean().reindex(averages.index)
            columns.append((short(str(task)), _score_column(scores)))
        columns.append(("average", means_of("average")))
    else:
        estimates = [Estimate(*row) for row in averages[["mean", "low", "high"]].to_numpy()]
        columns.append(("average", estimate_column(estimates)))
    if any(means_of("last_accuracy")) and means_of("last_accuracy") != means_of("average"):
        columns.append(("last accuracy", means_of("last_accuracy")))
    if any(means_of("forgetting")):
        columns.append(("forgetting", means_of("forgetting")))

    table = averages.index.to_frame(index=False)
    for title, cells in columns:
        table.insert(len(table.columns), title, cells, allow_duplicates=True)
    return table


def choice_line(results: Results) -> str:
    """Which of several variants is exported by default, and why. It is empty for a single variant."""
    choice = results.default_variant
    if len(results.variants) < 2 or not choice.variant:
        return ""
    return f"{'Best:' if choice.is_best else 'Default:':<8} {choice.variant} ({choice.reason})"


def omission_line(results: Results) -> str:
    count = len(results.headline)
    return f"Only {MOST_VARIANTS} of the {count} variants are shown" if count > MOST_VARIANTS else ""


def compilation_lines(results: Results) -> list[str]:
    """One for each reason why stages that should have been compiled ran eagerly."""
    causes = results.measures.loc[results.measures["measure"] == "not_compiled", "detail"]
    return [f"Not compiled, so slower: {cause}" for cause in causes.unique()]


def _print_table(brief: pd.DataFrame, out: Console) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for position, title in enumerate(brief.columns):
        is_variant = position == 0
        table.add_column(Text(str(title)), overflow="fold", no_wrap=not is_variant)
    for row in brief.to_numpy():
        table.add_row(*(Text(str(cell)) for cell in row))
    if not out.is_terminal:
        out.width = 200
    out.print(table, soft_wrap=False)


def print_summary(
    results: Results, out: Console, tracking_problem: str | None, report_problem: str | None = None
) -> None:
    if results.headline:
        _print_table(brief_table(results), out)
    if omission := omission_line(results):
        out.print(f"{omission}; summary.csv has all.")
    for (variant, cause), group in results.failures.groupby(["variant", "cause"], sort=False):
        out.print(f"Missing from {variant}: seed {', '.join(map(str, group['seed']))}: {cause}")
    if len(results.failures):
        out.print("Tracebacks are in run.json. The same command again retries what is missing.")
    for line in compilation_lines(results):
        out.print(line)
    if choice := choice_line(results):
        out.print(choice)
    folder = results.folder.removeprefix(f"{Path.cwd()}/")
    out.print(f"Tables:  {folder}/scores.csv, stages.csv and summary.csv")
    if report_problem:
        out.print(f"Report:  not written: {report_problem}")
    else:
        out.print(f"Report:  {folder}/report/index.html")
    if tracking_problem:
        out.print(f"MLflow:  not up to date ({tracking_problem}). The same command again fills it in.")
    else:
        out.print("MLflow:  sidelong ui")
    if results.headline:
        out.print(f"Agent:   sidelong export {shlex.quote(folder)} --to agent")

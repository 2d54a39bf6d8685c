"""Final scores and bytes against each swept key: α, the side network, the pruning ratio or any other."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from sidelong.report.figures.canvas import (
    LINE_INCHES,
    Figures,
    error_bars,
    keep_to_unit_range,
    legend,
    panels,
)
from sidelong.report.figures.labels import line_count, score_name, seeds_text, wrapped
from sidelong.report.selection import shown_variants
from sidelong.results import statistics
from sidelong.results.tables import Results, swept_column
from sidelong.results.text import decimals_for, number, short
from sidelong.store.names import folder_name

_MOST_TASK_LINES = 4
_MOST_POINTS_WITH_NUMBERS = 8


def sweeps(results: Results) -> Figures:
    swept = {name: results.variants[name]["swept"] for name in shown_variants(results)}
    keys = dict.fromkeys(key for values in swept.values() for key in values if key != "tasks")
    for key in keys:
        with_key = {name: values for name, values in swept.items() if key in values}
        ticks = list(dict.fromkeys(values[key] for values in with_key.values()))
        if len(ticks) > 1:
            points = _points(results, with_key, key, ticks)
            yield f"sweep-{folder_name(swept_column(key))}", _figure(points, key, ticks, score_name(results))


def _points(results: Results, swept: dict[str, dict[str, Any]], key: str, ticks: list[Any]) -> pd.DataFrame:
    """The final scores, each with its agent's `bytes`, its `tick`, and the `line` of its other keys."""
    sizes = results.stages.groupby(["variant", "seed"], as_index=False)["bytes"].sum()
    rows = results.final[results.final["variant"].isin(swept)].merge(sizes)
    tick = {name: ticks.index(values[key]) for name, values in swept.items()}
    line = {
        name: ", ".join(f"{other}={value}" for other, value in values.items() if other != key)
        for name, values in swept.items()
    }
    return rows.assign(tick=rows["variant"].map(tick), line=rows["variant"].map(line))


def _figure(points: pd.DataFrame, key: str, ticks: list[Any], score: str) -> Figure:
    """A panel for each routing, and one for the size. With no other key, each task has its own line."""
    line_per_task = points["line"].nunique() == 1 and points["task"].nunique() <= _MOST_TASK_LINES
    scores = points.assign(line=points["task"]) if line_per_task else points
    sizes = points.assign(line="") if line_per_task else points
    lines = list(dict.fromkeys([*scores["line"], *sizes["line"]]))
    routings = scores.groupby("routing", sort=False)
    labels = [wrapped(tick, 22) for tick in ticks]
    joined = not any(isinstance(tick, str) for tick in ticks)

    title = f"Final scores against {key} ({seeds_text(points, intervals=True)})"
    width = max(3.6, 2 * LINE_INCHES * max(map(line_count, labels)) * len(ticks))
    figure, grid = panels(len(routings) + 1, title, width, height=3.1)
    *score_panels, size_panel = grid
    for axes, (routing, rows) in zip(score_panels, routings, strict=True):
        _draw_lines(axes, rows, "score", lines, joined)
        axes.set(title=f"routing {routing}", ylabel=score)
    for axes in score_panels[1:]:
        axes.sharey(score_panels[0])
    score_panels[0].autoscale(axis="y")
    score_panels[0].set_ymargin(0.1)
    keep_to_unit_range(score_panels[0], scores["score"])

    _draw_lines(size_panel, sizes, "bytes", lines, joined)
    size_panel.set(title="size of the agent", ylabel="bytes", ylim=(0, 1.15 * points["bytes"].max()))
    size_panel.yaxis.set_major_formatter(EngFormatter(sep=""))
    for axes in grid:
        axes.set_xticks(range(len(ticks)), labels, rotation=30, ha="right")
        axes.set(xlim=(-0.5, len(ticks) - 0.5), xlabel=key)
    legend(figure)
    return figure


def _draw_lines(axes: Axes, points: pd.DataFrame, column: str, lines: list[str], joined: bool) -> None:
    for line, rows in points.groupby("line", sort=False):
        index = lines.index(str(line))
        by_tick = rows.groupby(["tick", "seed"])[column].mean().groupby("tick")
        offset = 0.3 * (index / len(lines) - 0.25)  # So that error bars do not hide one another.
        x = [tick + offset for tick in sorted(rows["tick"].unique())]
        estimates = [statistics.mean(seeds) for _, seeds in by_tick]
        style = {} if joined else {"linestyle": "none"}
        error_bars(axes, x, estimates, index, label=short(str(line)) or None, **style)
    if column == "score" and points["tick"].nunique() <= _MOST_POINTS_WITH_NUMBERS:
        _write_averages(axes, points)


def _write_averages(axes: Axes, points: pd.DataFrame) -> None:
    """The final average over each tick, if one variant stands at each."""
    by_tick = points.groupby("tick")
    if by_tick["variant"].nunique().max() > 1:
        return
    averages = by_tick["score"].mean()
    decimals = decimals_for(averages, for_fractions=3)
    top = axes.secondary_xaxis("top")
    top.set_ticks(averages.index, [number(average, decimals) for average in averages], fontsize=8)
    top.set_xlabel("average", fontsize=8, labelpad=1)
    top.tick_params(length=0)
    top.spines["top"].set_visible(False)

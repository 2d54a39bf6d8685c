"""Heatmaps of scores and of routing."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from sidelong.report.figures.canvas import LINE_INCHES, Figures, panels
from sidelong.report.figures.labels import line_count, score_name, seeds_text, stage_label, wrapped
from sidelong.report.selection import final_measure, main_scores, shown_rows
from sidelong.results.tables import Results
from sidelong.results.text import decimals_for, number, short

_MOST_CELLS_WITH_NUMBERS = 12
_MOST_TICKS = 25
"""Both along one side of a matrix."""


class _Matrix(NamedTuple):
    title: str
    values: pd.DataFrame


def heatmaps(results: Results) -> Figures:
    yield "heatmap", _score_heatmaps(results, main_scores(results))
    scores = shown_rows(results, results.scores)
    not_yet_drawn = scores["variant"].map(results.headline) != "none"
    unrouted = scores[not_yet_drawn & (scores["routing"] == "none")]
    if len(unrouted):
        yield "heatmap-none", _score_heatmaps(results, unrouted)


def _score_heatmaps(results: Results, scores: pd.DataFrame) -> Figure:
    learned = results.stages.groupby(["variant", "stage"])["task"].first()
    matrices = []
    for (variant, routing), rows in scores.groupby(["variant", "routing"], sort=False):
        values = rows.pivot_table("score", "stage", "task", sort=False)
        values.index = pd.Index([stage_label(stage, learned[variant, stage]) for stage in values.index])
        matrices.append(_Matrix(f"{wrapped(variant, 30)}\nrouting {routing}, {seeds_text(rows)}", values))
    low, high = scores["score"].min(), scores["score"].max()
    limits = (0, 1) if low >= 0 and high <= 1 else (low, high)
    title = f"{score_name(results).capitalize()} on every task after each stage"
    return _figure(title, matrices, limits, xlabel="scored on", ylabel="after learning")


def routing_confusion(results: Results) -> Figures:
    shares = final_measure(results, "routed_to")
    if shares["detail"].nunique() < 2:
        return
    matrices = [
        _Matrix(
            f"{wrapped(variant, 30)}\nrouting inferred, {seeds_text(rows)}",
            rows.pivot_table("value", "task", "detail", sort=False),
        )
        for variant, rows in shares.groupby("variant", sort=False)
    ]
    title = "Which expert was chosen, as a share of each task's inputs"
    yield "routing", _figure(title, matrices, (0, 1), xlabel="expert chosen", ylabel="true task")


def _figure(
    title: str, matrices: list[_Matrix], limits: tuple[float, float], xlabel: str, ylabel: str
) -> Figure:
    rows, columns = np.max([matrix.values.shape for matrix in matrices], axis=0)
    side = max(rows, columns)
    cell = 0.48 if side <= _MOST_CELLS_WITH_NUMBERS else 4.8 / max(side, 20)
    title_height = LINE_INCHES * max(line_count(matrix.title) for matrix in matrices)
    width, height = max(3.4, 1.9 + cell * columns), max(2.3, 1.4 + 0.7 * cell * rows) + title_height
    figure, grid = panels(len(matrices), title, width, height)
    for axes, matrix in zip(grid, matrices, strict=True):
        image = _draw(axes, matrix.values, limits)
        axes.set(title=matrix.title, xlabel=xlabel, ylabel=ylabel)
    figure.colorbar(image, ax=grid, shrink=0.7)
    return figure


def _draw(axes: Axes, table: pd.DataFrame, limits: tuple[float, float]) -> AxesImage:
    values = table.to_numpy()
    image = axes.imshow(values, cmap="cividis", vmin=limits[0], vmax=limits[1], aspect="auto")
    every = math.ceil(max(values.shape) / _MOST_TICKS)
    for axis, names in ((axes.yaxis, table.index), (axes.xaxis, table.columns)):
        labels = [wrapped(short(str(name)), 26) for name in names[::every]]
        axis.set_ticks(range(0, len(names), every), labels, fontsize=8)
    for label in axes.get_xticklabels():
        label.set(rotation=40, horizontalalignment="right", rotation_mode="anchor")
    if max(values.shape) <= _MOST_CELLS_WITH_NUMBERS:
        decimals, middle = decimals_for(limits, for_fractions=3), sum(limits) / 2
        for (row, column), value in np.ndenumerate(values):
            if not math.isnan(value):
                text, ink = number(value, decimals), "black" if value > middle else "white"
                axes.text(column, row, text, ha="center", va="center", color=ink, fontsize=8, in_layout=False)
    return image

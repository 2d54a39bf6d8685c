"""Heatmaps of scores and of routing."""

from sidelong.report.figures.canvas import (
    matrix,
    matrix_size,
    panels,
    seeds_text,
    wrapped,
)
from sidelong.report.figures.selection import Figures, final_measure, label_free, score_name, shown
from sidelong.results.tables import Results
from sidelong.results.text import short


def heatmaps(results: Results) -> Figures:
    scores = shown(results, results.scores)
    routed = scores[scores["variant"].map(results.headline) != "none"]
    for name, rows in (
        ("heatmap", label_free(results, results.scores)),
        ("heatmap-none", routed[routed["routing"] == "none"]),
    ):
        if not len(rows):
            continue
        groups = rows.groupby(["variant", "routing"], sort=False)
        size = matrix_size(rows["stage"].nunique(), rows["task"].nunique())
        figure, grid = panels(
            len(groups), f"{score_name(results).capitalize()} on every task after each stage", size
        )
        low, high = rows["score"].min(), rows["score"].max()
        limits = (0, 1) if low >= 0 and high <= 1 else (low, high)
        for axes, ((variant, routing), group) in zip(grid, groups, strict=True):
            table = group.pivot_table("score", "stage", "task", sort=False)
            learned = results.stages[results.stages["variant"] == variant].groupby("stage")["task"].first()
            names = [f"{stage}. {short(learned[stage])}" for stage in table.index]
            image = matrix(axes, table.to_numpy(), names, list(table.columns), limits)
            axes.set(
                title=f"{wrapped(variant, 30)}\nrouting {routing}, {seeds_text(group)}",
                xlabel="scored on",
                ylabel="after learning",
            )
        figure.colorbar(image, ax=grid, shrink=0.7)
        yield name, figure


def routing_confusion(results: Results) -> Figures:
    rows = final_measure(results, "routed_to")
    if (count := rows["detail"].nunique()) < 2:
        return
    groups = rows.groupby("variant", sort=False)
    figure, grid = panels(
        len(groups), "Which expert was chosen, as a share of each task's inputs", matrix_size(count, count)
    )
    for axes, (variant, group) in zip(grid, groups, strict=True):
        table = group.pivot_table("value", "task", "detail", sort=False)
        image = matrix(axes, table.to_numpy(), list(table.index), list(table.columns), (0, 1))
        axes.set(
            title=f"{wrapped(variant, 30)}\nrouting inferred, {seeds_text(group)}",
            xlabel="expert chosen",
            ylabel="true task",
        )
    figure.colorbar(image, ax=grid, shrink=0.7)
    yield "routing", figure

"""The figures of one run. Each function gives those that the run has data for, by file name."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sidelong.experiment.spec import folder_name
from sidelong.results.canvas import (
    band,
    count_axis,
    legend,
    look,
    matrix,
    matrix_size,
    panels,
    seeds_text,
    wrapped,
)
from sidelong.results.statistics import interval
from sidelong.results.summary import leading
from sidelong.results.tables import Results, swept_column
from sidelong.results.text import short

Figures = Iterator[tuple[str, Figure]]


def _shown(results: Results, table: pd.DataFrame) -> pd.DataFrame:
    table = results.finished(table)
    return table[table["variant"].isin(leading(results))]


def _label_free(results: Results, table: pd.DataFrame) -> pd.DataFrame:
    table = _shown(results, table)
    return table[table["routing"] == table["variant"].map(results.headline)]


def _score_name(results: Results) -> str:
    return "mean return" if len(results.sample_complexity) else "accuracy"


def heatmaps(results: Results) -> Figures:
    scores = _shown(results, results.scores)
    routed = scores[scores["variant"].map(results.headline) != "none"]
    for name, rows in (
        ("heatmap", _label_free(results, results.scores)),
        ("heatmap-none", routed[routed["routing"] == "none"]),
    ):
        if not len(rows):
            continue
        groups = rows.groupby(["variant", "routing"], sort=False)
        size = matrix_size(rows["stage"].nunique(), rows["task"].nunique())
        figure, grid = panels(
            len(groups), f"{_score_name(results).capitalize()} on every task after each stage", size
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


def training_curves(results: Results) -> Figures:
    curves, order = _shown(results, results.curves), list(leading(results))
    main = "return" if (curves["name"] == "return").any() else "loss"
    for name, reading, label in (
        ("learning", main, f"training {main}"),
        ("alpha", "alpha", "side's share α"),
    ):
        rows = curves[curves["name"] == reading]
        if not len(rows) or (name == "alpha" and rows.groupby("variant")["value"].nunique().max() == 1):
            continue
        groups = rows.groupby(["stage", "task"], sort=False)
        title = f"The {label} (routing none, {seeds_text(rows)}, 95% intervals)"
        figure, grid = panels(len(groups), title)
        for axes, ((stage, task), panel) in zip(grid, groups, strict=True):
            for variant, group in panel.groupby("variant", sort=False):
                lines = ((seed["steps"], seed["value"]) for _, seed in group.groupby("seed"))
                band(axes, lines, str(variant), order.index(variant))
            threshold = results.variants[order[0]]["settings"].get("threshold", 0)
            if reading == "return" and panel["value"].min() >= min(0, threshold):
                axes.axhline(threshold, color="grey", linewidth=0.8, label=f"threshold {threshold:g}")
            axes.set(title=wrapped(f"{stage}. {short(str(task))}"), ylabel=label)
            count_axis(axes, "steps")
        legend(figure)
        yield name, figure


def forgetting_curves(results: Results) -> Figures:
    order, rows, along = list(leading(results)), _label_free(results, results.scores), "stage"
    if len(results.timeline):
        stages = results.stages[["variant", "seed", "stage", "steps"]]
        starts = stages.assign(start=stages.groupby(["variant", "seed"])["steps"].cumsum() - stages["steps"])
        rows = _shown(results, results.timeline).merge(starts.drop(columns="steps"))
        rows, along = rows.assign(steps=rows["steps"] + rows["start"]), "steps"
    if rows["stage"].nunique() < 2:
        return
    groups = rows.groupby("task", sort=False)
    figure, grid = panels(
        len(groups), f"Each task's score as learning goes on ({seeds_text(rows)}, 95% intervals)"
    )
    for axes, (task, panel) in zip(grid, groups, strict=True):
        for (variant, routing), group in panel.groupby(["variant", "routing"], sort=False):
            lines = ((seed[along], seed["score"]) for _, seed in group.groupby("seed"))
            band(
                axes,
                lines,
                f"{variant} (routing {routing})",
                order.index(variant),
                marker="o" * (along == "stage"),
                markersize=3,
            )
        axes.set(title=wrapped(short(str(task))), ylabel=_score_name(results))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        count_axis(axes, along)
    legend(figure)
    yield "forgetting", figure


def sweeps(results: Results) -> Figures:
    """Final scores and bytes against each swept key: α, the side network, the pruning ratio or any other."""
    sizes = results.stages.groupby(["variant", "seed"], as_index=False)["bytes"].sum()
    swept = {name: results.variants[name]["swept"] for name in leading(results)}
    for key in dict.fromkeys(key for values in swept.values() for key in values if key != "tasks"):
        names = [name for name in swept if key in swept[name]]
        ticks = list(dict.fromkeys(swept[name][key] for name in names))
        if len(ticks) < 2:
            continue
        rows = results.final[results.final["variant"].isin(names)].merge(sizes)
        others = {name: ", ".join(f"{k}={v}" for k, v in swept[name].items() if k != key) for name in names}
        rows = rows.assign(
            x=[ticks.index(swept[name][key]) for name in rows["variant"]], line=rows["variant"].map(others)
        )
        by_task = rows["line"].nunique() == 1 and rows["task"].nunique() <= 4
        lines = rows.assign(line=rows["task"].map(short)) if by_task else rows
        parts = [(f"routing {name}", "score", part) for name, part in lines.groupby("routing", sort=False)]
        parts.append(("size of the agent", "bytes", rows.assign(line="bytes") if by_task else rows))
        order = list(dict.fromkeys([*lines["line"], "bytes"]))
        figure, grid = panels(
            len(parts), f"Final scores against {key} ({seeds_text(rows)}, 95% intervals)", (3.6, 3.1)
        )
        for axes, (title, column, part) in zip(grid, parts, strict=True):
            for line, group in part.groupby("line", sort=False):
                seeds = group.groupby(["x", "seed"])[column].mean().groupby("x")
                means, ends = seeds.mean(), np.array([interval(values) for _, values in seeds]).T
                style: dict[str, Any] = look(order.index(line)) | (
                    {"linestyle": "none"} if isinstance(ticks[0], str) else {}
                )
                offset = 0.3 * (order.index(line) / len(order) - 0.25)
                label = None if line == "bytes" else str(line) or None
                axes.errorbar(
                    means.index + offset,
                    means,
                    np.abs(ends - means.to_numpy()),
                    marker="osD^v"[order.index(line) % 5],
                    markersize=4,
                    capsize=2,
                    label=label,
                    **style,
                )
            axes.set_xticks(range(len(ticks)), [wrapped(tick, 22) for tick in ticks], rotation=30, ha="right")
            axes.set(title=title, xlabel=key, ylabel=_score_name(results) if column == "score" else "bytes")
        for axes in grid[1:-1]:
            axes.sharey(grid[0])
        grid[0].autoscale(axis="y")
        grid[-1].set_ylim(0, 1.1 * rows["bytes"].max())
        legend(figure)
        yield f"sweep-{folder_name(swept_column(key))}", figure


def sample_complexity(results: Results) -> Figures:
    if not len(results.sample_complexity):
        return
    rows = _shown(results, results.stages)
    groups, threshold = (
        rows.groupby(["stage", "task"], sort=False),
        next(iter(results.variants.values()))["settings"]["threshold"],
    )
    title = f"Steps to a training return over {threshold:g}; × is never (routing none, {seeds_text(rows)})"
    figure, grid = panels(len(groups), title, (4.8, 1.2 + 0.33 * groups["variant"].nunique().max()))
    for axes, ((stage, task), panel) in zip(grid, groups, strict=True):
        variants = list(dict.fromkeys(panel["variant"]))
        y = panel["variant"].map(variants.index) + (panel.groupby("variant").cumcount() % 5 - 2) * 0.08
        never = panel["steps_to_threshold"].isna()
        axes.plot(
            panel["steps_to_threshold"][~never].astype(float),
            y[~never],
            "o",
            color=look(0)["color"],
            markersize=4,
        )
        axes.plot(panel["steps"][never], y[never], "x", color=look(1)["color"])
        axes.set_yticks(range(len(variants)), [wrapped(name, 34) for name in variants], fontsize=8)
        axes.set(
            title=wrapped(f"{stage}. {short(str(task))}", 30),
            xlim=(0, 1.05 * panel["steps"].max()),
            ylim=(len(variants) - 0.5, -0.5),
        )
        axes.xaxis.set_major_locator(MaxNLocator(4))
        count_axis(axes, "steps")
    yield "sample-complexity", figure


def _measure(results: Results, name: str) -> pd.DataFrame:
    """The rows of a measure after each variant's last stage."""
    rows = _shown(results, results.measures)
    rows = rows[rows["measure"] == name]
    return rows[rows["stage"] == rows.groupby("variant")["stage"].transform("max")]


def routing_confusion(results: Results) -> Figures:
    rows = _measure(results, "routed_to")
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


def snr_histogram(results: Results) -> Figures:
    rows, order = _measure(results, "snr"), list(leading(results))
    if not len(rows):
        return
    figure, (axes,) = panels(
        1, f"The last expert's weights before pruning (any routing, {seeds_text(rows)})", (6, 3)
    )
    for variant, group in rows.groupby("variant", sort=False):
        counts = group.groupby(group["detail"].astype(float))["value"].mean()
        axes.step(
            counts.index,
            counts / counts.sum(),
            where="post",
            label=str(variant),
            **look(order.index(variant)),
        )
    axes.set(xlabel="signal-to-noise ratio |μ| / σ, in decibels", ylabel="share of weights")
    legend(figure)
    yield "snr", figure


def score_against_bytes(results: Results) -> Figures:
    variants = leading(results)
    if len(variants) < 2:
        return
    averages = results.summary[results.summary["metric"] == "average"].set_index(["variant", "routing"])
    stages = _shown(results, results.stages)
    sizes = stages.groupby(["variant", "seed"])["bytes"].sum().groupby("variant").mean()
    figure, (axes,) = panels(1, f"Final average against size ({seeds_text(stages)}, 95% intervals)", (7, 3.4))
    for index, (variant, routing) in enumerate(variants.items()):
        mean, low, high = averages.loc[(variant, routing), ["mean", "low", "high"]]
        errors = None if math.isnan(low) else [[abs(mean - low)], [abs(high - mean)]]
        label = f"{variant} (routing {routing})"
        axes.errorbar(
            sizes[variant],
            mean,
            errors,
            fmt="osD^v"[index % 5],
            color=look(index)["color"],
            capsize=2,
            label=label,
        )
    axes.set(xlim=(0, 1.05 * sizes.max()), ylabel=_score_name(results))
    count_axis(axes, "bytes of the agent, identifiers and memory included")
    legend(figure)
    yield "bytes", figure


def all_figures(results: Results) -> Figures:
    if results.headline:
        for draw in (
            heatmaps,
            training_curves,
            forgetting_curves,
            sweeps,
            sample_complexity,
            routing_confusion,
            snr_histogram,
            score_against_bytes,
        ):
            yield from draw(results)

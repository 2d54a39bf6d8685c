"""Variants side by side."""

import math
from typing import Any

import numpy as np
from matplotlib.ticker import EngFormatter, MaxNLocator

from sidelong.report.figures.canvas import (
    count_axis,
    legend,
    look,
    panels,
    seeds_text,
    wrapped,
)
from sidelong.report.figures.selection import Figures, score_name, shown
from sidelong.report.summary import leading
from sidelong.results.statistics import mean
from sidelong.results.tables import Results, swept_column
from sidelong.results.text import short
from sidelong.store.names import folder_name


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
                means, ends = seeds.mean(), np.array([mean(values)[1:] for _, values in seeds]).T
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
            axes.set_xlim(-0.5, len(ticks) - 0.5)
            axes.set(title=title, xlabel=key, ylabel=score_name(results) if column == "score" else "bytes")
        for axes in grid[1:-1]:
            axes.sharey(grid[0])
        grid[0].autoscale(axis="y")
        grid[-1].set_ylim(0, 1.1 * rows["bytes"].max())
        grid[-1].yaxis.set_major_formatter(EngFormatter(sep=""))
        legend(figure)
        yield f"sweep-{folder_name(swept_column(key))}", figure


def sample_complexity(results: Results) -> Figures:
    if not len(results.sample_complexity):
        return
    rows = shown(results, results.stages)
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


def score_against_bytes(results: Results) -> Figures:
    variants = leading(results)
    if len(variants) < 2:
        return
    averages = results.summary[results.summary["metric"] == "average"].set_index(["variant", "routing"])
    stages = shown(results, results.stages)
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
    axes.set(xlim=(0, 1.05 * sizes.max()), ylabel=score_name(results))
    count_axis(axes, "bytes of the agent, identifiers and memory included")
    legend(figure)
    yield "bytes", figure

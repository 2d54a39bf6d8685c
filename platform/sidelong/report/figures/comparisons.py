"""Variants side by side."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from sidelong.report.figures.canvas import (
    LINE_INCHES,
    Figures,
    colour,
    count_axis,
    error_bars,
    keep_to_unit_range,
    legend,
    panels,
    text_width,
)
from sidelong.report.figures.labels import line_count, score_name, seeds_text, stage_label, wrapped
from sidelong.report.selection import comparable_groups, shown_rows, shown_variants
from sidelong.results.statistics import Estimate
from sidelong.results.tables import Results


def sample_complexity(results: Results) -> Figures:
    """Stages with no threshold are left out: they did not fail to pass one."""
    rows = shown_rows(results, results.stages_with_threshold)
    if rows.empty:
        return
    stages = rows.groupby(["stage", "task"], sort=False)
    labels = {name: wrapped(name, 34) for name in rows["variant"].unique()}
    variant_height = LINE_INCHES * (max(map(line_count, labels.values())) + 1)
    height = 1.3 + variant_height * stages["variant"].nunique().max()
    title = f"Steps until the training return passes the threshold; × is never ({seeds_text(rows)})"
    figure, grid = panels(len(stages), title, 3 + text_width(labels.values()), height)
    for axes, ((stage, task), seeds) in zip(grid, stages, strict=True):
        thresholds = " or ".join(f"{threshold:g}" for threshold in seeds["threshold"].unique())
        axes.set_title(f"{wrapped(stage_label(stage, task), 30)}\nthreshold {thresholds}")
        _steps_by_variant(axes, seeds, labels)
    yield "sample-complexity", figure


def _steps_by_variant(axes: Axes, seeds: pd.DataFrame, labels: dict[str, str]) -> None:
    variants = list(seeds["variant"].unique())
    jitter = (seeds.groupby("variant").cumcount() % 5 - 2) * 0.08
    y = seeds["variant"].map(variants.index) + jitter
    passed = seeds["steps_to_threshold"].notna()
    steps = seeds["steps_to_threshold"][passed].astype(float)
    # Unclipped, as a pass at step 0 lies on the axis.
    axes.plot(steps, y[passed], "o", color=colour(0), markersize=4, clip_on=False, in_layout=False)
    axes.plot(seeds["steps"][~passed], y[~passed], "x", color=colour(1))
    axes.set_yticks(range(len(variants)), [labels[name] for name in variants], fontsize=8)
    axes.set(xlim=(0, 1.05 * seeds["steps"].max()), ylim=(len(variants) - 0.5, -0.5))
    axes.xaxis.set_major_locator(MaxNLocator(4))
    count_axis(axes, "steps")


def score_against_bytes(results: Results) -> Figures:
    """One panel for each set of variants that are scored on the same tasks."""
    variants = shown_variants(results)
    groups = [group for group in comparable_groups(results, variants) if len(group) > 1]
    if not groups:
        return
    averages = results.summary[results.summary["metric"] == "average"].set_index(["variant", "routing"])
    stages = shown_rows(results, results.stages)
    sizes = stages.groupby(["variant", "seed"])["bytes"].sum().groupby("variant").mean()
    title = f"Final average against size ({seeds_text(stages, intervals=True)})"
    figure, grid = panels(len(groups), title, width=7, height=3.4)
    for axes, group in zip(grid, groups, strict=True):
        for name, routing in group.items():
            estimate = Estimate(*averages.loc[(name, routing), ["mean", "low", "high"]])
            label, index = f"{name} (routing {routing})", list(variants).index(name)
            error_bars(axes, [sizes[name]], [estimate], index, label=label, linestyle="none")
        axes.set(xlim=(0, 1.05 * sizes.max()), ylabel=score_name(results))
        keep_to_unit_range(axes, results.final["score"])
        count_axis(axes, "bytes of the agent")
    legend(figure)
    yield "bytes", figure

"""Curves over training, and the distribution of SNR."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sidelong.report.figures.canvas import UNIT_RANGE, Figures, band, count_axis, legend, line_style, panels
from sidelong.report.figures.labels import score_name, seeds_text, stage_label, wrapped
from sidelong.report.selection import final_measure, main_scores, shown_rows, shown_variants
from sidelong.results.tables import Results
from sidelong.results.text import short


def training_curves(results: Results) -> Figures:
    curves = shown_rows(results, results.curves)
    returns, losses, alphas = (curves[curves["name"] == name] for name in ("return", "loss", "alpha"))
    if len(returns):
        thresholds = shown_rows(results, results.stages_with_threshold)
        yield "learning", _by_stage(results, returns, "training return", thresholds)
    elif len(losses):
        yield "learning", _by_stage(results, losses, "training loss")
    alpha_was_learned = (alphas.groupby("variant")["value"].nunique() > 1).any()
    if alpha_was_learned:
        yield "alpha", _by_stage(results, alphas, "side's share α")


def _in_stage(rows: pd.DataFrame, stage: int, task: str) -> pd.DataFrame:
    return rows[(rows["stage"] == stage) & (rows["task"] == task)]


def _by_stage(
    results: Results, points: pd.DataFrame, quantity: str, thresholds: pd.DataFrame | None = None
) -> Figure:
    """One panel for each stage, also where it has no points."""
    variants = list(shown_variants(results))
    stages = shown_rows(results, results.stages)[["stage", "task"]].drop_duplicates()
    title = f"The {quantity} (routing none, {seeds_text(points, intervals=True)})"
    figure, grid = panels(len(stages), title)
    for axes, (stage, task) in zip(grid, stages.to_numpy(), strict=True):
        axes.set_title(wrapped(stage_label(stage, task)))
        own_points = _in_stage(points, stage, task)
        if own_points.empty:
            axes.text(0.5, 0.5, "none in this stage", ha="center", color="grey")
            axes.set(xticks=[], yticks=[])
            continue
        for variant, rows in own_points.groupby("variant", sort=False):
            band(axes, rows, "steps", "value", str(variant), variants.index(str(variant)))
        if thresholds is not None:
            for threshold in _in_stage(thresholds, stage, task)["threshold"].unique():
                _threshold_line(axes, threshold, own_points["value"])
        axes.set_ylabel(quantity)
        count_axis(axes, "steps")
    legend(figure)
    return figure


def _threshold_line(axes: Axes, threshold: float, returns: pd.Series) -> None:
    """A threshold far from the returns would flatten them, and is left out."""
    reach = max(1, (returns.max() - returns.min()) / 10)
    if returns.min() - reach <= threshold <= returns.max() + reach:
        axes.axhline(threshold, color="grey", linewidth=0.8, label="threshold")


def _timeline(results: Results) -> pd.DataFrame:
    """The scores taken during stages, with steps counted from the start of the trial."""
    stages = results.stages[["variant", "seed", "stage", "steps"]]
    steps_before = stages.groupby(["variant", "seed"])["steps"].cumsum() - stages["steps"]
    starts = stages.drop(columns="steps").assign(steps_before=steps_before)
    rows = shown_rows(results, results.timeline).merge(starts)
    return rows.assign(steps=rows["steps"] + rows["steps_before"])


def forgetting_curves(results: Results) -> Figures:
    variants, timeline = list(shown_variants(results)), _timeline(results)
    by_steps = timeline["variant"].nunique() == len(variants)
    scores, x = (timeline, "steps") if by_steps else (main_scores(results), "stage")
    if scores["stage"].nunique() < 2:
        return
    tasks = scores.groupby("task", sort=False)
    title = f"Each task's score as learning goes on ({seeds_text(scores, intervals=True)})"
    figure, grid = panels(len(tasks), title)
    for axes, (task, task_scores) in zip(grid, tasks, strict=True):
        for (variant, routing), rows in task_scores.groupby(["variant", "routing"], sort=False):
            label, index = f"{variant} (routing {routing})", variants.index(str(variant))
            band(axes, rows, x, "score", label, index, marker="" if by_steps else "o", markersize=3)
        axes.set(title=wrapped(short(str(task))), ylabel=score_name(results))
        if not by_steps:  # A task that is scored only after the last stage has the same axis as the rest.
            axes.set_xlim(scores["stage"].min() - 0.2, scores["stage"].max() + 0.2)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        count_axis(axes, x)
        if scores["score"].between(0, 1).all():  # On its own scale, noise would look like forgetting.
            axes.set_ylim(UNIT_RANGE)
    legend(figure)
    yield "forgetting", figure


def snr_histogram(results: Results) -> Figures:
    bins, variants = final_measure(results, "snr"), list(shown_variants(results))
    if bins.empty:
        return
    title = f"The last expert's weights before pruning (any routing, {seeds_text(bins)})"
    figure, (axes,) = panels(1, title, width=6, height=3)
    for variant, rows in bins.groupby("variant", sort=False):
        counts = rows.groupby(rows["detail"].astype(float))["value"].mean()
        style = line_style(variants.index(str(variant)))
        axes.step(counts.index, counts / counts.sum(), where="post", label=str(variant), **style)
    axes.set(xlabel="signal-to-noise ratio |μ| / σ, in decibels", ylabel="share of weights")
    legend(figure)
    yield "snr", figure

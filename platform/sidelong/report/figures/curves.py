"""Curves over training, and the distribution of SNR."""

from matplotlib.ticker import MaxNLocator

from sidelong.report.figures.canvas import (
    band,
    count_axis,
    legend,
    look,
    panels,
    seeds_text,
    wrapped,
)
from sidelong.report.figures.selection import Figures, final_measure, label_free, score_name, shown
from sidelong.report.summary import leading
from sidelong.results.tables import Results
from sidelong.results.text import short


def training_curves(results: Results) -> Figures:
    curves, order = shown(results, results.curves), list(leading(results))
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
            low, high = panel["value"].min(), panel["value"].max()
            # A threshold far from the returns, such as the default one on Pendulum, would flatten them.
            if reading == "return" and threshold - high <= max(1, (high - low) / 10):
                axes.axhline(threshold, color="grey", linewidth=0.8, label=f"threshold {threshold:g}")
            axes.set(title=wrapped(f"{stage}. {short(str(task))}"), ylabel=label)
            count_axis(axes, "steps")
        legend(figure)
        yield name, figure


def forgetting_curves(results: Results) -> Figures:
    order, rows, along = list(leading(results)), label_free(results, results.scores), "stage"
    if len(results.timeline):
        stages = results.stages[["variant", "seed", "stage", "steps"]]
        starts = stages.assign(start=stages.groupby(["variant", "seed"])["steps"].cumsum() - stages["steps"])
        rows = shown(results, results.timeline).merge(starts.drop(columns="steps"))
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
        axes.set(title=wrapped(short(str(task))), ylabel=score_name(results))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        count_axis(axes, along)
        if rows["score"].between(0, 1).all():  # On its own scale, noise would look like forgetting.
            axes.set_ylim(-0.03, 1.03)
    legend(figure)
    yield "forgetting", figure


def snr_histogram(results: Results) -> Figures:
    rows, order = final_measure(results, "snr"), list(leading(results))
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

"""What all figures share: a colour-blind palette, grids of panels, legends, bands and error bars."""

import io
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from sidelong.report.figures.labels import line_count, wrapped
from sidelong.results import statistics

Figures = Iterator[tuple[str, Figure]]
"""Those that a run has data for, by file name."""

STYLE: Any = {
    "text.parse_math": False,  # A $ in a name is a $.
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,
}
LINE_INCHES = 0.16
"""The height of a line of text. Sizes of figures and panels are in inches too."""
UNIT_RANGE = (-0.03, 1.03)
"""The limits of an axis for scores from 0 to 1."""
_CHARACTERS_PER_INCH = 12
_WIDEST_FIGURE, _NARROWEST_FIGURE = 15.0, 6.0
_OKABE_ITO = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":")
_MARKERS = "osD^v"


def colour(index: int) -> str:
    return _OKABE_ITO[index % len(_OKABE_ITO)]


def line_style(index: int) -> dict[str, Any]:
    """Lines differ in dashes as well as in colour."""
    return {"color": colour(index), "linestyle": _DASHES[index % len(_DASHES)]}


def text_width(labels: Iterable[str]) -> float:
    return max(len(line) for label in labels for line in label.split("\n")) / _CHARACTERS_PER_INCH


def panels(count: int, title: str, width: float = 3.6, height: float = 2.7) -> tuple[Figure, list[Axes]]:
    """A grid with as few rows as fit, filled evenly."""
    most_columns = max(1, int(_WIDEST_FIGURE / width))
    rows = math.ceil(count / most_columns)
    columns = math.ceil(count / rows)
    figure = Figure((max(_NARROWEST_FIGURE, columns * width), rows * height + 0.5), layout="constrained")
    figure.suptitle(wrapped(title, int(figure.get_figwidth() * _CHARACTERS_PER_INCH)), fontsize=10)
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def legend(figure: Figure) -> None:
    """One legend for all panels, below them, in room that is added for it."""
    handles = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if not handles:
        return
    labels = [wrapped(label, 70) for label in handles]
    column_width = text_width(labels) + 0.7  # With room for the sample of the line.
    columns = max(1, min(len(labels), int(figure.get_figwidth() / column_width)))
    lines = math.ceil(sum(map(line_count, labels)) / columns)
    figure.set_figheight(figure.get_figheight() + 1.25 * LINE_INCHES * lines)
    figure.legend(handles.values(), labels, loc="outside lower center", ncols=columns, frameon=False)


def band(axes: Axes, rows: pd.DataFrame, x: str, y: str, label: str, index: int, **style: Any) -> None:
    """The mean of each seed's line of `y` against `x`, with its 95% interval."""
    seeds = [seed for _, seed in rows.groupby("seed")]
    grid = max(seeds, key=len)[x].to_numpy(float)
    values = np.array([np.interp(grid, seed[x], seed[y]) for seed in seeds])
    mean, low, high = statistics.mean(values)
    axes.plot(grid, mean, label=label, linewidth=1.4, **line_style(index), **style)
    # On two seeds an interval is 13 times as wide as their range, so the seeds set the scale, not the band.
    axes.update_datalim([(grid[0], values.min()), (grid[-1], values.max())])
    limits = axes.dataLim.frozen()
    axes.fill_between(grid, low, high, color=colour(index), alpha=0.15, linewidth=0)
    axes.dataLim.set(limits)


def error_bars(
    axes: Axes, x: Sequence[float], estimates: Sequence[statistics.Estimate], index: int, **style: Any
) -> None:
    means, lows, highs = np.array(estimates).T
    marker, margins = _MARKERS[index % len(_MARKERS)], (highs - lows) / 2
    axes.errorbar(x, means, margins, marker=marker, markersize=4, capsize=2, **line_style(index) | style)


def keep_to_unit_range(axes: Axes, scores: pd.Series) -> None:
    """Cut off the part of an interval that lies where no score can."""
    if scores.between(0, 1).all():
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, UNIT_RANGE[0]), min(high, UNIT_RANGE[1]))


def count_axis(axes: Axes, label: str) -> None:
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlabel(label)


def rendered(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=110)
    return buffer.getvalue()

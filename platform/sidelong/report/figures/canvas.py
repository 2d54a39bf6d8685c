"""What all figures share: a colour-blind palette, grids of panels, bands and annotated matrices."""

import io
import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from sidelong.results.statistics import mean
from sidelong.results.text import short

STYLE: Any = {
    "text.parse_math": False,  # A $ in a name is a $.
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,
}
_OKABE_ITO = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")


def look(index: int) -> dict[str, Any]:
    """Lines differ in dashes as well as in colour."""
    return {"color": _OKABE_ITO[index % 7], "linestyle": ("-", "--", "-.", ":")[index % 4]}


def wrapped(text: object, width: int = 44) -> str:
    return textwrap.fill(textwrap.shorten(str(text), 4 * width, placeholder="…"), width)


def panels(count: int, title: str, size: tuple[float, float] = (3.6, 2.7)) -> tuple[Figure, list[Axes]]:
    columns = min(count, max(1, int(15 / size[0])))
    columns = math.ceil(count / math.ceil(count / columns))
    rows = math.ceil(count / columns)
    figure = Figure((max(6.0, columns * size[0]), rows * size[1] + 0.5), layout="constrained")
    figure.suptitle(wrapped(title, int(figure.get_figwidth() * 12)), fontsize=10)
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def legend(figure: Figure) -> None:
    entries = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if entries:
        labels = [wrapped(label, 70) for label in entries]
        longest = max(len(line) for label in labels for line in label.splitlines())
        columns = max(1, min(len(labels), int(figure.get_figwidth() * 13 / (longest + 10))))
        lines = sum(label.count("\n") + 1 for label in labels)
        figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(lines / columns))
        figure.legend(entries.values(), labels, loc="outside lower center", ncols=columns, frameon=False)


def seeds_text(table: pd.DataFrame) -> str:
    counts = table.groupby("variant")["seed"].nunique()
    low, high = counts.min(), counts.max()
    return f"{low} to {high} seeds" if low < high else f"{low} seed{'s' * (int(low) > 1)}"


def band(axes: Axes, lines: Iterable[tuple[Any, Any]], label: str, index: int, **style: Any) -> None:
    """The mean of one (x, y) line for each seed, with its 95% interval."""
    lines = list(lines)
    x = np.asarray(max((line[0] for line in lines), key=len), float)
    values = np.array([np.interp(x, *line) for line in lines])
    axes.plot(x, values.mean(0), label=label, linewidth=1.4, **look(index), **style)
    axes.fill_between(x, *mean(values)[1:], color=look(index)["color"], alpha=0.15, linewidth=0)


def count_axis(axes: Axes, label: str) -> None:
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlabel(label)


def matrix_size(rows: int, columns: int) -> tuple[float, float]:
    cell = 0.42 if max(rows, columns) <= 12 else 4.8 / max(rows, columns, 20)
    return max(3.4, 1.9 + cell * columns), max(2.6, 1.7 + 0.8 * cell * rows)


def matrix(
    axes: Axes, values: np.ndarray, rows: Sequence[str], columns: Sequence[str], limits: tuple[float, float]
) -> Any:
    image = axes.imshow(values, cmap="cividis", vmin=limits[0], vmax=limits[1], aspect="auto")
    every = math.ceil(max(values.shape) / 25)
    labels = [[wrapped(short(name), 26) for name in names[::every]] for names in (rows, columns)]
    axes.set_yticks(range(0, len(rows), every), labels[0], fontsize=8)
    axes.set_xticks(
        range(0, len(columns), every), labels[1], fontsize=8, rotation=40, ha="right", rotation_mode="anchor"
    )
    if max(values.shape) <= 12:
        for (row, column), value in np.ndenumerate(values):
            if not math.isnan(value):
                colour = "black" if value > sum(limits) / 2 else "white"
                text = f"{value:.2f}" if abs(value) < 10 else f"{value:.0f}"
                axes.text(
                    column, row, text, ha="center", va="center", color=colour, fontsize=8, in_layout=False
                )
    return image


def rendered(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=110)
    return buffer.getvalue()

"""Tables as CSV, Markdown and LaTeX, in which users' names stay text."""

import math
import re
from typing import Any

import pandas as pd

_LATEX = {
    **{letter: f"\\{letter}" for letter in "&%$#_{}"},
    **{letter: f"{{{letter}}}" for letter in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def to_csv(table: pd.DataFrame) -> bytes:
    """A spreadsheet would run a cell that starts like a formula, so such a cell gets a leading quote."""

    def guard(cell: Any) -> Any:
        risky = isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell) and not re.fullmatch(r"-[\d.]+", cell)
        return f"'{cell}" if risky else cell

    texts = [name for name in table if not pd.api.types.is_numeric_dtype(table[name])]
    guarded = table.assign(
        **{str(name): table[name].map({c: guard(c) for c in table[name].unique()}) for name in texts}
    )
    return guarded.to_csv(index=False, lineterminator="\n").encode()


def _rows(table: pd.DataFrame) -> list[list[str]]:
    return [[" ".join(str(cell).split()) for cell in row] for row in [table.columns, *table.to_numpy()]]


def to_markdown(table: pd.DataFrame) -> str:
    rows = [[re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", cell) for cell in row] for row in _rows(table)]
    rows.insert(1, ["---"] * len(table.columns))
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def to_latex(table: pd.DataFrame) -> str:
    head, *body = (
        " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row) + r" \\" for row in _rows(table)
    )
    opening = rf"\begin{{tabular}}{{{'l' * len(table.columns)}}}"
    return "\n".join([opening, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


def estimate(mean: float, low: float, high: float) -> str:
    """A mean with its interval, in as many decimals as scores of its size need."""
    digits = 4 if abs(mean) <= 1 else 1
    return f"{mean:.{digits}f}" + ("" if math.isnan(low) else f" ({low:.{digits}f} to {high:.{digits}f})")


def short(task: str) -> str:
    return task.removeprefix("MiniGrid-").replace("-v0", "") if task.startswith("MiniGrid-") else task

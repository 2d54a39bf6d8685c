"""Tables and numbers as text. In CSV, Markdown and LaTeX alike, users' names stay text."""

import math
import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

from sidelong.results.statistics import Estimate

_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def _not_a_formula(cell: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula, so such a cell gets a leading quote."""
    if not isinstance(cell, str):
        return cell
    starts_like_formula = re.match(r"\s*[=+\-@]", cell)
    is_negative_number = re.fullmatch(r"-[\d.]+", cell)
    return f"'{cell}" if starts_like_formula and not is_negative_number else cell


def to_csv(table: pd.DataFrame) -> bytes:
    guarded = table.copy()
    for name, column in table.items():
        if not pd.api.types.is_numeric_dtype(column):
            guarded[name] = column.map({cell: _not_a_formula(cell) for cell in column.unique()})
    return guarded.to_csv(index=False, lineterminator="\n").encode()


def _text_rows(table: pd.DataFrame) -> list[list[str]]:
    """The header and then each row, with every cell on one line."""
    return [[" ".join(str(cell).split()) for cell in row] for row in [table.columns, *table.to_numpy()]]


def to_markdown(table: pd.DataFrame) -> str:
    rows = [[re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", cell) for cell in row] for row in _text_rows(table)]
    rows.insert(1, ["---"] * len(table.columns))
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def to_latex(table: pd.DataFrame) -> str:
    header, *body = (
        " & ".join(cell.translate(_LATEX_ESCAPES) for cell in row) + r" \\" for row in _text_rows(table)
    )
    opening = rf"\begin{{tabular}}{{{'l' * len(table.columns)}}}"
    return "\n".join([opening, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


def decimals_for(values: Iterable[float], for_fractions: int = 4) -> int:
    """One precision for values that are shown together. Beyond 1, the largest gets four digits."""
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0)
    if largest <= 1:
        return for_fractions
    whole_digits = len(str(int(largest)))
    return max(0, 4 - whole_digits)


def number(value: float, decimals: int) -> str:
    """A score just short of 1 is rounded down, so that it does not pass for a perfect one."""
    text = f"{value:z.{decimals}f}"
    falsely_perfect = decimals >= 2 and float(text) == 1 and value < 1 and not math.isclose(value, 1)
    return "0." + "9" * decimals if falsely_perfect else text


def with_interval(estimate: Estimate, decimals: int) -> str:
    value, low, high = (number(each, decimals) for each in estimate)
    return value if math.isnan(estimate.low) else f"{value} ({low} to {high})"


def short(task: str) -> str:
    return task.removeprefix("MiniGrid-").replace("-v0", "") if task.startswith("MiniGrid-") else task

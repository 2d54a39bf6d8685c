"""The words on figures."""

import textwrap

import pandas as pd

from sidelong.results.tables import Results
from sidelong.results.text import short
from sidelong.results.trials import is_rl

_MOST_LINES = 6


def wrapped(text: object, width: int = 44) -> str:
    """Of a text that is too long even so, the middle is dropped: names often differ only at the end."""
    lines = textwrap.wrap(str(text), width)
    if len(lines) > _MOST_LINES:
        half = _MOST_LINES // 2
        lines = [*lines[:half], "…", *lines[-half + 1 :]]
    return "\n".join(lines)


def line_count(label: str) -> int:
    return label.count("\n") + 1


def stage_label(stage: object, task: object) -> str:
    return f"{stage}. {short(str(task))}"


def score_name(results: Results) -> str:
    return "mean return" if any(map(is_rl, results.variants.values())) else "accuracy"


def seeds_text(rows: pd.DataFrame, intervals: bool = False) -> str:
    """How many seeds the rows have. One seed has no interval, so none is claimed for it."""
    counts = rows.groupby("variant")["seed"].nunique()
    fewest, most = counts.min(), counts.max()
    if most == 1:
        return "1 seed"
    text = f"{most} seeds" if fewest == most else f"{fewest} to {most} seeds"
    if not intervals:
        return text
    return f"{text}, 95% intervals" if fewest > 1 else f"{text}, 95% intervals where more than one"

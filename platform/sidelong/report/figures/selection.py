"""The rows that figures show: finished trials of the leading variants."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from sidelong.report.summary import leading
from sidelong.results.tables import Results

Figures = Iterator[tuple[str, Figure]]
"""Those that a run has data for, by file name."""


def shown(results: Results, table: pd.DataFrame) -> pd.DataFrame:
    table = results.finished(table)
    return table[table["variant"].isin(leading(results))]


def label_free(results: Results, table: pd.DataFrame) -> pd.DataFrame:
    table = shown(results, table)
    return table[table["routing"] == table["variant"].map(results.headline)]


def score_name(results: Results) -> str:
    return "mean return" if len(results.sample_complexity) else "accuracy"


def final_measure(results: Results, name: str) -> pd.DataFrame:
    """The rows of a measure after each variant's last stage."""
    rows = shown(results, results.measures)
    rows = rows[rows["measure"] == name]
    return rows[rows["stage"] == rows.groupby("variant")["stage"].transform("max")]

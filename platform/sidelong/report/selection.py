"""What the summary and the figures show: the finished trials of a limited number of variants."""

from collections import defaultdict

import pandas as pd

from sidelong.results.tables import Results, last_stage_rows

MOST_VARIANTS = 16
"""More would be unreadable in a figure or a terminal. The report's tables and the CSV files hold all."""


def shown_variants(results: Results) -> dict[str, str]:
    """The experiment's first variants and its default one, each with its main routing."""
    names = list(results.headline)[:MOST_VARIANTS]
    default = results.default_variant.variant
    if names and default not in names:
        names[-1] = default
    return {name: results.headline[name] for name in names}


def comparable_groups(results: Results, variants: dict[str, str]) -> list[dict[str, str]]:
    """These variants and their routings, split into those that are scored on the same tasks."""
    groups: dict[object, dict[str, str]] = defaultdict(dict)
    for name, routing in variants.items():
        groups[results.benchmarks[name]][name] = routing
    return list(groups.values())


def shown_rows(results: Results, table: pd.DataFrame) -> pd.DataFrame:
    table = results.finished(table)
    return table[table["variant"].isin(shown_variants(results))]


def main_scores(results: Results) -> pd.DataFrame:
    """Each shown variant's scores under its main routing."""
    scores = shown_rows(results, results.scores)
    return scores[scores["routing"] == scores["variant"].map(results.headline)]


def final_measure(results: Results, name: str) -> pd.DataFrame:
    """The rows of a measure after the last stage that has it."""
    measures = shown_rows(results, results.measures)
    return last_stage_rows(measures[measures["measure"] == name])

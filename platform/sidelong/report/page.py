"""One self-contained HTML page, with its figures and tables as separate files too."""

import base64
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import pandas as pd

from sidelong.report import summary
from sidelong.report.figures import comparisons, curves, matrices
from sidelong.report.figures.canvas import STYLE, rendered
from sidelong.results.tables import Results
from sidelong.results.text import to_csv, to_latex, to_markdown
from sidelong.store.folder import Folder
from sidelong.store.names import folder_name

Tables = list[tuple[str, str, pd.DataFrame]]
_FIGURES = (
    matrices.heatmaps,
    curves.training_curves,
    curves.forgetting_curves,
    comparisons.sweeps,
    comparisons.sample_complexity,
    matrices.routing_confusion,
    curves.snr_histogram,
    comparisons.score_against_bytes,
)
_ALWAYS_OPEN = ("missing", "metrics", "ranking")


def _comparisons(results: Results) -> Tables:
    if len(results.headline) < 2:
        return []
    return [
        ("ranking", "Variants by their final average", summary.ranking_table(results)),
        (
            "improvement",
            "The chance that a seed of one variant beats a seed of another",
            summary.improvement_table(results),
        ),
    ]


def _tables(results: Results) -> Tables:
    return [
        ("missing", "Trials that are missing", results.failures[["variant", "seed", "cause"]]),
        ("metrics", "Metrics", summary.metrics_table(results)),
        *_comparisons(results),
        ("undefined", "Why some metrics are n/a", summary.undefined_table(results)),
        ("final-scores", "Final score on each task, with every seed", summary.scores_table(results)),
        (
            "sample-complexity",
            "Steps until the training return passes the threshold",
            summary.threshold_table(results),
        ),
        ("cost", "The cost of each stage, as a mean over seeds", summary.cost_table(results)),
        ("search", "Search candidates, scored on validation", results.search),
    ]


def build_report(results: Results, formats: Sequence[str] = ("png",)) -> dict[str, bytes]:
    """The report's files by name. The page is index.html."""
    files: dict[str, bytes] = {}

    def section(title: str, prefix: str, tables: Tables, run: Results | None) -> dict[str, Any]:
        shown, figures = [], []
        for name, heading, table in tables:
            if len(table):
                files[f"{prefix}{name}.csv"] = to_csv(table)
                files[f"{prefix}{name}.md"] = to_markdown(table).encode()
                files[f"{prefix}{name}.tex"] = to_latex(table).encode()
                html = table.to_html(index=False, border=0, escape=True, na_rep="")
                shown.append({"title": heading, "html": html, "open": name in _ALWAYS_OPEN})
        for name, figure in (each for draw in _FIGURES if run and run.headline for each in draw(run)):
            files.update({f"{prefix}{name}.{kind}": rendered(figure, kind) for kind in formats})
            png = base64.b64encode(files[f"{prefix}{name}.png"]).decode()
            figures.append({"title": figure.get_suptitle(), "png": png})
        return {"title": title, "tables": shown, "figures": figures}

    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):
        if results.parts:
            sections = [section("All runs", "", _comparisons(results), None)]
            for number, part in enumerate(results.parts, 1):
                sections.append(
                    section(part.name, f"{number}-{folder_name(part.name)}/", _tables(part), part)
                )
        else:
            sections = [section(results.name, "", _tables(results), results)]
    template = jinja2.Template(Path(__file__).with_name("page.html.j2").read_text("utf-8"), autoescape=True)
    return files | {"index.html": template.render(title=results.name, sections=sections).encode()}


def save_report(files: dict[str, bytes], folder: Folder) -> None:
    for name, data in files.items():
        folder.write(name, data)


def report_on(runs: Sequence[str], to: str | None) -> str:
    """`sidelong report`: write the report of these run folders, and return where its page is."""
    loaded = [Results.load(location) for location in runs]
    folder = Folder(to or "report") if to or len(runs) > 1 else Folder(runs[0]) / "report"
    save_report(
        build_report(Results.together(loaded) if len(runs) > 1 else loaded[0], ("png", "pdf")), folder
    )
    return f"{folder}/index.html"

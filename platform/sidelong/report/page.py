"""One self-contained HTML page, with its figures and tables as separate files too."""

import base64
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import jinja2
import matplotlib
from matplotlib.figure import Figure

from sidelong.report.figures import comparisons, curves, matrices, sweeps
from sidelong.report.figures.canvas import STYLE, rendered
from sidelong.report.files import PAGE, save_report
from sidelong.report.summary import choice_line, compilation_lines, omission_line
from sidelong.report.tables import Table, comparison_tables, run_tables
from sidelong.results.tables import Results
from sidelong.results.text import to_csv, to_latex, to_markdown
from sidelong.store.folder import Folder
from sidelong.store.names import folder_name

_DRAWINGS = (
    matrices.heatmaps,
    curves.training_curves,
    curves.forgetting_curves,
    sweeps.sweeps,
    comparisons.sample_complexity,
    matrices.routing_confusion,
    curves.snr_histogram,
    comparisons.score_against_bytes,
)


class _ShownTable(NamedTuple):
    title: str
    html: str
    folded: bool
    links: dict[str, str]
    """Its files, by the name of their format."""


class _ShownFigure(NamedTuple):
    title: str
    base64_png: str
    links: dict[str, str]


@dataclass
class _Section:
    """A part of the page, and the files that go with it."""

    title: str
    subfolder: str = ""
    notes: list[str] = field(default_factory=list)
    tables: list[_ShownTable] = field(default_factory=list)
    figures: list[_ShownFigure] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)

    def _add_file(self, name: str, data: bytes) -> str:
        self.files[self.subfolder + name] = data
        return self.subfolder + name

    def add_tables(self, tables: list[Table]) -> None:
        for name, title, rows, folded in tables:
            if rows.empty:
                continue
            links = {
                "CSV": self._add_file(f"{name}.csv", to_csv(rows)),
                "Markdown": self._add_file(f"{name}.md", to_markdown(rows).encode()),
                "LaTeX": self._add_file(f"{name}.tex", to_latex(rows).encode()),
            }
            html = rows.to_html(index=False, border=0, escape=True, na_rep="")
            self.tables.append(_ShownTable(title, html, folded, links))

    def add_figure(self, name: str, figure: Figure, formats: Sequence[str]) -> None:
        links = {kind.upper(): self._add_file(f"{name}.{kind}", rendered(figure, kind)) for kind in formats}
        png = base64.b64encode(self.files[links["PNG"]]).decode()
        self.figures.append(_ShownFigure(figure.get_suptitle(), png, links))


def _run_section(results: Results, subfolder: str, formats: Sequence[str]) -> _Section:
    section = _Section(results.name, subfolder)
    if choice := choice_line(results):
        section.notes.append(choice)
    if omission := omission_line(results):
        section.notes.append(f"{omission} in figures and in pairs.")
    section.notes += compilation_lines(results)
    section.add_tables(run_tables(results))
    if results.headline:
        for draw in _DRAWINGS:
            for name, figure in draw(results):
                section.add_figure(name, figure, formats)
    return section


def _sections(results: Results, formats: Sequence[str]) -> list[_Section]:
    if not results.parts:
        return [_run_section(results, "", formats)]
    overview = _Section("All runs")
    overview.add_tables(comparison_tables(results))
    runs = [
        _run_section(part, f"{number}-{folder_name(part.name)}/", formats)
        for number, part in enumerate(results.parts, 1)
    ]
    return [overview, *runs]


def build_report(results: Results, formats: Sequence[str] = ("png",)) -> dict[str, bytes]:
    """The report's files by name. The page is index.html, and `formats` must include png."""
    # Matplotlib warns of every character in a user's name that its font lacks.
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):
        sections = _sections(results, formats)
    template = jinja2.Template(Path(__file__).with_name("page.html.j2").read_text("utf-8"), autoescape=True)
    has_intervals = bool(results.summary["low"].notna().any())
    page = template.render(title=results.name, sections=sections, has_intervals=has_intervals)
    files = {name: data for section in sections for name, data in section.files.items()}
    return files | {PAGE: page.encode()}


def report_on(runs: Sequence[str], to: str | None) -> str:
    """`sidelong report`: write the report of these run folders, and return where its page is."""
    if len(runs) == 1:
        results, folder = Results.load(runs[0]), Folder(to) if to else Folder(runs[0]) / "report"
    else:
        results, folder = Results.together([Results.load(run) for run in runs]), Folder(to or "report")
    save_report(build_report(results, ("png", "pdf")), folder)
    return f"{folder}/{PAGE}"

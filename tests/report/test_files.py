from pathlib import Path

import pytest

from results.run_folders import TWO_ROOMS, write_run
from sidelong import SidelongError
from sidelong.report.files import LEDGER, save_report
from sidelong.report.page import report_on
from sidelong.results.tables import Results
from sidelong.store.folder import Folder


def contents(folder="site"):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != LEDGER)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_the_command_leaves_a_users_page_and_the_runs_own_tables_alone():
    run = write_run(TWO_ROOMS | {"tasks": TWO_ROOMS["tasks"][:1]}, out="run")
    Results.of(run).write(run.folder)
    Folder("site").write("index.html", b"my home page")
    for folder, name in (("site", "index.html"), ("run", "metrics.csv")):
        before = contents(folder)
        with pytest.raises(SidelongError, match=f"did not write.*: {name}. Move them"):
            report_on(["run"], folder)
        assert contents(folder) == before


def test_a_report_replaces_its_own_files_and_removes_only_its_own_stale_ones():
    site = Folder("site")
    site.write("notes.txt", b"mine")
    save_report({"index.html": b"1", "missing.csv": b"1", "cost.tex": b"1", "2-b/heatmap.png": b"1"}, site)
    site.write("cost.tex", b"edited for the paper")
    save_report({"index.html": b"2"}, site)
    assert contents() == {"index.html": b"2", "notes.txt": b"mine", "cost.tex": b"edited for the paper"}


def test_a_file_that_the_user_edited_is_not_replaced():
    site = Folder("site")
    save_report({"index.html": b"1", "metrics.tex": b"1"}, site)
    site.write("metrics.tex", b"edited")
    with pytest.raises(SidelongError, match=r"metrics\.tex"):
        save_report({"index.html": b"2", "metrics.tex": b"2"}, site)
    assert contents() == {"index.html": b"1", "metrics.tex": b"edited"}


def test_a_pdf_stays_for_as_long_as_its_figure_is_the_same():
    site = Folder("site")
    save_report({"a.png": b"1", "a.pdf": b"1", "b.png": b"1", "b.pdf": b"1"}, site)
    save_report({"a.png": b"1", "b.png": b"2"}, site)
    assert set(contents()) == {"a.png", "a.pdf", "b.png"}
    save_report({"a.png": b"2"}, site)
    assert set(contents()) == {"a.png"}


def test_a_report_that_was_cut_short_can_be_written_again():
    class FullDisk(Folder):
        def write(self, name, data):
            if name == "b.csv":
                raise OSError("no space left")
            super().write(name, data)

    save_report({"a.csv": b"1", "b.csv": b"1"}, Folder("site"))
    with pytest.raises(OSError, match="no space"):
        save_report({"a.csv": b"2", "b.csv": b"2"}, FullDisk("site"))
    save_report({"a.csv": b"3", "b.csv": b"3"}, Folder("site"))
    assert contents() == {"a.csv": b"3", "b.csv": b"3"}


def test_a_ledger_cannot_name_a_file_outside_its_folder():
    save_report({"thesis.tex": b"1"}, Folder("."))
    Folder("site").write_json(LEDGER, {"../thesis.tex": Folder(".").read_json(LEDGER)["thesis.tex"]})
    save_report({"index.html": b"1"}, Folder("site"))
    assert Path("thesis.tex").exists()


def test_a_report_from_before_ledgers_is_kept_aside():
    page = b"<p>Ranges are 95% bootstrap intervals over seeds.</p>"
    earlier = {"index.html": page, "heatmap.png": b"1", "heatmap.pdf": b"1"}
    for name, data in (earlier | {"notes.txt": b"mine"}).items():
        Folder("site").write(name, data)
    fresh = {"index.html": b"2", "heatmap.png": b"2"}
    save_report(fresh, Folder("site"))
    assert contents("site/earlier-1") == earlier
    assert {name: data for name, data in contents().items() if "/" not in name} == fresh | {
        "notes.txt": b"mine"
    }

"""Whole runs in one program: what runs, what is kept, and what is said and stored."""

import json
import shutil
from pathlib import Path

import pytest

import sidelong
from sidelong import SidelongError
from sidelong.runner.manifest import begin_run
from sidelong.store.folder import Folder
from support import DIGITS, plan, train, write_experiment

TINY = DIGITS | {"steps": 128, "method": "fine-tuning"}
TELLING = """
from pathlib import Path
from sidelong import Method

class Telling(Method):
    def learn(self, expert, agent, lesson):
        options = self.settings.options
        if options["act"] == "edit":
            Path(__file__).with_name("later.py").write_text("raise SystemExit")
            import later
            raise ValueError(f"WORD {later.WORD} {open(options['map']).read()} {options['token']} {__file__}")
        if options["act"] == "redraw":
            Path(options["map"]).write_text("redrawn")
        lesson.train(expert)
"""
NETWORK = """
import torch

open({!r}, "w").close()

class Net(torch.nn.Flatten):
    def __init__(self, shape):
        super().__init__()
"""


def study(name, act):
    Path(name).mkdir()
    Path(name, "telling.py").write_text(TELLING.replace("WORD {", f"{name} {{"))
    Path(name, "later.py").write_text(f"WORD = 'later-{name}'")
    Path(name, "map.txt").write_text(f"map-{name}")
    options = {"act": act, "map": "map.txt", "token": "opensesame"}
    return write_experiment(TINY | {"method": "telling:Telling", "options": options}, f"{name}/{name}.yaml")


def test_workers_run_each_members_own_code_as_it_was_hashed_and_store_nothing_private(local_ray, monkeypatch):
    Path("telling.py").write_text("raise SystemExit")
    Path("map.txt").write_text("the working folder's")
    monkeypatch.syspath_prepend(Path.cwd())
    suite = write_experiment({"experiments": [study("a", "edit"), study("b", "edit")]})
    results = sidelong.run(suite, "run", quiet=True)
    assert list(results.failures.cause) == [f"ValueError: {n} later-{n} map-{n} *** telling.py" for n in "ab"]
    stored = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    assert b"Traceback" in stored[Path("run/a/run.json")]
    private = (b"opensesame", bytes(Path.cwd()))
    assert [path for path, data in stored.items() if any(text in data for text in private)] == []
    assert b"opensesame" not in Path("mlflow.db").read_bytes()


def test_nothing_is_stored_once_a_file_in_the_key_has_changed(local_ray):
    with pytest.raises(SidelongError, match=r"map\.txt changed during the run"):
        sidelong.run(study("a", "redraw"), "run", quiet=True)
    assert not list(Path("run").glob("steps/*"))


def test_again_trains_afresh_and_loses_nothing(local_ray, capsys):
    old = train(TINY, "run")
    steps = {path: path.read_bytes() for path in Path("run/steps").iterdir()}
    new = sidelong.run(TINY, "run", again=True)
    printed = capsys.readouterr().out
    assert "kept in earlier/1, since the experiment is being trained afresh" in printed
    assert "1 trial, 1 to run" in printed
    assert all(printed.count(note) == 1 for note in plan(TINY)[1][0].curriculum.notes)
    assert steps == {path: path.read_bytes() for path in Path("run/steps").iterdir()}
    assert sidelong.Results.load("run/earlier/1").stages.equals(old.results.stages)
    assert new.scores.equals(old.results.scores)
    assert not new.stages.seconds.equals(old.results.stages.seconds)
    assert sidelong.run(TINY, "run").stages.equals(new.stages)
    assert "0 to run" in capsys.readouterr().out


def test_setting_results_aside_says_what_changed():
    Path("net.py").write_text("import torch, yaml\nNet = lambda shape, table: torch.nn.Flatten()")
    Path("table.csv").write_text("1")
    document = TINY | {"network": {"name": "net:Net", "options": {"table": "table.csv"}}}

    def said(document):
        planner, trials = plan(document)
        lines = []
        begin_run(Folder("run"), planner.experiment, trials, planner.code, lines.append)
        return "".join(lines).partition("changed: ")[2]

    assert said(document) == said(document) == ""
    Path("table.csv").write_text("2")
    assert said(document) == "data (table.csv)."
    Path("net.py").write_text(Path("net.py").read_text() + "\n")
    manifest = json.loads(Path("run/run.json").read_text())
    manifest["inputs"]["libraries"]["torch"] = "0.1"
    Path("run/run.json").write_text(json.dumps(manifest))
    assert said(document).startswith("code (net); libraries (torch 0.1 to ")
    assert said(document | {"train": {"batch": 32}}) == "settings (train.batch)."


@pytest.mark.parametrize("start", ["run", "./run/", "link"])
def test_starting_from_the_runs_own_folder_is_refused(start):
    Path("run").mkdir()
    Path("link").symlink_to("run")
    with pytest.raises(SidelongError, match="start_from is this run's own folder"):
        sidelong.run({"tasks": TINY["tasks"], "start_from": start}, "run")


def test_an_earlier_run_inside_the_folder_is_a_start_that_stays_the_same():
    train(TINY, "run")
    train(TINY | {"steps": 64}, "run")
    more = {"tasks": TINY["tasks"], "steps": 64, "start_from": "run/earlier/1"}
    first = plan(more)[1][0].id
    train(more, "run")
    assert plan(more)[1][0].id == first


def test_an_agent_gets_its_experiments_modules_and_never_those_that_came_with_a_run(monkeypatch):
    monkeypatch.setenv("SIDELONG_CACHE", str(Path("mine").resolve()))
    home = Path.cwd()
    Path("study/theirs").mkdir(parents=True)
    Path("theirs").mkdir()
    Path("study/theirs/net.py").write_text(NETWORK.format(str(home / "ran-study")))
    Path("theirs/net.py").write_text(NETWORK.format(str(home / "ran-theirs")))
    train(write_experiment(TINY | {"network": "theirs.net:Net"}, "study/x.yaml"), "run")
    sidelong.load("run")
    assert not Path("ran-theirs").exists()

    # The same run as it would arrive from another machine, with code in it and a 0.2.0 `code` entry.
    monkeypatch.setenv("SIDELONG_CACHE", str(Path("another").resolve()))
    shutil.copytree("run", "theirs", dirs_exist_ok=True)
    shutil.copytree("study", "theirs/study")
    manifest = json.loads(Path("theirs/run.json").read_text())
    Path("theirs/run.json").write_text(json.dumps(manifest | {"code": "theirs/study"}))
    Path("ran-study").unlink()
    with pytest.raises(SidelongError, match="came with theirs"):
        sidelong.load("theirs")
    monkeypatch.chdir("theirs/study")
    with pytest.raises(SidelongError, match="cannot import"):
        sidelong.load("..")
    assert not list(home.glob("ran-*"))

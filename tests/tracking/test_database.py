import contextlib
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from sidelong import SidelongError
from sidelong.tracking import database, store

KILLED_WHILE_MIGRATING = """
import os, signal
from sidelong.tracking import store
store.quiet_mlflow()
from alembic.operations import Operations
Operations.create_index = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
store.client()
"""


def logged_run(mlflow, text):
    experiment = mlflow.get_experiment_by_name("e")
    run = mlflow.create_run(experiment.experiment_id if experiment else mlflow.create_experiment("e")).info
    mlflow.log_text(run.run_id, text, "note.txt")
    return run


def note(mlflow, run):
    return Path(mlflow.download_artifacts(run.run_id, "note.txt")).read_text()


def test_a_kill_while_the_store_is_made_is_harmless():
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_MIGRATING], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert not Path("mlflow.db").exists()
    mlflow = store.client()
    assert note(mlflow, logged_run(mlflow, "works")) == "works"
    assert sorted(os.listdir()) == ["mlflow.db", "mlruns"]


def test_a_half_made_store_is_made_again_and_no_other_file_is(empty_store):
    def with_table(name):
        with contextlib.closing(sqlite3.connect(f"{name}.db")) as connection:
            connection.execute(f"CREATE TABLE {name} (id)")
        return Path(f"{name}.db")

    assert database.is_unfinished(with_table("experiments"))
    assert not database.is_unfinished(with_table("recipes"))
    assert not database.is_unfinished(empty_store)
    Path("mlflow.db").write_text("not a database, but somebody's file")
    with pytest.raises(SidelongError, match="cannot open the MLflow store"):
        store.client()
    assert Path("mlflow.db").read_text() == "not a database, but somebody's file"


@pytest.mark.parametrize("relocate", [os.rename, shutil.copytree])
def test_artifacts_follow_the_project_folder(relocate, mlflow, tmp_path, monkeypatch):
    old_run = logged_run(mlflow, "old")
    mlflow.create_registered_model("agent")
    mlflow.create_model_version("agent", old_run.artifact_uri, old_run.run_id)
    first, second = tmp_path / "project", tmp_path / "my thesis (v2) é"
    relocate(first, second)
    left_behind = sorted(first.rglob("*"))
    monkeypatch.chdir(second)

    mlflow = store.client()
    new_run = logged_run(mlflow, "new")
    assert [note(mlflow, run) for run in (old_run, new_run)] == ["old", "new"]
    assert len(list(second.rglob("note.txt"))) == 2
    assert Path(mlflow.get_model_version_download_uri("agent", "1")).is_relative_to(second)
    assert sorted(first.rglob("*")) == left_behind


def test_artifacts_that_did_not_move_are_still_found(mlflow, tmp_path, monkeypatch):
    run = logged_run(mlflow, "stayed")
    elsewhere = mlflow.create_experiment("own", artifact_location="/unmounted/mlruns/2")
    shutil.move("mlflow.db", tmp_path)
    monkeypatch.chdir(tmp_path)
    mlflow = store.client()
    assert note(mlflow, run) == "stayed"
    assert mlflow.get_experiment(elsewhere).artifact_location == "/unmounted/mlruns/2"

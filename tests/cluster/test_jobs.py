"""What `submit` sends, and that the job finds all it needs in that."""

import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
from ray.job_submission import JobSubmissionClient
from typer.testing import CliRunner

from sidelong import SidelongError
from sidelong.cli import app
from sidelong.cluster import jobs, start
from support import DIGITS, plan, train, write_experiment

MAZE = """
from pathlib import Path
import gymnasium
from walls import build

TILES = (Path(__file__).parent / "tiles.txt").read_text()

def Maze(map, token):
    open(map).close()
    return gymnasium.make("CartPole-v1")
"""


def write(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("build = None")


@pytest.fixture
def submit(monkeypatch):
    """Ray's own client packs the job, and its requests are answered here. Returns what was sent."""
    sent = {}

    def answer(client, method, endpoint, data=None, json_data=None, **_):
        if method == "PUT":
            Path("sent.zip").write_bytes(data)
        sent.update(json_data or {})
        found = 404 if method == "GET" else 200
        return type(
            "Response", (), {"status_code": found, "json": lambda: {"job_id": "j", "submission_id": "j"}}
        )

    monkeypatch.setenv("RAY_AUTH_TOKEN", start._token(Path.home() / ".ray/auth_token"))
    monkeypatch.setattr(JobSubmissionClient, "_check_connection_and_version", lambda *_, **__: None)
    monkeypatch.setattr(JobSubmissionClient, "_check_connection_and_version_with_url", lambda *_, **__: None)
    monkeypatch.setattr(JobSubmissionClient, "_do_request", answer)

    def run(*arguments):
        printed = CliRunner().invoke(app, ["submit", *arguments], catch_exceptions=False).output
        with zipfile.ZipFile("sent.zip") as archive:
            archive.extractall("job")
            files = {name for name in archive.namelist() if not name.endswith("/")} - {".sidelong-job.json"}
        return files, printed + json.dumps(sent)

    return run


def ids_in_job():
    os.chdir("job")
    order = jobs.Order.take()
    overrides = dict(pair.split("=") for pair in order.overrides)
    return [trial.id for trial in plan(order.experiment, overrides)[1]]


def test_a_job_gets_what_the_experiment_needs_whatever_gitignore_says_and_shows_no_secret(submit):
    needed = {"study/walls/__init__.py", "study/walls/bricks.csv", "study/tiles.txt", "maps/a.txt"}
    write(*needed, "study/.env", "study/id_rsa", "study/.aws/credentials", "study/other.py", "study/big.bin")
    write("study/walls/.env", "maps/b.txt")
    Path("study/maze.py").write_text(MAZE)
    Path("study/.gitignore").write_text("*.txt\n*.csv\n")
    entry = {"env": "maze:Maze", "kwargs": {"map": "../maps/a.txt", "token": ""}}
    file = write_experiment({"tasks": [entry]}, "study/x.yaml")
    out, secret = "s3://id:hunter22@lab/run", "tasks.0.kwargs.token=opensesame"

    files, shown = submit(file, "--out", out, "--set", secret)
    assert files == needed | {"study/x.yaml", "study/maze.py"}
    assert "sidelong job" in shown
    assert not [text for text in ("opensesame", "hunter22", os.getcwd()) if text in shown]
    os.chdir("study")
    at_home = [trial.id for trial in plan("x.yaml", dict([secret.split("=")]))[1]]
    os.chdir("..")
    assert ids_in_job() == at_home


def test_credentials_among_the_data_stay_behind_and_are_named(submit):
    write(
        "data/cat/1.png", "data/token/1.png", "data/server.pem", "data/credentials/aws", "data/secrets.yaml"
    )
    files, shown = submit(write_experiment({"tasks": {"dataset": "data"}}), "--out", "/shared/run")
    assert files == {"experiment.yaml", "data/cat/1.png", "data/token/1.png"}
    assert "look like credentials: aws, secrets.yaml, server.pem" in shown


def test_a_suite_sends_its_members_and_of_a_run_only_the_agent(submit):
    train(DIGITS | {"steps": 64, "method": "fine-tuning"}, "first")
    Path("more").mkdir()
    np.savez("more/own.npz", x=np.zeros((20, 8, 8), np.uint8), y=np.arange(20) % 2 + 10)
    write_experiment({"tasks": "own.npz", "start_from": "../first"}, "more/next.yaml")
    files, _ = submit(write_experiment({"experiments": ["more/next.yaml"]}), "--out", "/shared/run")
    assert files == {"experiment.yaml", "more/next.yaml", "more/own.npz", "first/agent.safetensors"}


def test_a_built_in_experiment_gets_the_files_that_are_set_for_it(submit):
    np.savez("own.npz", x=np.zeros((50, 8, 8), np.uint8), y=np.arange(50) % 10)
    files, _ = submit("split-mnist-2", "--out", "/shared/run", "--set", "tasks.dataset=own.npz")
    assert files == {"own.npz"}
    assert ids_in_job()


def test_too_much_is_refused_before_any_of_it_is_read(submit):
    with open("huge.npz", "wb") as file:
        file.truncate(2**40)
    with pytest.raises(SidelongError, match=r"with huge\.npz.* more than the 100 MiB"):
        submit(write_experiment({"tasks": "huge.npz"}), "--out", "/shared/run")

"""Faults injected for real. SIDELONG_KILLS=20 makes the driver test as thorough as the documented one."""

import contextlib
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import boto3
import pandas as pd
import pytest

import sidelong
from sidelong.store.folder import Folder
from sidelong.tracking import store
from support import (
    DIGITS,
    EMPTY,
    SIDELONG,
    TINY_RL,
    UNLOCK,
    alive,
    background,
    cli,
    free_port,
    listening,
    train,
    wait_for,
    write_experiment,
)

KILLS = int(os.environ.get("SIDELONG_KILLS", "1"))
SWEEP = DIGITS | {"tasks": {"split": 3}, "steps": 30_000, "checkpoint_steps": 10_000, "seeds": 3}


def committed(folder="run"):
    return {path: path.read_bytes() for path in Path(folder, "steps").glob("*.json")}


def assert_as_if_undisturbed(document, uri=None):
    expected = train(document).results.scores
    pd.testing.assert_frame_equal(pd.read_csv("run/scores.csv"), expected)
    mlflow = store.client(uri)
    runs = mlflow.search_runs([mlflow.get_experiment_by_name("experiment").experiment_id])
    assert [run.info.status for run in runs] == ["FINISHED"] * (document["seeds"] + 1)


def test_a_driver_stopped_or_killed_at_random_moments_loses_nothing(local_ray):
    document = TINY_RL | {
        "tasks": [EMPTY, UNLOCK],
        "steps": 1500,
        "checkpoint_steps": 500,
        "seeds": 3 + KILLS,
    }
    command, chance = ["run", write_experiment(document), "--out", "run"], random.Random(0)
    for number, ending in enumerate([signal.SIGTERM, *[signal.SIGKILL] * KILLS]):
        before = committed()
        with background([*SIDELONG, *command], f"{number}.log") as driver:
            if number % 2 or not number:
                wait_for(lambda: len(committed()) > len(before) or driver.poll() is not None)  # noqa: B023
                time.sleep(chance.uniform(0, 0.5))
            else:
                time.sleep(chance.uniform(0, 15))  # Anywhere in start-up.
            assert driver.poll() is None, "the sweep ended before it could be interrupted"
            if not number:
                assert "another run is using" in cli(*command, code=2).stderr
            family = driver.children(recursive=True)
            driver.send_signal(ending)
            driver.wait(120)
            wait_for(lambda: not alive(family), 120)  # noqa: B023
        assert before.items() <= committed().items()
        if not number:
            assert "To resume:\n  sidelong run experiment.yaml --out run" in Path("0.log").read_text()
            assert "SIGTERM received" not in Path("0.log").read_text()
            assert "RUNNING" not in {run.info.status for run in store.client().search_runs(["1"])}
    cli(*command)
    assert_as_if_undisturbed(document)


@contextlib.contextmanager
def mlflow_server(port):
    options = [
        "--backend-store-uri",
        "sqlite:///server.db",
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--workers",
        1,
    ]
    with background(
        [sys.executable, "-m", "mlflow", "server", *options],
        "server.log",
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
    ):
        wait_for(lambda: listening(port))
        yield


def test_a_lost_worker_and_an_mlflow_outage_cost_no_results():
    port = free_port()
    uri, command = f"http://127.0.0.1:{port}", ["run", write_experiment(SWEEP), "--out", "run"]
    with contextlib.ExitStack() as running:
        with mlflow_server(port):
            driver = running.enter_context(background([*SIDELONG, *command], MLFLOW_TRACKING_URI=uri))
            mlflow = store.client(uri)
            wait_for(
                lambda: [
                    run
                    for run in mlflow.search_runs(["1"], "status = 'RUNNING'")
                    if "train/loss" in run.data.metrics
                ]
            )
            workers = [
                child
                for child in alive(driver.children(recursive=True))
                if "ImplicitFunc" in " ".join(child.cmdline())
            ]
            workers[0].kill()
        assert driver.wait(300) == 0
    assert "MLflow:  not up to date" in Path("background.log").read_text()
    with mlflow_server(port):
        assert "0 to run" in cli(*command, MLFLOW_TRACKING_URI=uri).stdout
        assert_as_if_undisturbed(SWEEP, uri)


def test_a_full_disk_is_reported_and_the_run_resumes_once_there_is_room(local_ray):
    Path("run").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=900k", "tmpfs", "run"], check=False, capture_output=True
    ).returncode:
        pytest.skip("a small disk cannot be mounted here")
    document = SWEEP | {"name": "experiment", "steps": 3000}
    try:
        try:
            causes = " ".join(sidelong.run(document, "run", quiet=True).failures.cause)
        except sidelong.SidelongError as error:
            causes = str(error)
        assert "No space left" in causes
        assert (before := committed())
        subprocess.run(["mount", "-o", "remount,size=50m", "run"], check=True)
        assert sidelong.run(document, "run", quiet=True).failures.empty
        assert before.items() <= committed().items()
        assert_as_if_undisturbed(document)
    finally:
        subprocess.run(["umount", "--lazy", "run"], check=True)


@pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS is not installed")
def test_a_sweep_on_s3_resumes_and_exports(monkeypatch):
    names = [
        "master.port",
        "master.port.grpc",
        "volume.port",
        "volume.port.grpc",
        "filer.port",
        "filer.port.grpc",
        "s3.port",
        "s3.port.grpc",
    ]
    ports = {name: free_port() for name in names}
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    for name, value in {
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
    }.items():
        monkeypatch.setenv(name, value)
    server = [
        "weed",
        "server",
        "-s3",
        "-dir=.",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=40",
    ]
    with background([*server, *(f"-{name}={port}" for name, port in ports.items())], "s3.log"):
        wait_for(lambda: listening(ports["s3.port"]))
        boto3.client("s3", endpoint_url=endpoint).create_bucket(Bucket="lab")
        out = f"s3://lab/run?endpoint_override=127.0.0.1:{ports['s3.port']}&scheme=http&region=us-east-1"
        document = SWEEP | {"steps": 2000, "seeds": 2}
        file = write_experiment(document)
        cli("run", file, "--out", out, "--set", "seeds=1")
        assert "2 trials, 1 to run" in cli("run", file, "--out", out).stdout
        expected = train(document)
        assert sidelong.Results.load(out).scores.equals(expected.results.scores)
        cli("export", out, "--to", "agent", "--seed", 1)
        assert Path("agent/agent.safetensors").read_bytes() == expected.data
        with (
            Folder(out).exclusive(),
            pytest.raises(sidelong.SidelongError, match="another run"),
            Folder(out).exclusive(),
        ):
            pass

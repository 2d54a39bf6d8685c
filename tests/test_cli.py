"""Whole runs, as users start them."""

import ipaddress
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import sidelong
from sidelong.cli import app
from sidelong.tracking import store
from support import DIGITS, EMPTY, SIDELONG, TINY_RL, UNLOCK, clean_environment, cli, train, write_experiment

FAULTY = """
import os
import ray
from sidelong import Method
from sidelong.methods.base import Training

class Faulty(Method):
    def learn(self, expert, agent, lesson):
        fault = self.settings.options["fault"]
        assert os.path.expanduser("~") == self.settings.options["home"]
        with open("logs-at", "w") as file:
            file.write(ray._private.worker._global_node.get_logs_dir_path())
        if fault == "raise" and len(agent.stages) == 2:
            raise KeyError("out of ideas")
        if fault == "exit":
            os._exit(1)
        penalty = float("nan" if fault == "nan" else 0)
        lesson.train(expert, Training(lambda batch: batch.outputs.sum() * penalty))
"""
MAZE = """
import gymnasium

def Maze(map, token):
    if token.startswith("expired"):
        raise ValueError(f"{token} was refused")
    return gymnasium.make("CartPole-v1")
"""


def test_a_sweep_runs_on_loopback_only_is_tracked_and_resumes():
    file = write_experiment(
        TINY_RL | {"tasks": [EMPTY, UNLOCK], "seeds": 2, "sweep": {"side.alpha": [0.05, "learned"]}}
    )
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=bind,connect,sendto", "-o", "calls"] * bool(
        shutil.which("strace")
    )
    done = subprocess.run(
        [*trace, *SIDELONG, "run", file], capture_output=True, text=True, env=clean_environment(), check=False
    )
    assert (done.returncode, done.stderr) == (0, "")
    scores, stages = (pd.read_csv(f"runs/experiment/{name}.csv") for name in ("scores", "stages"))
    assert list(scores) == ["variant", "seed", "stage", "task", "routing", "score", "side.alpha"]
    assert list(stages) == [
        "variant",
        "seed",
        "stage",
        "task",
        "steps",
        "seconds",
        "steps_to_threshold",
        "bytes",
        "episodes",
        "experts",
        "side.alpha",
    ]
    assert stages.query("stage == 1").groupby("seed").seconds.nunique().tolist() == [1, 1]

    assert "4 trials, 0 to run" in cli("run", file).stdout
    mlflow = store.client()
    (parent,) = mlflow.search_runs(["1"], f"tags.`{store.RUN_TAG}` != ''")
    assert {"heatmap.png", "index.html", "summary.csv"} <= {
        artifact.path for artifact in mlflow.list_artifacts(parent.info.run_id)
    }
    assert [child.info.status for child in store.children(mlflow, parent)] == ["FINISHED"] * 4
    (child,) = mlflow.search_runs(["1"], "params.`side.alpha` = 'learned' and params.seed = '1'")
    assert child.info.run_name == "learned, seed 1"
    assert child.data.tags["version.ray"]
    steps = [point.step for point in mlflow.get_metric_history(child.info.run_id, "train/alpha")]
    assert len(set(steps)) == len(steps) > 3
    cli("fetch", parent.info.run_id, "--to", "fetched")
    assert pd.read_csv("fetched/scores.csv").equals(scores)

    if not trace:
        pytest.skip("strace is not installed, so the addresses were not checked")
    found = re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', Path("calls").read_text())
    addresses = {getattr(ip, "ipv4_mapped", None) or ip for ip in map(ipaddress.ip_address, found)}
    assert addresses
    assert all(address.is_loopback for address in addresses), addresses


def test_a_diverging_or_crashing_trial_fails_alone_with_its_cause():
    Path("faulty.py").write_text(FAULTY)
    settings = {
        "method": "faulty:Faulty",
        "options": {"home": str(Path.home())},
        "steps": 500,
        "resources": {"retries": 0},
    }
    file = write_experiment(
        DIGITS | settings | {"sweep": {"options.fault": ["exit", "raise", "nan", "none"]}}
    )
    printed = cli("run", file, code=1).stdout
    assert not Path(Path("logs-at").read_text()).parents[1].exists()  # A private Ray leaves nothing behind.
    assert "Missing from options.fault=raise: seed 0: KeyError: 'out of ideas'" in printed
    assert "Missing from options.fault=nan: seed 0: training diverged" in printed
    assert "Missing from options.fault=exit: seed 0: its worker was lost" in printed
    assert pd.read_csv("runs/experiment/stages.csv")["options.fault"].tolist() == ["raise", "none", "none"]
    assert sorted(run.info.status for run in store.client().search_runs(["1"])) == ["FAILED"] * 4 + [
        "FINISHED"
    ]


@pytest.mark.parametrize("algorithm", ["random", "optuna"])
def test_a_search_picks_on_validation_and_reruns_the_winner_on_fresh_seeds(algorithm, local_ray):
    search = {
        "space": {"train.lr": {"log": ["1e-7", "1e-2"]}},
        "trials": 8,
        "algorithm": algorithm,
        "early_stopping": "asha",
    }
    document = DIGITS | {
        "tasks": {"split": 3},
        "steps": 1500,
        "seeds": 2,
        "search": search,
        "resources": {"concurrency": 1},
    }
    results = sidelong.run(document, quiet=True)
    assert set(results.search.status) == {"finished", "stopped early"}
    best = results.search.query("status == 'finished'").nlargest(1, "objective").variant.item()
    assert list(results.headline) == [best]
    assert results.variants[best]["settings"]["evaluation"]["split"] == "test"
    assert set(results.scores.seed) == {0, 1}
    assert not set(results.search.seed) & {0, 1}
    assert sidelong.run(document, quiet=True).search.equals(results.search)


def test_a_suite_shares_workers_and_keeps_each_members_results_apart(local_ray):
    tiny = DIGITS | {"steps": 640, "method": "fine-tuning"}
    members = {
        "split": tiny | {"seeds": 2},
        "same": tiny | {"seeds": 1},
        "permuted": tiny | {"seeds": 1, "tasks": {"dataset": "digits", "permute": 2, "size": 6}},
        "apart": tiny | {"seeds": 1, "resources": {"concurrency": 1}},
    }
    files = [write_experiment(document, f"{name}.yaml") for name, document in members.items()]
    sidelong.run(write_experiment({"experiments": files}), "run", quiet=True)
    mlflow = store.client()
    for name, document in members.items():
        pd.testing.assert_frame_equal(pd.read_csv(f"run/{name}/scores.csv"), train(document).results.scores)
        assert Path("run", name, "report/index.html").exists()
        runs = mlflow.search_runs([mlflow.get_experiment_by_name(name).experiment_id])
        assert [run.info.status for run in runs] == ["FINISHED"] * (document["seeds"] + 1)
    last_step = max(path.stat().st_mtime_ns for path in Path("run/permuted/steps").iterdir())
    assert Path("run/split/scores.csv").stat().st_mtime_ns >= last_step  # They ran as one sweep.


def test_resources_that_no_node_has_are_reported_instead_of_hanging(local_ray):
    with pytest.raises(sidelong.SidelongError, match="a trial needs 64 CPUs"):
        sidelong.run(DIGITS | {"resources": {"cpus": 64}}, quiet=True)


def test_dry_run_shows_shared_stages_and_starts_nothing():
    printed = cli("run", "quickstart", "--dry-run", "--set", "ppo.lr=1e-4").stdout
    assert "lr: 0.0001" in printed
    assert "on envpool, shared by 2 trials" in printed
    assert "Trials: 4. Stages: 8, of which to train: 6." in printed
    assert not list(Path().iterdir())


def test_a_dry_run_a_refusal_and_the_resume_hint_show_no_secret_and_no_local_path(monkeypatch):
    Path("maze.py").write_text(MAZE)
    task = {"env": "maze:Maze", "kwargs": {"map": "/home/ada/a.txt", "token": "opensesame"}}
    file = write_experiment({"tasks": [task], "sweep": {"tasks.0.kwargs.token": ["pw1", "pw2"]}})

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    def printed(*arguments):
        monkeypatch.setattr(sys, "argv", ["sidelong", "run", file, *arguments])
        result = CliRunner().invoke(app, sys.argv[1:])
        return f"{result.output}{result.exception}"

    preview, refusal = printed("--dry-run"), printed("--dry-run", "--set", "tasks.0.kwargs.token=expired-key")
    assert "Trials: 2. Stages: 2, of which to train: 2." in preview
    assert "*** was refused" in refusal
    monkeypatch.setattr("sidelong.runner.driver.run", interrupt)
    assert "To resume:\n  sidelong run experiment.yaml\n" in printed("--again")
    hint = printed("--set", "tasks.0.kwargs.token=pw1", "--out", "/home/ada/run")
    assert "run the same command" in hint
    assert not re.findall("opensesame|pw1|pw2|expired-key|/home/ada", preview + refusal + hint)


def test_a_rejected_file_is_one_line_and_imports_nothing_heavy():
    file = write_experiment({"tasks": [EMPTY], "ppo": {"lr": -1}})
    assert (
        cli("run", file, code=2).stderr
        == "Error: experiment.yaml: ppo.lr: should be greater than 0, not -1\n"
    )
    file = write_experiment({"tasks": ["MiniGrid-Unlok-v0"]})
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "sidelong", "run", file],
        capture_output=True,
        text=True,
        check=False,
    )
    assert "Did you mean 'MiniGrid-Unlock-v0'" in done.stderr
    assert not re.search(r"\| +(torch|ray|mlflow|pandas)$", done.stderr, re.MULTILINE)
    assert not Path("runs").exists()


def test_list_names_every_kind_of_part():
    assert {"quickstart", "side-tuning", "conv", "autoencoder", "mnist"} <= set(cli("list").stdout.split())

"""Helpers shared by the tests."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
import torch
import yaml

from sidelong.accelerate import compiler
from sidelong.agent import storage
from sidelong.agent.agent import Agent
from sidelong.agent.loaded import LoadedAgent
from sidelong.models.model import Model
from sidelong.models.weights import stored
from sidelong.plan import spec
from sidelong.plan.planner import Planner
from sidelong.results.tables import Results
from sidelong.runner.manifest import begin_run
from sidelong.runner.stages import StageLoop
from sidelong.store.folder import Folder
from sidelong.store.records import Run, agent_file

ROOT = Path(__file__).parents[1]
SIDELONG = [sys.executable, "-m", "sidelong"]
EMPTY, UNLOCK, DOORKEY = "MiniGrid-Empty-5x5-v0", "MiniGrid-Unlock-v0", "MiniGrid-DoorKey-5x5-v0"
TINY_RL = {
    "steps": 512,
    "ppo": {"envs": 8, "horizon": 16, "minibatch": 64},
    "evaluation": {"episodes": 4, "cut_at": 30},
}
DIGITS = {
    "tasks": {"dataset": "digits", "split": 2},
    "network": {"name": "mlp", "options": {"width": 64}},
    "steps": 20_000,
    "train": {"batch": 64},
}
CLEAN = """\
tasks: [{env: MiniGrid-Empty-5x5-v0, steps: 500000}, MiniGrid-Unlock-v0]
steps: 500000
method: side-tuning
ppo:
  lr: 0.001
sweep:
  side.alpha: [0.05, learned]
"""
needs_compiler = pytest.mark.skipif(not compiler.has_compiler(), reason="there is no C++ compiler")


class Dense(Model):
    """One matrix, for checking formulas."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.layer = torch.nn.Linear(inputs, outputs, bias=False)

    def forward(self, inputs):
        return self.layer(inputs)


@dataclass
class Trained:
    results: Results
    learned: Agent
    """The last trial's agent, before it was pruned or merged."""
    data: bytes
    """Its file."""

    @property
    def agent(self):
        return LoadedAgent(storage.from_bytes(self.data))

    def score(self, routing, task=None, stage=None):
        rows = self.results.scores
        rows = rows[(rows.routing == routing) & (rows.stage == (stage or rows.stage.max()))]
        assert len(rows)
        return rows.score.mean() if task is None else rows.score.iloc[task]


def plan(source, overrides=None):
    planner = Planner(spec.load(source, overrides)[1][0])
    return planner, planner.trials()


def train(source, out=None, overrides=None, send=lambda _: None):
    """Run an experiment's trials in this process, through the real stage loop, without Tune."""
    planner, trials = plan(source, overrides)
    folder = Folder(out or tempfile.mkdtemp(dir="."))
    run = begin_run(folder, planner.experiment, trials)
    runners = planner.experiment.run_settings.resources.env_runners
    for trial in trials:
        learned = StageLoop(trial, planner.worker_data, folder, send, runners=runners).run()
    return Trained(Results.of(run), learned, folder.read(agent_file(trials[-1].stages[-1].score)))


def records(folder):
    """The committed stages of a run's last trial."""
    run = Run.open(Folder(folder))
    return run.stages(run.entries[-1])


def same_weights(first, second):
    ours, theirs = stored(first), stored(second)
    return ours.keys() == theirs.keys() and all(torch.equal(ours[name], theirs[name]) for name in ours)


def write_experiment(document, path="experiment.yaml"):
    Path(path).write_text(yaml.safe_dump(document, sort_keys=False))
    return str(path)


def clean_environment(**extra):
    """As a user's shell would be: without what the tests' own Ray has set."""
    return {k: v for k, v in os.environ.items() if not k.startswith("RAY_")} | extra


def cli(*arguments, code=0, **variables):
    done = subprocess.run(
        [*SIDELONG, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=clean_environment(**variables),
        timeout=600,
        check=False,
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return result


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def alive(processes):
    def running(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return [process for process in processes if running(process)]


@contextlib.contextmanager
def background(command, log="background.log", **variables):
    """A process that is ended, with all its descendants, when the block is left."""
    with open(log, "ab") as output:
        process = psutil.Popen(
            list(map(str, command)), stdout=output, stderr=output, env=clean_environment(**variables)
        )
    try:
        yield process
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for member in [*process.children(recursive=True), process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()

"""Workers on nodes that the driver could not visit, as an autoscaler adds them."""

import contextlib
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import sidelong
from sidelong import SidelongError
from sidelong.cluster.checks import SharedFolder, Unfit
from sidelong.plan.own_code import OwnCode
from sidelong.runner import tuning
from sidelong.runner.workspace import Workspace
from support import DIGITS, TINY_RL, write_experiment

PARTS = """
from pathlib import Path
import gymnasium, torch

class Paying(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (4,)), gymnasium.spaces.Discrete(2)

    def __init__(self, amount):
        self.pay = float(open(amount).read()) * float(Path(__file__).with_name("factor.txt").read_text())

    def reset(self, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), self.pay, True, False, {}

class Net(torch.nn.Linear):
    def __init__(self, shape):
        super().__init__(4, 8)
"""


def test_a_trial_and_its_env_runner_get_their_files_on_a_node_without_the_folder(local_ray, monkeypatch):
    Path("study").mkdir()
    for name, text in {"study/parts.py": PARTS, "study/factor.txt": "3", "amount.txt": "2"}.items():
        Path(name).write_text(text)
    task = {"env": "parts:Paying", "kwargs": {"amount": "../amount.txt"}}
    document = TINY_RL | {"tasks": [task], "steps": 128, "method": "fine-tuning", "network": "parts:Net"}
    file = write_experiment(document | {"resources": {"env_runners": 1}}, "study/x.yaml")
    study, pack = Path("study").resolve(), Workspace.of

    def pack_for_another_node(*arguments):
        workspace = replace(pack(*arguments), driver_node="another")
        shutil.rmtree(study)
        return workspace

    monkeypatch.setattr(Workspace, "of", pack_for_another_node)
    results = sidelong.run(file, "run", quiet=True)
    assert list(results.failures.cause) == []
    assert set(results.scores.score) == {6}


def test_a_worker_that_does_not_see_the_run_folder_trains_nothing(local_ray, monkeypatch):
    def on_its_own_disk(folder):
        return contextlib.nullcontext(SharedFolder(str(Path("own-disk").resolve()), "marker"))

    monkeypatch.setattr(tuning, "marked", on_its_own_disk)
    with pytest.raises(SidelongError, match="does not see the run folder"):
        sidelong.run(DIGITS | {"steps": 64, "seeds": 3}, "run", quiet=True)
    assert not Path("own-disk").exists()


def test_a_node_with_another_version_of_a_library_is_refused(local_ray):
    Path("mine.py").write_text("import yaml")
    code = OwnCode(Path())
    code.digests({"env": "mine:Env"})
    workspace = replace(Workspace.of(code, {"rl"}, private=False), driver_node="another")
    workspace.check_node()
    assert list(workspace.versions) == ["PyYAML"]
    with pytest.raises(Unfit, match=r"its PyYAML is .*, and the driver's 0\.1"):
        replace(workspace, versions={"PyYAML": "0.1"}).check_node()

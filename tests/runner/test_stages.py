"""Sharing, resuming and never reusing what has changed."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch

from sidelong import SidelongError
from sidelong.results.tables import Results
from sidelong.runner.events import Event
from sidelong.runner.journal import StageJournal
from sidelong.runner.queue import SweepQueue
from sidelong.store.folder import Folder
from support import DIGITS, EMPTY, TINY_RL, UNLOCK, plan, train

GRIDS = TINY_RL | {"tasks": [EMPTY, UNLOCK]}
SMALL = DIGITS | {"steps": 3000}


def learn_keys(document, overrides=None):
    return [[stage.learn for stage in trial.stages] for trial in plan(document, overrides)[1]]


def test_a_sweep_over_alpha_and_methods_trains_each_seeds_base_once():
    keys = learn_keys(
        GRIDS | {"seeds": 2, "sweep": {"method": ["fine-tuning", "side-tuning"], "side.alpha": [0.1, 0.5]}}
    )
    assert [len(set(stage)) for stage in zip(*keys, strict=True)] == [2, 6]


@pytest.mark.parametrize(
    "change",
    [
        {"ppo.lr": 0.1},
        {"steps": 99},
        {"network": "conv"},
        {"seeds": [1]},
        {"threshold": 0.5},
        {"compile": True},
        {"checkpoint_steps": 100},
    ],
    ids=str,
)
def test_whatever_can_change_a_stage_changes_its_key_and_all_later_ones(change):
    assert not set(learn_keys(GRIDS)[0]) & set(learn_keys(GRIDS, change)[0])


def test_adding_a_task_or_changing_the_evaluation_keeps_what_was_learned():
    assert (
        learn_keys(GRIDS, {"tasks": [EMPTY, UNLOCK, EMPTY], "evaluation.episodes": 9})[0][:2]
        == learn_keys(GRIDS)[0]
    )


def test_changing_ones_own_code_or_data_changes_the_key():
    Path("own_helper.py").write_text("WIDTH = 4")
    Path("own_net.py").write_text("import own_helper, torch\nNet = lambda shape: torch.nn.Flatten()")
    Path("unrelated.py").write_text("")
    np.savez("own.npz", x=np.zeros((10, 4, 4), np.uint8), y=np.arange(10) % 2)
    document = {"tasks": "own.npz", "network": "own_net:Net"}
    first = learn_keys(document)
    Path("unrelated.py").write_text("x = 1")
    assert learn_keys(document) == first
    Path("own_helper.py").write_text("WIDTH = 5")
    second = learn_keys(document)
    np.savez("own.npz", x=np.ones((10, 4, 4), np.uint8), y=np.arange(10) % 2)
    assert first != second != learn_keys(document)
    sys.path.remove(str(Path.cwd()))


def test_a_trial_waits_for_the_one_that_is_training_their_shared_base():
    first, second = plan(GRIDS | {"sweep": {"side.alpha": [0.1, 0.5]}})[1]
    queue = SweepQueue([first, second], set(), [])
    assert (queue.next(), queue.next()) == (first, None)
    queue.on_event(first, Event(stored=[first.stages[0].learn]))
    assert queue.next() is second


@pytest.mark.parametrize("document", [GRIDS, SMALL], ids=["rl", "images"])
def test_a_shared_stage_gives_what_training_it_alone_gives(document, local_ray):
    swept = train(document | {"sweep": {"method": ["fine-tuning", "side-tuning"]}})
    assert swept.data == train(document | {"method": "side-tuning"}).data


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    "document",
    [GRIDS | {"method": "packnet", "steps": 1200}, SMALL, SMALL | {"network": "with_statistics:normed"}],
    ids=["rl", "images", "batch norm"],
)
def test_a_long_stage_resumes_from_its_checkpoint_to_the_same_agent(document, local_ray, monkeypatch):
    Path("with_statistics.py").write_text(
        "from torch import nn\ndef normed(shape): return nn.Sequential(nn.Flatten(), nn.BatchNorm1d(64))"
    )
    document = document | {"checkpoint_steps": 400}
    undisturbed, save, record = train(document), StageJournal.save, StageJournal.record

    def save_then_die(journal, *arguments):
        save(journal, *arguments)
        raise Killed

    with monkeypatch.context() as patch:
        patch.setattr(StageJournal, "save", save_then_die)
        with pytest.raises(Killed):
            train(document, "run")
    shutil.copytree("run", "torn")
    (checkpoint,) = Path("torn/checkpoints").glob("*/*")
    checkpoint.write_bytes(checkpoint.read_bytes()[:-9])
    assert train(document, "torn").data == undisturbed.data
    steps, (saved,) = [], Path("run/checkpoints").glob("*/*")
    tensors = safetensors.torch.load_file(saved).values()
    assert not any(tensor.numpy().tobytes().startswith(b"PK\3\4") for tensor in tensors)  # No zip of pickles.
    monkeypatch.setattr(
        StageJournal, "record", lambda journal, n, readings: (steps.append(n), record(journal, n, readings))
    )
    resumed = train(document, "run")
    assert steps[0] > 400
    assert resumed.data == undisturbed.data
    assert resumed.results.curves.equals(undisturbed.results.curves)
    assert not list(Path("run/checkpoints").iterdir())


def test_truncated_files_are_made_again():
    whole = train(SMALL, "run")
    for path in Path("run/steps").iterdir():
        shutil.rmtree("copy", ignore_errors=True)
        shutil.copytree("run", "copy")
        Path("copy/steps", path.name).write_bytes(path.read_bytes()[:-9])
        mended = train(SMALL, "copy")
        assert mended.data == whole.data
        assert mended.results.scores.equals(whole.results.scores)


def test_a_changed_experiment_sets_the_old_results_aside_and_more_seeds_do_not():
    old = train(SMALL, "run").results
    old.write(Folder("run"))
    train(SMALL | {"seeds": 2}, "run").results.write(Folder("run"))
    assert not Path("run/earlier").exists()
    table = Path("run/scores.csv").read_text()
    assert set(train(SMALL | {"steps": 500}, "run").results.stages.steps) == {512}
    assert Path("run/earlier/1/scores.csv").read_text() == table
    assert Results.load("run/earlier/1").scores.query("seed == 0").equals(old.scores)


def test_a_busy_folder_a_strangers_folder_and_a_newer_format_are_refused():
    with (
        Folder("run").exclusive(),
        pytest.raises(SidelongError, match="another run is using"),
        Folder("run").exclusive(),
    ):
        pass
    Path("run/scores.csv").write_text("mine")
    with pytest.raises(SidelongError, match="not a Sidelong run's"):
        train(SMALL, "run")
    Path("run/run.json").write_text('{"format": 99}')
    with pytest.raises(SidelongError, match=r"format version 99.*Upgrade"):
        train(SMALL, "run")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"side": {"network": "conv", "init": "copy"}}, "copy needs a side network like the base"),
        ({"network": "nowhere:Net"}, "No module named 'nowhere'"),
        ({"network": "os:system"}, "standard library"),
        ({"method": "ewc", "memory": True}, "memory: ewc runs the policy on single observations"),
        ({"method": "numpy:ndarray"}, "is not a subclass of sidelong.Method"),
        ({"network": {"name": "mlp", "options": {"api_key": "hunter2"}}}, "options hold a secret"),
        ({"network": "conv", "tasks": ["CartPole-v1"]}, "conv needs images or grids"),
    ],
)
def test_parts_that_cannot_work_are_refused_before_training(change, message):
    with pytest.raises(SidelongError, match=message):
        plan(GRIDS | change)

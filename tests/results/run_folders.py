"""Run folders of real experiments whose stages are written by hand, so that the right results are known."""

import tempfile

from sidelong.results.tables import Results
from sidelong.runner.manifest import begin_run
from sidelong.store.folder import Folder
from sidelong.store.records import agent_file, score_file
from support import EMPTY, UNLOCK, plan

TWO_ROOMS = {"tasks": [EMPTY, UNLOCK], "steps": 4096}


def scored(trial, value, routings=("none",)):
    """Rows of scores, with the same value on every task."""
    return [[task.name, routing, value] for task in trial.curriculum.tasks for routing in routings]


def flat(value):
    """A return curve."""
    return [[0, {"return": value}], [2048, {"loss": 0.1}], [4096, {"return": value}]]


def write_run(document, stage=lambda trial, number: {}, out=None):
    """`stage` gives what to change in a plain record, or None to leave the stage out."""
    planner, trials = plan(document)
    folder = Folder(out or tempfile.mkdtemp(dir="."))
    run = begin_run(folder, planner.experiment, trials)
    for trial in trials:
        for number, (task, keys) in enumerate(zip(trial.curriculum.tasks, trial.stages, strict=True), 1):
            changes = stage(trial, number)
            if changes is None:
                break
            is_rl = trial.settings.domain == "rl"
            record = {
                "stage": number,
                "task": task.name,
                "steps": 4096,
                "seconds": float(number),
                "steps_to_threshold": None,
                "bytes": 1000,
                "total_bytes": 1000 * number,
                "curve": flat(0.5) if is_rl else [[4096, {"loss": 0.1}]],
                "timeline": [],
                "scores": scored(trial, 0.5),
                "measures": [],
                "versions": {"sidelong": "0"},
            }
            folder.write_json(
                score_file(keys.score), record | ({"threshold": 0.9} if is_rl else {}) | changes
            )
        else:
            folder.write(agent_file(keys.score), f"the agent of {trial}".encode())
    return run


def results_of(document, stage=lambda trial, number: {}, out=None):
    return Results.of(write_run(document, stage, out))


def unequal_tasks(trial, number):
    large, small = (task.name for task in trial.curriculum.tasks)
    return {
        "scores": [[large, "none", 1.0], [small, "none", 0.5]],
        "measures": [[large, "scored_images", "", 900], [small, "scored_images", "", 100]],
    }

"""Beginning a run: what run.json says of an experiment and its trials."""

import uuid
from dataclasses import asdict

from sidelong.formats import FORMAT
from sidelong.plan.spec import Experiment
from sidelong.plan.trials import Trial
from sidelong.plan.usage import used_settings
from sidelong.store.folder import Folder
from sidelong.store.records import Entry, Run, open_if_any


def begin_run(folder: Folder, experiment: Experiment, trials: list[Trial]) -> Run:
    """Continue the folder's run if these trials include all of its own; otherwise set it aside."""
    earlier = open_if_any(folder)
    replaces = earlier.manifest["replaces"] if earlier else []
    if earlier and not {entry.id for entry in earlier.entries} <= {trial.id for trial in trials}:
        earlier.set_aside()
        replaces, earlier = [*replaces, earlier.manifest["id"]], None
    variants = {
        trial.variant: {
            "swept": trial.swept,
            "settings": used_settings(trial.settings),
            "backends": {task.name: task.backend for task in trial.curriculum.tasks if task.backend},
        }
        for trial in {trial.variant: trial for trial in trials}.values()
    }
    manifest = {
        "format": FORMAT,
        "id": earlier.manifest["id"] if earlier else uuid.uuid4().hex,
        "replaces": replaces,
        "name": experiment.name,
        "description": experiment.outline.description,
        "code": str(experiment.folder),
        "variants": variants,
        "trials": [asdict(Entry(t.id, t.variant, t.seed, [s.score for s in t.stages])) for t in trials],
        "failures": {},
    }
    run = Run(folder, manifest)
    run.save()
    return run

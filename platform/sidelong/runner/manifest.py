"""Beginning a run: what run.json says of an experiment and its trials."""

import json
import os
import uuid
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sidelong.formats import FORMAT
from sidelong.plan import libraries
from sidelong.plan.keys import digest
from sidelong.plan.own_code import OwnCode, sealed
from sidelong.plan.spec import Experiment
from sidelong.plan.trials import Trial
from sidelong.plan.usage import used_settings
from sidelong.privacy import redacted, secrets_of
from sidelong.runner.changes import why_set_aside
from sidelong.store import origins
from sidelong.store.folder import Folder
from sidelong.store.records import Entry, Run, latest_attempt, open_if_any


def _variants(trials: list[Trial]) -> dict[str, Any]:
    """`trials` has one of each variant."""
    variants = {
        trial.variant: {
            "swept": trial.swept,
            "settings": redacted(used_settings(trial.settings)),
            "backends": {task.name: task.backend for task in trial.curriculum.tasks if task.backend},
        }
        for trial in trials
    }
    # Redacted together, so that variants on different tasks never look as if they had the same.
    tasks = redacted([trial.settings.as_document()["tasks"] for trial in trials])
    for variant, own in zip(variants.values(), tasks, strict=True):
        variant["settings"]["tasks"] = own
    return variants


def _file_name(path: Path, folder: Path) -> str:
    return os.path.relpath(path, folder) if path.is_relative_to(folder) else path.name


def _data(trials: list[Trial]) -> dict[str, str]:
    """Digests of what the driver reads: the starting agent, the base and the data sets."""
    images = [trial for trial in trials if trial.settings.domain == "images"]
    return {
        "start_from": digest([trial.start for trial in trials]),
        "base": digest([trial.base for trial in trials]),
        "the tasks' images": digest([task.source for trial in images for task in trial.curriculum.tasks]),
    }


def _inputs(experiment: Experiment, trials: list[Trial], code: OwnCode) -> dict[str, Any]:
    """What the keys depend on besides the variants' settings, so that a change can be named."""
    platforms = [dict(libraries.platform(domain)) for domain in sorted({t.settings.domain for t in trials})]
    source = " ".join(platform.pop(libraries.SIDELONG) for platform in platforms)
    hidden = sorted(set(secrets_of([trial.settings.as_document() for trial in trials])))
    resources = experiment.run_settings.resources
    return {
        "settings": {
            "resources.gpus": resources.gpus > 0,
            "resources.env_runners": resources.env_runners,
            **({"a secret": sealed(hidden)} if hidden else {}),
        },
        "code": {libraries.SIDELONG: source} | code.code,
        "libraries": {
            name: version for each in (*platforms, code.versions) for name, version in each.items()
        },
        "files": {_file_name(path, code.folder): content for path, content in code.data.items() if content},
        "data": _data(trials),
    }


def begin_run(
    folder: Folder,
    experiment: Experiment,
    trials: list[Trial],
    code: OwnCode | None = None,
    say: Callable[[str], None] = lambda _: None,
) -> Run:
    """Continue the folder's run if these trials include all of its own; otherwise set it aside.

    Args:
        code: The planner's, for run.json to list the modules, libraries and files in the keys.
        say: Is told why results were set aside.
    """
    one_of_each = list({trial.variant: trial for trial in trials}.values())
    manifest = {
        "format": FORMAT,
        "id": uuid.uuid4().hex,
        "replaces": [],
        "attempt": latest_attempt(folder),
        "name": experiment.name,
        "description": experiment.run_settings.description,
        "variants": _variants(one_of_each),
        "inputs": _inputs(experiment, one_of_each, code or OwnCode(experiment.folder)),
        "trials": [asdict(Entry(t.id, t.variant, t.seed, [s.score for s in t.stages])) for t in trials],
        "failures": {},
    }
    run = Run(folder, json.loads(json.dumps(manifest)))  # As it will be read back, to compare.
    if earlier := open_if_any(folder):
        run.manifest["replaces"] = list(earlier.manifest["replaces"])
        is_included = {entry.id for entry in earlier.entries} <= {trial.id for trial in trials}
        if is_included and earlier.attempt == run.attempt:
            run.manifest["id"] = earlier.manifest["id"]
        else:
            reason = why_set_aside(earlier.manifest, run.manifest)
            say(f"The results so far are kept in {earlier.set_aside()}, since {reason}.")
            run.manifest["replaces"].append(earlier.manifest["id"])
    origins.remember(str(run.manifest["id"]).encode(), experiment.folder)
    run.save()
    return run

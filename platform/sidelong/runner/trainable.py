"""What runs on a worker: one trial, as a Ray Tune trainable."""

import math
import pickle
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray import tune

from sidelong import search_path
from sidelong.cluster.checks import SharedFolder, Unfit
from sidelong.cluster.start import restore_home
from sidelong.config.plan import Resources
from sidelong.errors import cause
from sidelong.plan.input_files import Stamp
from sidelong.privacy import protect, redacted_text
from sidelong.runner.events import Event
from sidelong.runner.workspace import check_unchanged
from sidelong.store.folder import Folder


@dataclass(frozen=True)
class Assignment:
    """What all of one experiment's trials are given."""

    workspace: ray.ObjectRef
    worker_data: ray.ObjectRef
    store: SharedFolder

    def check_node(self) -> None:
        self.store.check()
        ray.get(self.workspace).check_node()

    def enter(self) -> dict[Path, Stamp]:
        restore_home()
        search_path.entered_by(self.enter)
        return ray.get(self.workspace).enter()


class _WatchfulFolder(Folder):
    """Stores nothing that may have been learned from files other than those that its key names."""

    def __init__(self, location: str, stamps: dict[Path, Stamp]) -> None:
        super().__init__(location)
        self._stamps = stamps

    def write(self, name: str, data: bytes) -> None:
        check_unchanged(self._stamps)
        super().write(name, data)


def report_of(event: Event) -> dict[str, Any]:
    """Only a new score is put before ASHA, and not a last one, when stopping would save nothing."""
    if event.objective is None or event.objective[0] >= 1:
        return {"event": event}
    progress, score = event.objective
    return {"event": event, "percent": 100 * progress, "objective": score}


def _run(pickled_trial: bytes, assignment: Assignment, resources: Resources) -> None:
    assignment.check_node()
    stamps = assignment.enter()
    check_unchanged(stamps)

    from sidelong.accelerate.process import prepare_process, release_memory
    from sidelong.runner.stages import StageLoop

    def send(event: Event) -> None:
        if event.objective:
            release_memory()
        tune.report(report_of(event))

    # Only now, since they may hold objects of the user's own classes.
    trial, worker_data = pickle.loads(pickled_trial), ray.get(assignment.worker_data)
    protect(trial.settings.as_document())
    prepare_process(math.ceil(resources.cpus))
    folder = _WatchfulFolder(assignment.store.location, stamps)
    StageLoop(
        trial, worker_data, folder, send, "cuda" if resources.gpus else "cpu", resources.env_runners
    ).run()


def train(config: dict[str, Any], assignments: list[Assignment], resources: Resources) -> None:
    """A fault in the trial itself would only recur, so it is reported. Tune retries lost workers."""
    try:
        _run(config["trial"], assignments[config["experiment"]], resources)
    except ray.exceptions.RayActorError:
        raise
    except Unfit as error:
        tune.report({"unfit": cause(error), "node": ray.util.get_node_ip_address()})
    except Exception as error:
        failure = Event(failure=redacted_text(cause(error)), traceback=redacted_text(traceback.format_exc()))
        tune.report(report_of(failure))

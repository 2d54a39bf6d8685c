"""What runs on a worker: one trial, as a Ray Tune trainable."""

import math
import traceback
from pathlib import Path
from typing import Any

import ray
from ray import tune

from sidelong.cluster.start import restore_home
from sidelong.config.plan import Resources
from sidelong.errors import cause
from sidelong.plan.trials import Supplies
from sidelong.runner.events import Event
from sidelong.search_path import import_from
from sidelong.store.folder import Folder


def train(
    config: dict[str, Any], supplies: list[Supplies], folders: list[Folder], resources: Resources, code: Path
) -> None:
    """A fault in the trial itself would only recur, so it is reported. Tune retries lost workers."""
    restore_home()
    import_from(code if code.is_dir() else Path.cwd())
    from sidelong.accelerate.process import prepare_process, release_memory
    from sidelong.runner.stages import StageLoop

    prepare_process(math.ceil(resources.cpus))
    trial, experiment = config["trial"], config["experiment"]
    latest = {"percent": 0.0, "objective": -math.inf}

    def send(event: Event) -> None:
        if event.objective:
            latest.update(percent=100 * event.objective[0], objective=event.objective[1])
            release_memory()
        tune.report({"event": event, **latest})

    try:
        device = "cuda" if resources.gpus else "cpu"
        StageLoop(trial, supplies[experiment], folders[experiment], send, device, resources.env_runners).run()
    except ray.exceptions.RayActorError:
        raise
    except Exception as error:
        send(Event(failure=cause(error), traceback=traceback.format_exc()))

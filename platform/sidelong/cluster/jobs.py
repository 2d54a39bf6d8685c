"""Submitting an experiment as a Ray job, which outlives the machine it came from."""

import json
import os
import shlex
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from sidelong import search_path
from sidelong.cluster.parcel import Parcel, sent_modules
from sidelong.cluster.start import QUIET, environment
from sidelong.config import reader
from sidelong.errors import SidelongError, cause
from sidelong.locations import built_in_experiments
from sidelong.plan import spec
from sidelong.plan.input_files import is_absolute
from sidelong.plan.needs import NeedsFinder
from sidelong.privacy import redacted_text
from sidelong.tracking.store import AGENT

_ORDER_FILE = ".sidelong-job.json"
_SETTINGS = {
    # `ray job stop` kills a job three seconds after asking; closing the MLflow runs takes longer.
    "env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": "60"},
}
_SEND_ALL = {"RAY_RUNTIME_ENV_IGNORE_GITIGNORE": "1", "RAY_OVERRIDE_RUNTIME_ENV_DEFAULT_EXCLUDES": ""}


@dataclass(frozen=True)
class Order:
    """What a job is to run. It travels as a file, since Ray shows a job's command line to everyone."""

    experiment: str
    out: str
    overrides: list[str]
    """Each as KEY=VALUE."""
    again: bool = False
    working_folder: str = "."
    module_folders: tuple[str, ...] = ()
    """Those from which modules were importable without lying beside the experiment."""

    @classmethod
    def take(cls) -> "Order":
        """In the job: read the order, and enter the copy of the folder that it was given in."""
        order = cls(**json.loads(Path(_ORDER_FILE).read_text()))
        sys.path[:0] = map(os.path.abspath, order.module_folders)
        os.chdir(order.working_folder)
        return order


def _read_by_driver(settings: dict[str, Any]) -> Iterator[str]:
    """The settings that may name a data set's or a base's files."""
    yield from (entry["dataset"] for entry in settings["tasks"] if "dataset" in entry)
    yield from filter(None, ((settings["base"] or {}).get(key) for key in ("weights", "rllib")))


def _is_local(text: str | None, folder: Path) -> bool:
    """An absolute path or a URI is taken to name something that the cluster has."""
    return bool(text and not is_absolute(text) and os.path.exists(folder / text))


def _add_experiment(parcel: Parcel, experiment: spec.Experiment) -> set[Path]:
    """Returns the other folders that its modules come from."""
    from sidelong import catalog
    from sidelong.export.sources import described, fetch

    folder = experiment.folder
    modules = search_path.import_from(folder)
    every = [variant.settings.as_document() for variant in experiment.variants]
    agents = []
    for source in {settings["start_from"] for settings in every if _is_local(settings["start_from"], folder)}:
        # Of a run folder or an export, only the one agent.
        data, path = fetch(source, relative_to=folder)[0], Path(os.path.normpath(folder / source))
        parcel.add_bytes(path / AGENT if path.is_dir() else path, data)
        agents.append(described(data))
    texts = {text for settings in every for text in _read_by_driver(settings) if text not in catalog.DATASETS}
    needs = NeedsFinder(modules).of([every, agents])
    needs.named |= {Path(os.path.normpath(folder / text)) for text in texts if _is_local(text, folder)}
    parcel.folders.add(folder)
    parcel.add_needs(needs, modules)
    specs = filter(None, map(modules.find, sent_modules(needs, modules)))
    return {search_path.location(each).absolute().parent for each in specs} - {folder}


def pack(order: Order, overrides: dict[str, Any]) -> tuple[Parcel, Order]:
    """The files that the job needs, and the order with its paths taken from their root."""
    path, built_in = spec.locate(order.experiment), built_in_experiments().values()
    members = [spec.locate(str(member), path.parent) for member in reader.read(path).get("experiments", [])]
    files = [file for file in (path, *members) if file not in built_in]
    parcel, module_folders = Parcel(), set[Path]()
    for experiment in spec.load(order.experiment, overrides)[1]:
        module_folders |= _add_experiment(parcel, experiment)
    parcel.add((file.resolve() for file in files), named=True)

    # A built-in experiment takes its relative paths from the working folder.
    start = Path.cwd() if Path.cwd() in parcel.folders else path.resolve().parent
    return parcel, replace(
        order,
        experiment=path.stem if path in built_in else os.path.relpath(path.resolve(), start),
        working_folder=os.path.relpath(start, parcel.root),
        module_folders=tuple(os.path.relpath(folder, parcel.root) for folder in sorted(module_folders)),
    )


def submit(order: Order, parcel: Parcel, address: str) -> str:
    """Start the job, and return its id."""
    with environment(QUIET | _SEND_ALL | {"RAY_ADDRESS": address}), tempfile.TemporaryDirectory() as folder:
        from ray.exceptions import RayError
        from ray.job_submission import JobSubmissionClient

        parcel.unpack(Path(folder))
        Path(folder, _ORDER_FILE).write_text(json.dumps(asdict(order)))
        name = redacted_text(Path(order.experiment).name)
        try:
            return JobSubmissionClient(address).submit_job(
                entrypoint=shlex.join(["exec", "sidelong", "job", "--", name]),
                runtime_env=_SETTINGS | {"working_dir": folder},
            )
        except (OSError, RuntimeError, ValueError, RayError) as error:
            raise SidelongError(f"cannot submit to {address}: {cause(error)}") from None

"""A run folder as MLflow runs: one parent for the sweep, and one child for each trial.

Runs are found again by their tags, and every write can be repeated, so whatever an outage or a crash
left undone is made good by the next sync.
"""

import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sidelong.results.tables import Results
from sidelong.results.trials import StoredTrial
from sidelong.store.names import trial_name
from sidelong.store.records import Entry, Run, agent_file, tables_in
from sidelong.tracking import contents, store

if TYPE_CHECKING:
    from mlflow import entities

_LONGEST_EXPERIMENT_NAME, _LONGEST_RUN_NAME, _LONGEST_TAG, _LONGEST_PARAM = 200, 250, 5000, 6000
_FAILURE_FILES = ("failures.csv", "tables/missing.csv", "tables/missing.md", "tables/missing.tex")


class Conclusion(NamedTuple):
    results: Results
    report: dict[str, bytes]


@dataclass
class _TrackedRun:
    """What we know of a run in MLflow."""

    id: str
    status: str
    has_params: bool
    tag_keys: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, run: "entities.Run") -> "_TrackedRun":
        return cls(run.info.run_id, run.info.status, bool(run.data.params), set(run.data.tags))


class SweepSync:
    def __init__(self, run: Run, uri: str) -> None:
        self._mlflow, self._run = store.client(uri), run
        self._short_names = contents.short_names(run.manifest["variants"])
        name = run.manifest["name"][:_LONGEST_EXPERIMENT_NAME]
        self._experiment_id = self._open_experiment(name)
        parent = self._open_parent(name)
        self._parent, self._parent_info = _TrackedRun.of(parent), parent.info
        self._children = {
            child.data.tags.get(store.TRIAL_TAG, ""): _TrackedRun.of(child)
            for child in store.children(self._mlflow, parent)
        }
        self._close_abandoned()

    def log_curve(self, entry: Entry, points: contents.Points) -> None:
        if values := contents.curve_values(points):
            self._log(self._open_child(entry), values)

    def end_trial(self, entry: Entry) -> None:
        """Log all that the run folder holds of a trial, finished or failed."""
        trial, known = StoredTrial.read(self._run, entry), self._children.get(entry.id)
        if trial.finished and known and known.status == "FINISHED":
            return
        child = self._open_child(entry)
        if trial.finished:
            self._upload(child, {store.AGENT: self._run.store.read(agent_file(entry.keys[-1])) or b""})
        failure = self._run.manifest["failures"].get(entry.id, {"cause": "not finished"})
        self._log(child, contents.trial_values(trial), contents.trial_tags(trial, failure["cause"]))
        self._terminate(child, "FINISHED" if trial.finished else "FAILED")

    def end_sweep(self, conclusion: Conclusion | None) -> None:
        """With its results and report, or as killed if there are none."""
        for child in self._children.values():
            if child.status == "RUNNING":
                self._terminate(child, "KILLED")
        if conclusion is None:
            self._terminate(self._parent, "KILLED")
            return
        results, folder = conclusion.results, self._run.folder
        forward_transfers = contents.forward_transfers(results)
        for entry in self._run.entries:
            if values := forward_transfers.get((entry.variant, entry.seed)):
                self._log(self._open_child(entry), values)
        tables = {name: folder.read(name) or b"" for name in tables_in(folder)}
        self._upload(self._parent, contents.report_artifacts(conclusion.report) | tables)
        if results.failures.empty:
            self._remove_failure_files()
        if results.headline:
            view = contents.trials_view(results, self._parent.id)
            self._mlflow.set_experiment_tag(
                self._experiment_id, f"mlflow.sharedViewState.{self._parent.id}", view
            )
        values = contents.sweep_values(results, self._mlflow.get_run(self._parent.id).data.metrics)
        self._log(self._parent, values, contents.sweep_tags(results))
        self._terminate(self._parent, "FINISHED" if results.failures.empty else "FAILED")

    def _open_experiment(self, name: str) -> str:
        experiment = self._mlflow.get_experiment_by_name(name)
        if experiment is None:
            kind = {"mlflow.experimentKind": "custom_model_development"}
            return self._mlflow.create_experiment(name, tags=kind)
        if experiment.lifecycle_stage == "deleted":
            self._mlflow.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id

    def _parents(self, folder_id: str) -> "list[entities.Run]":
        """Earlier releases tagged a run with the bare id."""
        return self._mlflow.search_runs([self._experiment_id], f"tags.`{store.RUN_TAG}` LIKE '%{folder_id}'")

    def _open_parent(self, name: str) -> "entities.Run":
        folder_id = self._run.manifest["id"]
        if found := self._parents(folder_id):
            self._mlflow.update_run(found[0].info.run_id, "RUNNING")
            return found[0]
        tags = {store.RUN_TAG: f"folder-{folder_id}"}  # The id alone looks like one of MLflow's run ids.
        title = f"{name} {time.strftime('%Y-%m-%d %H:%M')}"
        return self._mlflow.create_run(self._experiment_id, tags=tags, run_name=title)

    def _close_abandoned(self) -> None:
        """End the runs that a killed driver left open, if its experiment has since been changed."""
        for folder_id in self._run.manifest.get("replaces", []):
            for parent in self._parents(folder_id):
                if parent.info.status != "RUNNING":
                    continue
                for run in [*store.children(self._mlflow, parent), parent]:
                    if run.info.status == "RUNNING":
                        self._mlflow.set_terminated(run.info.run_id, "KILLED")

    def _open_child(self, entry: Entry) -> _TrackedRun:
        from mlflow.entities import Param

        if entry.id not in self._children:
            tags = {store.PARENT_TAG: self._parent.id, store.TRIAL_TAG: entry.id}
            name = trial_name(self._short_names[entry.variant], entry.seed)[-_LONGEST_RUN_NAME:]
            created = self._mlflow.create_run(self._experiment_id, tags=tags, run_name=name)
            self._children[entry.id] = _TrackedRun.of(created)
        child = self._children[entry.id]
        if not child.has_params:
            params = contents.params(entry, self._run.manifest["variants"][entry.variant])
            self._mlflow.log_batch(
                child.id, params=[Param(key, text[:_LONGEST_PARAM]) for key, text in params.items()]
            )
            child.has_params = True
        if child.status in ("FAILED", "KILLED"):
            self._mlflow.update_run(child.id, "RUNNING")
            child.status = "RUNNING"
        return child

    def _log(self, run: _TrackedRun, values: list[contents.Value], tags: contents.Tags | None = None) -> None:
        from mlflow.entities import Metric, RunTag

        # MLflow ignores a point that it already has, provided that its time is the same too.
        timestamp = self._parent_info.start_time
        metrics = [Metric(key, value, timestamp, step) for key, value, step in values]
        texts = {key: text[:_LONGEST_TAG] for key, text in (tags or {}).items() if text is not None}
        self._mlflow.log_batch(run.id, metrics, tags=[RunTag(key, text) for key, text in texts.items()])
        outdated = run.tag_keys.intersection(tags or {}) - texts.keys()
        for key in outdated:
            self._mlflow.delete_tag(run.id, key)
        run.tag_keys = (run.tag_keys - outdated) | texts.keys()

    def _terminate(self, run: _TrackedRun, status: str) -> None:
        self._mlflow.set_terminated(run.id, status)
        run.status = status

    def _upload(self, run: _TrackedRun, files: Mapping[str, bytes]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            for name, data in files.items():
                Path(folder, name).parent.mkdir(exist_ok=True)
                Path(folder, name).write_bytes(data)
            self._mlflow.log_artifacts(run.id, folder)

    def _remove_failure_files(self) -> None:
        """They would still list the trials that a later attempt has finished."""
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        if any(file.path in _FAILURE_FILES for file in self._mlflow.list_artifacts(self._parent.id)):
            repository = get_artifact_repository(self._parent_info.artifact_uri, self._mlflow.tracking_uri)
            for name in _FAILURE_FILES:
                repository.delete_artifacts(name)

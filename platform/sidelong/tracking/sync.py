"""A run folder as MLflow runs: one parent, and one child for each trial.

Runs are found again by their tags, and every write can be repeated, so whatever an outage or a crash
left undone is made good by the next mirror.
"""

import json
import math
import re
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sidelong.config import dotted
from sidelong.report.summary import brief_table
from sidelong.results.rows import trial_metrics
from sidelong.results.tables import Results
from sidelong.results.text import to_markdown
from sidelong.store.names import trial_name
from sidelong.store.records import Entry, Run, agent_file, tables_in
from sidelong.tracking import store

Points = list[tuple[int, dict[str, float]]]


def _metric_name(*words: str) -> str:
    """MLflow refuses some characters, and names that are not normal paths."""
    return "/".join(re.sub(r"[^\w\- ]", "_", word)[:100] for word in words)


def _short_names(variants: dict[str, Any]) -> dict[str, str]:
    """The UI shows some 25 letters of a name, so it is the swept values alone wherever those differ."""
    short = {name: ", ".join(map(str, each["swept"].values())) or name for name, each in variants.items()}
    counts = Counter(short.values())
    return {name: text if counts[text] == 1 else name for name, text in short.items()}


@dataclass
class _Child:
    id: str
    status: str = "RUNNING"
    described: bool = False


class Mirror:
    def __init__(self, run: Run, uri: str) -> None:
        self._mlflow = mlflow = store.client(uri)
        self._run, manifest = run, run.manifest
        self._names, name = _short_names(manifest["variants"]), manifest["name"][:200]
        experiment = mlflow.get_experiment_by_name(name)
        if experiment and experiment.lifecycle_stage == "deleted":
            mlflow.restore_experiment(experiment.experiment_id)
        kind = {"mlflow.experimentKind": "custom_model_development"}
        experiment_id = experiment.experiment_id if experiment else mlflow.create_experiment(name, tags=kind)
        found = mlflow.search_runs([experiment_id], f"tags.`{store.RUN_TAG}` = '{manifest['id']}'")
        title = f"{name} {time.strftime('%Y-%m-%d %H:%M')}"
        parent = (
            found[0]
            if found
            else mlflow.create_run(experiment_id, tags={store.RUN_TAG: manifest["id"]}, run_name=title)
        )
        mlflow.update_run(parent.info.run_id, "RUNNING")
        self._close_abandoned(experiment_id)
        self._children = {
            each.data.tags.get(store.TRIAL_TAG, ""): _Child(
                each.info.run_id, each.info.status, bool(each.data.params)
            )
            for each in store.children(mlflow, parent)
        }
        self._parent = parent

    def _close_abandoned(self, experiment_id: str) -> None:
        """End the runs that a killed driver left open, if its experiment has since been changed."""
        for earlier in self._run.manifest.get("replaces", []):
            query = f"tags.`{store.RUN_TAG}` = '{earlier}' and status = 'RUNNING'"
            for parent in self._mlflow.search_runs([experiment_id], query):
                for run in [*store.children(self._mlflow, parent), parent]:
                    if run.info.status == "RUNNING":
                        self._mlflow.set_terminated(run.info.run_id, "KILLED")

    def _child(self, entry: Entry) -> _Child:
        from mlflow.entities import Param

        mlflow, parent = self._mlflow, self._parent.info
        if entry.id not in self._children:
            tags = {store.PARENT_TAG: parent.run_id, store.TRIAL_TAG: entry.id}
            name = trial_name(self._names[entry.variant], entry.seed)[-250:]
            run = mlflow.create_run(parent.experiment_id, tags=tags, run_name=name)
            self._children[entry.id] = _Child(run.info.run_id)
        child = self._children[entry.id]
        if not child.described:
            variant = self._run.manifest["variants"][entry.variant]
            values = (
                dotted.flattened(variant["settings"])
                | variant["swept"]
                | {"variant": entry.variant, "seed": entry.seed}
            )
            texts = {
                key: value if isinstance(value, str) else json.dumps(value) for key, value in values.items()
            }
            mlflow.log_batch(
                child.id, params=[Param(re.sub(r"[^\w\-. ]", "_", k), v[:6000]) for k, v in texts.items()]
            )
            child.described = True
        if child.status not in ("RUNNING", "FINISHED"):
            mlflow.update_run(child.id, "RUNNING")
            child.status = "RUNNING"
        return child

    def _log(self, run_id: str, values: list[tuple[str, float, int]], tags: dict[str, Any]) -> None:
        from mlflow.entities import Metric, RunTag

        # MLflow ignores a point that it already has, provided that its time is the same too.
        logged = [
            Metric(name, value, self._parent.info.start_time, step)
            for name, value, step in values
            if math.isfinite(value)
        ]
        self._mlflow.log_batch(
            run_id, logged, tags=[RunTag(key, str(value)[:5000]) for key, value in tags.items()]
        )

    def log_curve(self, entry: Entry, curve: Points) -> None:
        values = [
            (_metric_name("train", name), value, steps)
            for steps, readings in curve
            for name, value in readings.items()
        ]
        if values:
            self._log(self._child(entry).id, values, {})

    def end(self, entry: Entry) -> None:
        records = self._run.stages(entry)
        finished = len(records) == len(entry.keys)
        if finished and entry.id in self._children and self._children[entry.id].status == "FINISHED":
            return
        child, before, curve = self._child(entry), 0, Points()
        values: list[tuple[str, float, int]] = []
        for record in records:
            curve += [(before + steps, readings) for steps, readings in record["curve"]]
            before += record["steps"]
            values += [
                (_metric_name("score", kind, task), score, record["stage"])
                for task, kind, score in record["scores"]
            ]
            values += [
                (name, record[name], record["stage"])
                for name in ("seconds", "total_bytes", "steps_to_threshold")
                if record[name] is not None
            ]
        variant = self._run.manifest["variants"][entry.variant]
        tags = {"backends": json.dumps(variant["backends"])} if variant["backends"] else {}
        tags |= {
            f"version.{name}": number for record in records for name, number in record["versions"].items()
        }
        if finished:
            found = {
                (name, routing): value for routing, name, value, _ in trial_metrics(records, variant, {})
            }
            # Methods with and without an identifier need one column to be sorted by.
            if free := next(
                (routing for routing in ("inferred", "none") if ("average", routing) in found), None
            ):
                found["average", "label-free"], tags["label_free_routing"] = found["average", free], free
            values += [(_metric_name(*names), value, 0) for names, value in found.items()]
            self._upload(child.id, {store.AGENT: self._run.store.read(agent_file(entry.keys[-1])) or b""})
        else:
            tags["failure"] = self._run.manifest["failures"].get(entry.id, {}).get("cause", "")
        self.log_curve(entry, curve)
        self._log(child.id, values, tags)
        self._terminate(child, "FINISHED" if finished else "FAILED")

    def _terminate(self, child: _Child, status: str) -> None:
        self._mlflow.set_terminated(child.id, status)
        child.status = status

    def _upload(self, run_id: str, files: dict[str, bytes]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            for name, data in files.items():
                Path(folder, name).parent.mkdir(exist_ok=True)
                Path(folder, name).write_bytes(data)
            self._mlflow.log_artifacts(run_id, folder)

    def close(self, conclusion: tuple[Results, dict[str, bytes]] | None) -> None:
        """End the sweep: with its results and report, or as killed if there are none."""
        for child in self._children.values():
            if child.status == "RUNNING":
                self._terminate(child, "KILLED")
        parent, status = self._parent.info.run_id, "KILLED"
        if conclusion:
            results, report = conclusion
            files = {
                name if name.endswith((".png", ".html")) else f"tables/{name}": data
                for name, data in report.items()
            }
            files |= {name: self._run.folder.read(name) or b"" for name in tables_in(self._run.folder)}
            self._upload(parent, files)
            best = results.summary[results.summary["variant"] == next(iter(results.headline), None)]
            values = [
                (_metric_name("best", row.metric, row.routing), row.mean, len(self._run.entries))
                for row in best.itertuples()
            ]
            self._log(
                parent,
                values,
                {
                    "mlflow.note.content": to_markdown(brief_table(results)),
                    "best_variant": next(iter(results.headline), ""),
                },
            )
            status = "FAILED" if len(results.failures) else "FINISHED"
        self._mlflow.set_terminated(parent, status)

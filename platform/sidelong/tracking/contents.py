"""What our MLflow runs hold: their names, params, metrics, tags and files. docs/metrics.md lists them."""

import json
import math
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

from sidelong.report.files import PAGE
from sidelong.report.summary import brief_table, choice_line
from sidelong.results.metrics import Baseline
from sidelong.results.routings import is_label_free, main_routing
from sidelong.results.rows import trial_metrics
from sidelong.results.tables import Results
from sidelong.results.trials import StoredTrial, Variant
from sidelong.store.records import Entry
from sidelong.tracking import store
from sidelong.tracking.keys import metric_key, param_key

Points = list[tuple[int, dict[str, float]]]
"""Training readings, by the steps since the trial began."""
Tags = dict[str, str | None]
"""None takes away a tag that an earlier sync set."""

LABEL_FREE_AVERAGE = "average/label-free"


class Value(NamedTuple):
    key: str
    value: float
    step: int = 0


def short_names(variants: Mapping[str, Variant]) -> dict[str, str]:
    """The UI shows some 25 letters of a name, so keys are cut short wherever the names still differ."""
    short = {
        name: ", ".join(_short_setting(*pair) for pair in variant["swept"].items()) or name
        for name, variant in variants.items()
    }
    counts = Counter(short.values())
    return {name: text if counts[text] == 1 else name for name, text in short.items()}


def _short_setting(key: str, value: Any) -> str:
    """`side-tuning` and `learned` say what they are, but `0.25` and `true` do not."""
    speaks_for_itself = isinstance(value, str) and value not in ("true", "false")
    return value if speaks_for_itself else f"{key.rpartition('.')[2]}={value}"


def _leaves(settings: Mapping[str, Any], *path: str) -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, *path, name)
        else:
            yield param_key(*path, name), value


def params(entry: Entry, variant: Variant) -> dict[str, str]:
    values = dict(_leaves(variant["settings"]))
    values |= {param_key(*key.split(".")): label for key, label in variant["swept"].items()}
    values |= {"variant": entry.variant, "seed": entry.seed}
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in values.items()}


def curve_values(points: Points) -> list[Value]:
    return [
        Value(metric_key("train", name), value, steps)
        for steps, readings in points
        for name, value in readings.items()
        if math.isfinite(value)
    ]


def trial_values(trial: StoredTrial) -> list[Value]:
    """All but forward transfer, which needs other trials."""
    values, steps_before = [], 0
    for record in trial.records:
        stage, task = record["stage"], record["task"]
        values += curve_values([(steps_before + steps, readings) for steps, readings in record["curve"]])
        # Beside the curves, this shows where one task ends and the next begins.
        values += [Value("stage", stage, steps_before + steps) for steps in (1, record["steps"])]
        steps_before += record["steps"]
        for scored_task, routing, score in record["scores"]:
            values.append(Value(metric_key("score", routing, scored_task), score, stage))
        values.append(Value(metric_key("seconds", task), record["seconds"], stage))
        values.append(Value("total_bytes", record["total_bytes"], stage))
        if trial.threshold(record) is not None:
            passed_at = record["steps_to_threshold"]
            steps = math.inf if passed_at is None else passed_at
            values.append(Value(metric_key("steps_to_threshold", task), steps, stage))
    if trial.finished:
        values += _final_values(trial)
    return values


def _final_values(trial: StoredTrial) -> Iterator[Value]:
    yield Value("total_seconds", sum(record["seconds"] for record in trial.records))
    for row in trial_metrics(trial, Baseline(why_missing="it is logged when the sweep ends")):
        if not row.note:
            yield Value(metric_key(row.metric, row.routing), row.value)
        # Methods with and without an identifier need one column to be sorted by.
        if row.metric == "average" and row.routing == _label_free_routing(trial):
            yield Value(LABEL_FREE_AVERAGE, row.value)


def _label_free_routing(trial: StoredTrial) -> str | None:
    routing = main_routing(trial.routings)
    return routing if is_label_free(routing) else None


def trial_tags(trial: StoredTrial, failure: str) -> Tags:
    tags: Tags = {"failure": None if trial.finished else failure}
    if trial.variant["backends"]:
        tags["backends"] = json.dumps(trial.variant["backends"])
    for record in trial.records:
        tags |= {f"version.{library}": version for library, version in record["versions"].items()}
    never_passed = [
        record["task"]
        for record in trial.records
        if trial.threshold(record) is not None and record["steps_to_threshold"] is None
    ]
    tags["never_passed"] = ", ".join(never_passed) or None
    if trial.finished:
        tags["label_free_routing"] = _label_free_routing(trial)
    return tags


def _revision(results: Results) -> int:
    """The step of a value that changes as more trials finish. MLflow shows the one at the highest step."""
    return results.metrics.groupby(["variant", "seed"]).ngroups


def forward_transfers(results: Results) -> dict[tuple[str, int], list[Value]]:
    """By variant and seed, of the trials that have it."""
    rows = results.metrics[
        (results.metrics["metric"] == "forward_transfer") & (results.metrics["note"] == "")
    ]
    values, step = defaultdict(list), _revision(results)
    for row in rows.itertuples():
        values[row.variant, row.seed].append(Value(metric_key(row.metric, row.routing), row.value, step))
    return values


def sweep_values(results: Results, logged: Mapping[str, float]) -> list[Value]:
    """The default variant's means over seeds.

    MLflow cannot delete a metric, so any that only an earlier default variant had is overwritten with NaN.
    """
    means = {
        key: math.nan for key, value in logged.items() if key.startswith("default/") and not math.isnan(value)
    }
    for row in results.summary.itertuples():
        if row.variant == results.default_variant.variant and not row.note:
            means[metric_key("default", row.metric, row.routing)] = row.mean
    step = _revision(results)
    return [Value(key, mean, step) for key, mean in means.items()]


def sweep_tags(results: Results) -> Tags:
    if not results.headline:
        return {"mlflow.note.content": "No trial has finished. Each one's tag `failure` says why."}
    choice = results.default_variant
    has_no_rival = len(results.variants) == 1
    # As a block of code, since the UI draws a Markdown table with no space between its columns.
    description = f"{choice_line(results)}\n\n{brief_table(results).to_string(index=False)}".lstrip("\n")
    return {
        "mlflow.note.content": textwrap.indent(description, "    "),
        store.DEFAULT_TAG: choice.variant,
        store.REASON_TAG: choice.reason,
        store.BEST_TAG: choice.variant if choice.is_best or has_no_rival else None,
        store.SORT_TAG: _sort_metric(results),
    }


def _sort_metric(results: Results) -> str:
    routing = main_routing(results.headline.values())
    return LABEL_FREE_AVERAGE if is_label_free(routing) else metric_key("average", routing)


def trials_view(results: Results, parent_id: str) -> str:
    """A view of the sweep's trials, as the UI saves one. An address alone cannot choose the columns."""
    column = f"metrics.`{_sort_metric(results)}`"
    view = {
        "searchFilter": store.children_filter(parent_id),
        "orderByKey": column,
        "orderByAsc": False,
        "selectedColumns": [column],
    }
    return json.dumps(view)


def report_artifacts(report: Mapping[str, bytes]) -> dict[str, bytes]:
    """The report's tables go into a subfolder, as the run's own CSV files have some of their names."""
    files, page = {}, report[PAGE]
    for name, data in report.items():
        if name.endswith((".png", ".html")):
            files[name] = data
        else:
            files[f"tables/{name}"] = data
            page = page.replace(f'href="{quote(name)}"'.encode(), f'href="tables/{quote(name)}"'.encode())
    return files | {PAGE: page}

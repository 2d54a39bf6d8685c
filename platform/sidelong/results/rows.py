"""From the records of committed stages to the rows of the tables."""

import math
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from sidelong.results import metrics
from sidelong.store.records import Entry

COLUMNS = {
    "scores": "stage task routing score",
    "stages": "stage task steps seconds steps_to_threshold bytes",
    "curves": "stage task steps name value",
    "timeline": "stage steps task routing score",
    "measures": "stage task measure detail value",
    "metrics": "routing metric value note",
    "failures": "cause",
}

Record = dict[str, Any]


def stage_rows(record: Record) -> Iterator[tuple[str, tuple[Any, ...]]]:
    stage = record["stage"]
    yield "stages", tuple(record[name] for name in COLUMNS["stages"].split())
    for name in ("scores", "measures"):
        yield from ((name, (stage, *row)) for row in record[name])
    for steps, readings in record["curve"]:
        yield from (("curves", (stage, record["task"], steps, *reading)) for reading in readings.items())
    for steps, scores in record["timeline"]:
        yield from (("timeline", (stage, steps, *score)) for score in scores)


def _areas(records: list[Record]) -> dict[int, float]:
    """Until every copy of the environment has ended an episode, its return counts as zero."""
    return {
        record["stage"]: metrics.area(
            [(steps, readings.get("return", 0)) for steps, readings in record["curve"]]
        )
        for record in records
    }


def scratch_areas(trials: list[tuple[Entry, list[Record]]], variants: dict[str, Any]) -> dict[str, float]:
    found = defaultdict(list)
    for entry, records in trials:
        variant = variants[entry.variant]
        if variant["settings"]["method"] == "scratch" and variant["backends"]:
            tasks = {record["stage"]: record["task"] for record in records}
            for stage, value in _areas(records).items():
                found[tasks[stage]].append(value)
    return {task: fmean(values) for task, values in found.items()}


def trial_metrics(
    records: list[Record], variant: dict[str, Any], scratch: dict[str, float]
) -> Iterator[tuple[str, str, float, str]]:
    """The routing, name, value and, where there is no value, the reason."""
    learned = {record["stage"]: record["task"] for record in records}
    areas = _areas(records) if variant["backends"] else {}
    untrained = {task: value for task, name, _, value in records[0]["measures"] if name == "untrained"}
    for routing in dict.fromkeys(routing for _, routing, _ in records[-1]["scores"]):
        scores = {
            (r["stage"], task): score for r in records for task, kind, score in r["scores"] if kind == routing
        }
        history = metrics.History(scores, learned, untrained, areas, scratch)
        for name, metric in metrics.METRICS.items():
            try:
                yield routing, name, metric(history), ""
            except metrics.Undefined as reason:
                yield routing, name, math.nan, str(reason)

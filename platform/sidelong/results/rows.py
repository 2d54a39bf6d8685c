"""From a stored trial to its rows in each table."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from sidelong.results import metrics
from sidelong.results.trials import Record, StoredTrial, is_rl, measure_by_task

COLUMNS = {
    "scores": ["stage", "task", "routing", "score"],
    "stages": ["stage", "task", "steps", "seconds", "steps_to_threshold", "bytes", "episodes", "experts"],
    "curves": ["stage", "task", "steps", "name", "value"],
    "timeline": ["stage", "steps", "task", "routing", "score"],
    "measures": ["stage", "task", "measure", "detail", "value"],
    "metrics": ["routing", "metric", "value", "note"],
    "validation": ["task", "routing", "score"],
    "failures": ["cause"],
}
"""Each table's columns after `variant` and `seed`."""

Rows = Iterator[tuple[str, tuple[Any, ...]]]
"""Each with the name of its table."""


class MetricRow(NamedTuple):
    routing: str
    metric: str
    value: float
    note: str
    """Why the value is NaN, if it is."""


def trial_rows(trial: StoredTrial, baseline: metrics.Baseline, failure: str) -> Rows:
    for record in trial.records:
        yield from _stage_rows(record, trial.threshold(record))
    if not trial.finished:
        yield "failures", (failure,)
        return
    for row in trial_metrics(trial, baseline):
        yield "metrics", row
    for score in trial.validation_scores:
        yield "validation", score


def _stage_rows(record: Record, threshold: float | None) -> Rows:
    stage, task = record["stage"], record["task"]
    # Format 1 has neither `episodes` nor `experts`.
    yield "stages", tuple(record.get(column) for column in COLUMNS["stages"])
    for score in record["scores"]:
        yield "scores", (stage, *score)
    for measure in record["measures"]:
        yield "measures", (stage, *measure)
    if threshold is not None:
        yield "measures", (stage, task, "threshold", "", threshold)
    if cause := record.get("not_compiled"):
        yield "measures", (stage, task, "not_compiled", cause, 1)
    for steps, readings in sorted(record["curve"], key=lambda point: point[0]):
        for name, value in readings.items():
            yield "curves", (stage, task, steps, name, value)
    for steps, scores in record["timeline"]:
        for score in scores:
            yield "timeline", (stage, steps, *score)


def trial_metrics(trial: StoredTrial, baseline: metrics.Baseline) -> Iterator[MetricRow]:
    """Every metric of a finished trial, under every routing."""
    for routing in trial.routings:
        history = _history(trial, routing, baseline)
        for metric in metrics.RL_METRICS if is_rl(trial.variant) else metrics.IMAGE_METRICS:
            try:
                yield MetricRow(routing, metric.__name__, metric(history), "")
            except metrics.Undefined as reason:
                yield MetricRow(routing, metric.__name__, math.nan, str(reason))


def _history(trial: StoredTrial, routing: str, baseline: metrics.Baseline) -> metrics.History:
    return metrics.History(
        scores={
            (record["stage"], task): score
            for record in trial.records
            for task, scored_routing, score in record["scores"]
            if scored_routing == routing
        },
        learned={record["stage"]: record["task"] for record in trial.records},
        untrained=measure_by_task(trial.records[0], "untrained"),
        image_counts=measure_by_task(trial.records[-1], "scored_images"),
        returns=trial.returns,
        baseline=baseline,
    )

"""A trial as the run folder holds it: its variant's description, and the records of its stages."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from sidelong.results.metrics import Curve
from sidelong.store.records import Entry, Run

Record = dict[str, Any]
"""A committed stage."""
Variant = dict[str, Any]
"""As run.json describes it: `swept`, `settings`, and the `backends` of its environments."""


def is_rl(variant: Variant) -> bool:
    return bool(variant["backends"])


@dataclass
class StoredTrial:
    entry: Entry
    variant: Variant
    records: list[Record]

    @classmethod
    def read(cls, run: Run, entry: Entry) -> Self:
        return cls(entry, run.manifest["variants"][entry.variant], run.stages(entry))

    @property
    def finished(self) -> bool:
        return len(self.records) == len(self.entry.keys)

    @property
    def routings(self) -> list[str]:
        return list(dict.fromkeys(routing for _, routing, _ in self.records[-1]["scores"]))

    @property
    def validation_scores(self) -> list[tuple[str, str, float]]:
        """The task, routing and score after the last stage, on data that is neither trained on nor test."""
        if self.variant["settings"]["evaluation"]["split"] == "validation":
            return self.records[-1]["scores"]
        return self.records[-1].get("validation") or []

    @cached_property
    def returns(self) -> dict[str, Curve]:
        """The training returns on each task, in the stage that first learned it."""
        curves: dict[str, Curve] = {}
        for record in self.records:
            points = [
                (steps, readings["return"]) for steps, readings in record["curve"] if "return" in readings
            ]
            curves.setdefault(record["task"], sorted(points))
        return curves

    def threshold(self, record: Record) -> float | None:
        """The return that the stage's `steps_to_threshold` waited for, if it waited for any."""
        if not is_rl(self.variant):
            return None
        # In format 1, all of a variant's stages have the threshold in its settings.
        return record.get("threshold", self.variant["settings"].get("threshold"))


def measure_by_task(record: Record, measure: str) -> dict[str, float]:
    return {task: value for task, name, _, value in record["measures"] if name == measure}

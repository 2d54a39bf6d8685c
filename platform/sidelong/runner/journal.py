"""What happens inside a stage: its curves, its evaluations along the way, and its checkpoints."""

import bisect
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import safetensors
import torch
from torch import Tensor

from sidelong.agent.storage import decode, encode
from sidelong.evaluation.scores import Score
from sidelong.store.folder import Folder

CURVE_POINTS = 50


def read_step(folder: Folder, name: str) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
    """A stored step, or None if it is missing or damaged and must be done again."""
    try:
        return decode(folder.read(name) or b"")
    except safetensors.SafetensorError:
        return None


@dataclass
class StageJournal:
    folder: Folder
    key: str
    names: tuple[object, ...]
    budget: int
    every: int | None
    evaluate: Callable[[], list[Score]]
    on_point: Callable[[int, dict[str, float], list[Score]], None]
    curve: list[tuple[int, dict[str, float]]] = field(default_factory=list)
    timeline: list[tuple[int, list[Score]]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.interval = max(1, min(self.budget // CURVE_POINTS, self.every or self.budget))
        self._started = time.perf_counter()

    @property
    def seconds(self) -> float:
        """The time spent learning, evaluations left out."""
        return time.perf_counter() - self._started

    def record(self, steps: int, readings: dict[str, float]) -> None:
        paused, scores = time.perf_counter(), []
        last = self.curve[-1][0] if self.curve else 0
        if self.every and steps // self.every > last // self.every:
            with torch.random.fork_rng(devices=[]):
                scores = self.evaluate()
            self.timeline.append((steps, scores))
        self.curve.append((steps, readings))
        self.on_point(steps, readings, scores)
        self._started += time.perf_counter() - paused

    def amend(self, steps: int, readings: dict[str, float]) -> None:
        place = bisect.bisect_left(self.curve, steps, key=lambda point: point[0])
        if place < len(self.curve) and self.curve[place][0] == steps:
            self.curve[place] = (steps, readings | self.curve[place][1])
        else:
            self.curve.insert(place, (steps, readings))
        self.on_point(steps, readings, [])

    def details(self) -> dict[str, Any]:
        return {"seconds": self.seconds, "curve": self.curve, "timeline": self.timeline}

    def save(self, name: str, tensors: dict[str, Tensor]) -> None:
        self.folder.write(f"checkpoints/{self.key}/{name}", encode(tensors, self.details()))

    def load(self, name: str) -> dict[str, Tensor] | None:
        saved = read_step(self.folder, f"checkpoints/{self.key}/{name}")
        if not saved:
            return None
        tensors, details = saved
        self.curve, self.timeline = details["curve"], details["timeline"]
        self._started = time.perf_counter() - details["seconds"]
        return tensors

"""What scoring an agent gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor


class Score(NamedTuple):
    task: str
    routing: str
    score: float


class Measure(NamedTuple):
    """Any other figure about a stage. docs/metrics.md lists them."""

    task: str
    measure: str
    detail: str
    value: float


@dataclass
class Assessment:
    scores: list[Score] = field(default_factory=list)
    measures: list[Measure] = field(default_factory=list)

    def add_routing(self, task: str, experts: Sequence[str], chosen: Tensor, known: Tensor) -> None:
        """Record which experts a task's images or episodes went to, and how many were "none of mine"."""
        shares = (chosen.bincount(minlength=len(experts)) / len(chosen)).tolist()
        self.measures += [Measure(task, "routed_to", *pair) for pair in zip(experts, shares, strict=True)]
        self.measures.append(Measure(task, "unknown", "", 1 - float(known.float().mean())))

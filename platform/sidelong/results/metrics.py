"""The continual-learning metrics of one trial under one routing, for both domains."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean


class Undefined(Exception):
    """A metric cannot be computed. The message says why."""


@dataclass
class History:
    scores: Mapping[tuple[int, str], float]
    """R: the score after each stage on each task."""
    learned: Mapping[int, str]
    """The task of each stage."""
    untrained: Mapping[str, float] = field(default_factory=dict)
    areas: Mapping[int, float] = field(default_factory=dict)
    """The mean training return of each stage."""
    scratch_areas: Mapping[str, float] = field(default_factory=dict)
    """The same for each task when it is learned from scratch."""

    @property
    def last(self) -> int:
        return max(self.learned)

    @property
    def first_met(self) -> dict[str, int]:
        return {task: stage for stage, task in sorted(self.learned.items(), reverse=True)}

    @property
    def earlier(self) -> dict[str, int]:
        """The tasks that could have been forgotten, each with the stage that first learned it."""
        return {task: stage for task, stage in self.first_met.items() if task != self.learned[self.last]}

    @property
    def later(self) -> dict[str, int]:
        """The tasks that could have gained from an earlier one."""
        return {task: stage for task, stage in self.first_met.items() if stage > min(self.learned)}


def _mean(values: Iterable[float]) -> float:
    found = list(values)
    if not found:
        raise Undefined("it needs at least two tasks")
    return fmean(found)


def average(h: History) -> float:
    return fmean(score for (stage, _), score in h.scores.items() if stage == h.last)


def backward_transfer(h: History) -> float:
    return _mean(h.scores[h.last, task] - h.scores[stage, task] for task, stage in h.earlier.items())


def forgetting(h: History) -> float:
    return _mean(
        max(h.scores[since, task] for since in range(stage, h.last + 1)) - h.scores[h.last, task]
        for task, stage in h.earlier.items()
    )


def zero_shot_transfer(h: History) -> float:
    if any((stage - 1, task) not in h.scores for task, stage in h.later.items()):
        raise Undefined("this routing has no expert for a task not yet learned")
    if h.later and not h.untrained:
        raise Undefined("the agent started trained")
    return _mean(h.scores[stage - 1, task] - h.untrained[task] for task, stage in h.later.items())


def forward_transfer(h: History) -> float:
    if h.later and not h.areas:
        raise Undefined("it compares curves of training return, which only RL has")
    if any(task not in h.scratch_areas or stage not in h.areas for task, stage in h.later.items()):
        raise Undefined("it needs a variant with `method: scratch` in the same experiment")
    if any(not 0 <= h.scratch_areas[task] < 1 for task in h.later):
        raise Undefined("it assumes returns from 0 to 1")
    return _mean(
        (h.areas[stage] - h.scratch_areas[task]) / (1 - h.scratch_areas[task])
        for task, stage in h.later.items()
    )


def area(curve: Sequence[tuple[int, float]]) -> float:
    """A curve's mean height over its steps, each value holding since the point before."""
    starts = [0, *(steps for steps, _ in curve)]
    return sum(value * (steps - start) for start, (steps, value) in zip(starts, curve, strict=False)) / max(
        1, starts[-1]
    )


METRICS: dict[str, Callable[[History], float]] = {
    metric.__name__: metric
    for metric in (average, forgetting, backward_transfer, zero_shot_transfer, forward_transfer)
}

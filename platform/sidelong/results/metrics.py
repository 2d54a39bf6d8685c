"""The continual-learning metrics of one trial under one routing. docs/metrics.md has the formulas."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

Curve = Sequence[tuple[int, float]]
"""Steps and values, in the order of the steps."""


class Undefined(Exception):
    """A metric cannot be computed. The message says why."""


@dataclass
class Baseline:
    """The training returns on each task when it is learned from scratch."""

    same_seed: Mapping[str, Curve] = field(default_factory=dict)
    all_seeds: Sequence[Mapping[str, Curve]] = ()
    why_missing: str = ""


@dataclass
class History:
    scores: Mapping[tuple[int, str], float]
    """R: the score after each stage on each task."""
    learned: Mapping[int, str]
    """The task of each stage."""
    untrained: Mapping[str, float] = field(default_factory=dict)
    """An untrained network's score on each task."""
    image_counts: Mapping[str, float] = field(default_factory=dict)
    """How many images each task was scored on."""
    returns: Mapping[str, Curve] = field(default_factory=dict)
    """The training returns on each task, in the stage that first learned it."""
    baseline: Baseline = field(default_factory=Baseline)

    @property
    def last_stage(self) -> int:
        return max(self.learned)

    @property
    def final_scores(self) -> dict[str, float]:
        return {task: score for (stage, task), score in self.scores.items() if stage == self.last_stage}

    @property
    def first_stages(self) -> dict[str, int]:
        """The stage that first learned each task."""
        stages: dict[str, int] = {}
        for stage, task in sorted(self.learned.items()):
            stages.setdefault(task, stage)
        return stages

    @property
    def earlier_tasks(self) -> dict[str, int]:
        """The first stages of the tasks that could have been forgotten."""
        last_task = self.learned[self.last_stage]
        return {task: stage for task, stage in self.first_stages.items() if task != last_task}

    @property
    def later_tasks(self) -> dict[str, int]:
        """The first stages of the tasks that could have gained from an earlier one."""
        return {task: stage for task, stage in self.first_stages.items() if stage > min(self.learned)}


def _mean_over_tasks(values: Iterable[float]) -> float:
    found = list(values)
    if not found:
        raise Undefined("it needs at least two tasks")
    return fmean(found)


def average(history: History) -> float:
    return fmean(history.final_scores.values())


def last_accuracy(history: History) -> float:
    """The accuracy over all tasks' images together, so that a large task counts for more."""
    scores = history.final_scores
    if not scores.keys() <= history.image_counts.keys():
        raise Undefined("this run did not record how many images each task was scored on")
    return fmean(scores.values(), weights=[history.image_counts[task] for task in scores])


def forgetting(history: History) -> float:
    """Chaudhry et al. 2018, except that a task at its best counts as 0, and not as a gain."""
    final, losses = history.final_scores, []
    for task, first_stage in history.earlier_tasks.items():
        best = max(history.scores[stage, task] for stage in range(first_stage, history.last_stage + 1))
        losses.append(best - final[task])
    return _mean_over_tasks(losses)


def backward_transfer(history: History) -> float:
    """Lopez-Paz and Ranzato 2017."""
    final = history.final_scores
    return _mean_over_tasks(
        final[task] - history.scores[stage, task] for task, stage in history.earlier_tasks.items()
    )


def zero_shot_transfer(history: History) -> float:
    """What Lopez-Paz and Ranzato 2017 call forward transfer."""
    gains = []
    for task, stage in history.later_tasks.items():
        if (stage - 1, task) not in history.scores:
            raise Undefined("this routing has no expert for a task not yet learned")
        if not history.untrained:
            raise Undefined("the agent started trained")
        gains.append(history.scores[stage - 1, task] - history.untrained[task])
    return _mean_over_tasks(gains)


def forward_transfer(history: History) -> float:
    """Wołczyk et al. 2021.

    Their baseline is the mean over seeds. Subtracting the same seed's instead leaves the mean over seeds
    as it is, and lets the baseline's own noise into the interval.
    """
    baseline, transfers = history.baseline, []
    for task in history.later_tasks:
        if baseline.why_missing:
            raise Undefined(baseline.why_missing)
        scratch_curves = [seed[task] for seed in baseline.all_seeds]
        curves = [history.returns[task], *scratch_curves]
        if not all(curves):
            raise Undefined("a stage recorded no training return")
        if not all(0 <= value <= 1 for curve in curves for _, value in curve):
            raise Undefined("it assumes returns from 0 to 1")
        room_to_improve = 1 - fmean(map(area, scratch_curves))
        if room_to_improve < 1e-9:
            raise Undefined("learning from scratch earns 1 from the start")
        gain = area(history.returns[task]) - area(baseline.same_seed[task])
        transfers.append(gain / room_to_improve)
    return _mean_over_tasks(transfers)


def area(curve: Curve) -> float:
    """A curve's mean height from step 0 to its last point, by trapezoids.

    Curves stored in format 1 can start late. Their first value then holds from step 0.
    """
    first_value = curve[0][1]
    steps, values = zip((0, first_value), *curve, strict=True)
    return float(np.trapezoid(values, steps) / steps[-1]) if steps[-1] else first_value


Metric = Callable[[History], float]
RL_METRICS: tuple[Metric, ...] = (
    average,
    forgetting,
    backward_transfer,
    zero_shot_transfer,
    forward_transfer,
)
IMAGE_METRICS: tuple[Metric, ...] = (average, last_accuracy, *RL_METRICS[1:])

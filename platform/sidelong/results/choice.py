"""Which variants can be compared, and which is taken when none is named. Test scores choose nothing."""

import json
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from sidelong.results.routings import is_label_free
from sidelong.results.trials import Variant, is_rl


@dataclass(frozen=True)
class Choice:
    variant: str
    """Empty if no trial has finished."""
    reason: str
    """Why it was taken, in words that can follow its name in brackets."""
    is_best: bool = False
    """Whether it won a comparison on validation scores."""


@dataclass(frozen=True)
class Candidate:
    """A variant with at least one finished trial."""

    name: str
    routing: str
    """Its main routing."""
    benchmark: Hashable
    validation: Mapping[int, float]
    """The final validation average under that routing, by seed."""


def benchmark_of(variant: Variant, scored_tasks: Iterable[str]) -> Hashable:
    """What a variant is scored on. Final averages can be compared only where this is equal.

    The order of the tasks and their budgets belong to how the variant learns, and may differ.
    """
    settings = variant["settings"]
    definitions = set()
    for task in settings["tasks"]:
        given = {key: value for key, value in task.items() if key != "steps" and value is not None}
        definitions.add(json.dumps(given, sort_keys=True))
    evaluation = settings["evaluation"]
    episode_limits = (evaluation.get("max_steps"), evaluation.get("cut_at")) if is_rl(variant) else None
    return frozenset(scored_tasks), frozenset(definitions), evaluation["split"], episode_limits


def choose(candidates: Sequence[Candidate]) -> Choice:
    """The best on validation with no task label; or, where nothing shows which that is, the first."""
    if not candidates:
        return Choice("", "no trial has finished")
    if len(candidates) == 1:
        return Choice(candidates[0].name, "the only variant with a finished trial")
    label_free = [candidate for candidate in candidates if is_label_free(candidate.routing)]
    if not label_free:
        return Choice(candidates[0].name, "the first variant, as none was scored without a task label")
    if len(label_free) == 1:
        return Choice(label_free[0].name, "the only variant that was scored without a task label")

    among = "" if len(label_free) == len(candidates) else " of those scored without a task label"
    common_seeds = set.intersection(*(set(candidate.validation) for candidate in label_free))
    if len({candidate.benchmark for candidate in label_free}) > 1:
        obstacle = "the variants are scored on different tasks"
    elif not all(candidate.validation for candidate in label_free):
        obstacle = "test scores choose nothing; `evaluation.split: validation` gives scores that do"
    elif not common_seeds:
        obstacle = "the variants have no finished seed in common"
    else:
        return _best(label_free, common_seeds, among)
    return Choice(label_free[0].name, f"the first variant{among}, as {obstacle}")


def _best(candidates: Sequence[Candidate], seeds: set[int], among: str) -> Choice:
    averages = [fmean(candidate.validation[seed] for seed in seeds) for candidate in candidates]
    highest = max(averages)
    winner, *tied = (
        candidate
        for candidate, average in zip(candidates, averages, strict=True)
        if math.isclose(average, highest)
    )
    on_seeds = "1 seed" if len(seeds) == 1 else f"{len(seeds)} seeds"
    reason = f"the highest validation average{among}: {highest:.4g} on {on_seeds}, routing {winner.routing}"
    if tied:
        reason += f"; the first of {len(tied) + 1} that tie"
    return Choice(winner.name, reason, is_best=True)

"""Random and Optuna search on validation scores. The winner is then run like any variant."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from operator import attrgetter
from typing import Any

import optuna
from optuna import distributions

from sidelong.config import dotted
from sidelong.config.plan import Range, Search
from sidelong.errors import SidelongError
from sidelong.plan.keys import digest
from sidelong.plan.planner import Planner
from sidelong.plan.trials import Trial
from sidelong.plan.variants import Variant, variant
from sidelong.runner.events import Event
from sidelong.runner.queue import Observer
from sidelong.store.folder import Folder

FINISHED, STOPPED_EARLY = "finished", "stopped early"
MOST_RANDOM_DRAWS = 10
"""TPE begins with this many independent candidates, or with half of a smaller search."""
GUIDED_ROUNDS = 3
"""The other candidates are drawn in at least this many rounds, each knowing the results before it."""


def _distribution(span: Range) -> distributions.BaseDistribution:
    if span.choice:
        return distributions.CategoricalDistribution(range(len(span.choice)))
    if span.integer:
        return distributions.IntDistribution(*span.integer)
    low, high = span.extremes
    return distributions.FloatDistribution(low, high, log=span.log is not None)


@dataclass
class Candidate:
    """As the search's file and run.json list it."""

    variant: str
    seed: int
    draw: dict[str, Any]
    """Optuna's value for each key. For a choice, it is an index."""
    objective: float | None = None
    status: str = STOPPED_EARLY


class SearchQueue:
    """Proposes candidates one at a time, and keeps those that have ended in the run folder."""

    def __init__(self, search: Search, planner: Planner, store: Folder) -> None:
        self._search, self._planner, self._store = search, planner, store
        self.observers: Sequence[Observer] = ()
        experiment = planner.experiment
        seeds = experiment.run_settings.seeds
        self._seed = max(seeds) + 1_000_000
        with planner.code.in_use():
            corners = [planner.of(corner, [0])[0].id for corner in experiment.variants]
        key = digest(corners, search.space, search.algorithm, search.early_stopping)
        self._file = f"steps/{key}.search.json"
        stored = (Candidate(**candidate) for candidate in store.read_json(self._file) or [])
        self.candidates = [candidate for candidate in stored if candidate.seed not in seeds]
        self.remaining = search.trials - len(self.candidates)
        self._running: dict[int, tuple[optuna.Trial, Candidate]] = {}
        self._space = {key: _distribution(span) for key, span in search.space.items()}
        self._random_draws = max(1, min(MOST_RANDOM_DRAWS, search.trials // 2))
        self._study = self._resumed_study()

    def _resumed_study(self) -> optuna.Study:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        seed = len(self.candidates)
        if self._search.algorithm == "optuna":
            sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=self._random_draws)
        else:
            sampler = optuna.samplers.RandomSampler(seed=seed)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for candidate in self.candidates:
            known = optuna.create_trial(params=candidate.draw, distributions=self._space, **_told(candidate))
            study.add_trial(known)
        return study

    @property
    def exhausted(self) -> bool:
        return self.remaining <= 0

    def _must_wait_for_results(self) -> bool:
        """TPE learns only from candidates that have ended, so idle cores must not draw them all at once."""
        ended, running = len(self.candidates), len(self._running)
        if self._search.algorithm != "optuna" or ended + running < self._random_draws:
            return False
        round_size = max(1, (self._search.trials - self._random_draws) // GUIDED_ROUNDS)
        return ended < self._random_draws or running >= round_size

    def _variant(self, draw: dict[str, Any], validating: bool) -> Variant:
        values = {}
        for key, span in self._search.space.items():
            drawn = span.choice[draw[key]] if span.choice else draw[key]
            values[dotted.tidy(key)] = float(f"{drawn:.3g}") if span.uniform or span.log else drawn
        document = self._planner.experiment.document
        if validating:
            document = dotted.with_value(document, ["evaluation", "split"], "validation")
        return variant(document, values)

    def next(self) -> Trial | None:
        if self._must_wait_for_results():
            return None
        asked, number = self._study.ask(self._space), self.remaining
        self.remaining -= 1
        with self._planner.code.in_use():
            drawn = self._variant(asked.params, validating=True)
            (trial,) = self._planner.of(drawn, [self._seed])
        self._running[number] = asked, Candidate(drawn.name, self._seed, asked.params)
        return replace(trial, swept={"candidate": number})

    def on_event(self, trial: Trial, event: Event) -> None:
        _, candidate = self._running[trial.swept["candidate"]]
        if event.failure:
            candidate.status = f"failed: {event.failure}"
        elif event.objective:
            _, candidate.objective = event.objective
            candidate.status = FINISHED if event.finished else STOPPED_EARLY
        for observer in self.observers:
            observer.on_event(trial, event)

    def on_end(self, trial: Trial) -> None:
        asked, candidate = self._running.pop(trial.swept["candidate"])
        told = _told(candidate)
        self._study.tell(asked, told["value"], told["state"])
        self.candidates.append(candidate)
        self._store.write_json(self._file, [asdict(each) for each in self.candidates])
        for observer in self.observers:
            observer.on_end(trial)

    def winner(self) -> Variant:
        finished = [candidate for candidate in self.candidates if candidate.status == FINISHED]
        if not finished:
            self._store.remove(self._file)
            raise SidelongError(f"search: no candidate finished. The last {self.candidates[-1].status}")
        best = max(finished, key=attrgetter("objective"))
        with self._planner.code.in_use():
            return self._variant(best.draw, validating=False)


def _told(candidate: Candidate) -> dict[str, Any]:
    """What Optuna is told of a candidate. It ranks those that were pruned below all that finished."""
    if candidate.status == FINISHED:
        return {"value": candidate.objective, "state": optuna.trial.TrialState.COMPLETE}
    return {"value": None, "state": optuna.trial.TrialState.PRUNED}

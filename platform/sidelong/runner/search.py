"""Random and Optuna search on validation scores. The winner is then run like any variant."""

from collections.abc import Sequence
from dataclasses import replace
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


def _distribution(span: Range) -> distributions.BaseDistribution:
    if span.choice:
        return distributions.CategoricalDistribution(range(len(span.choice)))
    if span.integer:
        return distributions.IntDistribution(*span.integer)
    low, high = span.extremes
    return distributions.FloatDistribution(low, high, log=span.log is not None)


class SearchQueue:
    """Proposes candidates one at a time, and keeps those that have ended in the run folder."""

    def __init__(self, search: Search, planner: Planner, folder: Folder) -> None:
        self._search, self._planner, self._folder = search, planner, folder
        self.observers: Sequence[Observer] = ()
        experiment = planner.experiment
        self._seed = max(experiment.outline.seeds) + 1_000_000
        corners = [planner.of(corner, [0])[0].id for corner in experiment.variants]
        self._file = (
            f"steps/{digest(corners, search.space, search.algorithm, search.early_stopping)}.search.json"
        )
        self.candidates: list[dict[str, Any]] = [
            candidate
            for candidate in folder.read_json(self._file) or []
            if candidate["seed"] not in experiment.outline.seeds
        ]
        self._space = {key: _distribution(span) for key, span in search.space.items()}
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        kind = optuna.samplers.TPESampler if search.algorithm == "optuna" else optuna.samplers.RandomSampler
        self._study = optuna.create_study(direction="maximize", sampler=kind(seed=len(self.candidates)))
        for candidate in self.candidates:
            if candidate["status"] == "finished":
                known = optuna.create_trial(
                    params=candidate["draw"], distributions=self._space, value=candidate["objective"]
                )
                self._study.add_trial(known)
        self.remaining = search.trials - len(self.candidates)
        self._running: dict[int, tuple[optuna.Trial, dict[str, Any]]] = {}

    @property
    def exhausted(self) -> bool:
        return self.remaining <= 0

    def _variant(self, draw: dict[str, Any], validating: bool) -> Variant:
        values = {}
        for key, span in self._search.space.items():
            drawn = span.choice[draw[key]] if span.choice else draw[key]
            values[dotted.tidy(key)] = float(f"{drawn:.3g}") if span.uniform or span.log else drawn
        document = self._planner.experiment.document
        if validating:
            document = dotted.with_value(document, ["evaluation", "split"], "validation")
        return variant(document, values)

    def next(self) -> Trial:
        asked, number = self._study.ask(self._space), self.remaining
        self.remaining -= 1
        made = self._variant(asked.params, validating=True)
        trial = replace(self._planner.of(made, [self._seed])[0], swept={"candidate": number})
        outcome = {
            "variant": made.name,
            "seed": self._seed,
            "draw": asked.params,
            "objective": None,
            "status": "stopped early",
        }
        self._running[number] = asked, outcome
        return trial

    def heard(self, trial: Trial, event: Event) -> None:
        _, outcome = self._running[trial.swept["candidate"]]
        if event.failure:
            outcome["status"] = f"failed: {event.failure}"
        elif event.objective:
            outcome["objective"] = event.objective[1]
            outcome["status"] = "finished" if event.finished else "stopped early"
        for observer in self.observers:
            observer.heard(trial, event)

    def ended(self, trial: Trial) -> None:
        asked, outcome = self._running.pop(trial.swept["candidate"])
        if outcome["status"] == "finished":
            self._study.tell(asked, outcome["objective"])
        else:
            self._study.tell(asked, state=optuna.trial.TrialState.PRUNED)
        self.candidates.append(outcome)
        self._folder.write_json(self._file, self.candidates)
        for observer in self.observers:
            observer.ended(trial)

    def winner(self) -> Variant:
        finished = [candidate for candidate in self.candidates if candidate["status"] == "finished"]
        if not finished:
            self._folder.remove(self._file)
            raise SidelongError(f"search: no candidate finished. The last {self.candidates[-1]['status']}")
        return self._variant(
            max(finished, key=lambda candidate: candidate["objective"])["draw"], validating=False
        )

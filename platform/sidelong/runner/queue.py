"""The order in which a sweep's trials start."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from sidelong.plan.trials import Trial
from sidelong.runner.events import Event


class Observer(Protocol):
    def heard(self, trial: Trial, event: Event) -> None: ...

    def ended(self, trial: Trial) -> None: ...


class SweepQueue:
    """Holds a trial back while another is working on a step that they share, so each is done once."""

    def __init__(self, trials: Iterable[Trial], stored: set[str], observers: Sequence[Observer]) -> None:
        self._waiting, self._stored, self._observers = list(trials), stored, observers
        self._claims: dict[str, set[str]] = {}

    @property
    def exhausted(self) -> bool:
        return not self._waiting

    def _needs(self, trial: Trial) -> set[str]:
        return {stage.learn for stage in trial.stages} - self._stored

    def next(self) -> Trial | None:
        claimed = set[str]().union(*self._claims.values())
        for index, trial in enumerate(self._waiting):
            if claimed.isdisjoint(needs := self._needs(trial)):
                self._claims[trial.id] = needs
                return self._waiting.pop(index)
        return None

    def heard(self, trial: Trial, event: Event) -> None:
        self._stored.update(event.stored)
        for observer in self._observers:
            observer.heard(trial, event)

    def ended(self, trial: Trial) -> None:
        self._claims.pop(trial.id, None)
        for observer in self._observers:
            observer.ended(trial)

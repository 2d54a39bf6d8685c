"""The order in which a sweep's trials start."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from sidelong.plan.trials import Trial
from sidelong.runner.events import Event


class Observer(Protocol):
    def on_event(self, trial: Trial, event: Event) -> None: ...

    def on_end(self, trial: Trial) -> None: ...


class Queue(Observer, Protocol):
    """Hands out trials, and is told what becomes of them."""

    @property
    def exhausted(self) -> bool: ...

    def next(self) -> Trial | None:
        """A trial that can start now, if there is one."""


class SweepQueue:
    """Holds a trial back while another is working on a step that they share, so each is done once."""

    def __init__(self, trials: Iterable[Trial], stored: set[str], observers: Sequence[Observer]) -> None:
        self._waiting, self._stored, self._observers = list(trials), stored, observers
        self._claims: dict[str, set[str]] = {}

    @property
    def exhausted(self) -> bool:
        return not self._waiting

    def _steps_to_learn(self, trial: Trial) -> set[str]:
        return {stage.learn for stage in trial.stages} - self._stored

    def next(self) -> Trial | None:
        claimed = set[str]().union(*self._claims.values())
        for index, trial in enumerate(self._waiting):
            steps = self._steps_to_learn(trial)
            if claimed.isdisjoint(steps):
                self._claims[trial.id] = steps
                return self._waiting.pop(index)
        return None

    def on_event(self, trial: Trial, event: Event) -> None:
        self._stored.update(event.stored)
        for observer in self._observers:
            observer.on_event(trial, event)

    def on_end(self, trial: Trial) -> None:
        self._claims.pop(trial.id, None)
        for observer in self._observers:
            observer.on_end(trial)

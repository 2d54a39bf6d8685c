"""One calm display of a run's progress: a bar on a terminal, and plain lines when piped."""

import time
from collections.abc import Iterable
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from sidelong.plan.trials import Trial
from sidelong.runner.events import Event

LINE_SECONDS = 30
ESTIMATE_AFTER_SECONDS = 3


def console(quiet: bool = False) -> Console:
    """Users' names are printed as they are: no markup, no colouring, no wrapping."""
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True, quiet=quiet)


class Display:
    def __init__(self, out: Console, trials: int, work: dict[str, int]) -> None:
        """`work` is the budget of each learn step still to do, by its key."""
        self._out, self._trials, self._work = out, trials, work
        self._total, self._done, self._ended = sum(work.values()), 0, 0
        self._progress: dict[str, int] = {}
        self._first_report: tuple[float, float] | None = None
        """Its time, and the share of the work done by then."""
        self._printed = time.monotonic()
        columns = BarColumn(), TextColumn("{task.description}", markup=False)
        self._bar = Progress(*columns, console=out, transient=True, refresh_per_second=2)
        self._task = self._bar.add_task("starting", total=1)

    @classmethod
    def of(cls, out: Console, trials: Iterable[Trial], stored: set[str]) -> Self:
        trials = list(trials)
        pairs = (pair for t in trials for pair in zip(t.stages, t.curriculum.tasks, strict=True))
        return cls(
            out, len(trials), {keys.learn: task.steps for keys, task in pairs if keys.learn not in stored}
        )

    def __enter__(self) -> Self:
        if self._out.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._out.is_terminal:
            self._bar.stop()

    def on_event(self, trial: Trial, event: Event) -> None:
        for key, steps in event.progress.items():
            if key in self._work:
                self._done += steps - self._progress.get(key, 0)
                self._progress[key] = steps
        if event.failure:
            self._out.print(f"{trial} failed: {event.failure}")
        self._show()

    def on_end(self, trial: Trial) -> None:
        self._ended += 1
        self._show()

    def _show(self) -> None:
        now = time.monotonic()
        share = self._done / self._total if self._total else self._ended / self._trials
        self._first_report = self._first_report or (now, share)
        text = f"{share:.0%}, {self._ended} of {self._trials} trials done"
        first_time, first_share = self._first_report
        if now - first_time > ESTIMATE_AFTER_SECONDS and first_share < share < 1:
            share_per_second = (share - first_share) / (now - first_time)
            text += f", about {timedelta(seconds=round((1 - share) / share_per_second))} left"
        self._bar.update(self._task, completed=share, description=text)
        if not self._out.is_terminal and now - self._printed > LINE_SECONDS:
            self._out.print(text)
            self._printed = now

"""Carries out planned trials: Ray, the progress display, MLflow, the tables and the report."""

import contextlib
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rich.console import Console

from sidelong.cluster.start import connected
from sidelong.plan.planner import Planner
from sidelong.plan.trials import Trial
from sidelong.results.tables import Results
from sidelong.runner.events import Event
from sidelong.runner.manifest import begin_run
from sidelong.runner.progress import Display
from sidelong.runner.queue import SweepQueue
from sidelong.store.folder import Folder
from sidelong.store.records import Run, is_finished, open_if_any

if TYPE_CHECKING:
    from sidelong.runner.tuning import Queue
    from sidelong.tracking.tracker import Tracker


class Planned(NamedTuple):
    planner: Planner
    trials: list[Trial]
    folder: Folder


@dataclass
class _Sweep:
    """A run that has begun. It notes its trials' failures."""

    planner: Planner
    run: Run
    missing: list[Trial]
    stored: set[str]

    def heard(self, trial: Trial, event: Event) -> None:
        if event.failure:
            self.run.manifest["failures"][trial.id] = {"cause": event.failure, "traceback": event.traceback}

    def ended(self, trial: Trial) -> None:
        """Nothing more to note."""

    def tabulate(self) -> Results:
        self.run.save()
        results = Results.of(self.run)
        results.write(self.run.folder)
        return results


class _Tracked(NamedTuple):
    """Passes on to MLflow what trials report."""

    tracker: "Tracker"

    def heard(self, trial: Trial, event: Event) -> None:
        self.tracker.add_points(trial.id, event.points)

    def ended(self, trial: Trial) -> None:
        self.tracker.end_trial(trial.id)


def _needs(planned: Planned) -> object:
    """Experiments with the same needs can share workers. A search waits for those before it."""
    experiment = planned.planner.experiment
    return planned.planner if experiment.outline.search else (experiment.outline.resources, experiment.folder)


@dataclass
class Executor:
    """Runs experiments on one Ray, which starts only if there is something to do."""

    stack: contextlib.ExitStack
    address: str | None
    out: Console
    _private: bool | None = field(default=None, init=False)

    def run(self, experiments: Iterable[Planned]) -> list[Results]:
        groups = (list(group) for _, group in itertools.groupby(experiments, _needs))
        return [results for group in groups for results in self._run_together(group)]

    def _execute(self, jobs: "list[tuple[Queue, Planner, Folder]]", early_stopping: bool = False) -> None:
        experiment = jobs[0][1].experiment
        if self._private is None:
            code = experiment.folder if any(planner.code.local for _, planner, _ in jobs) else None
            self._private = self.stack.enter_context(connected(self.address, code))
        from sidelong.runner.tuning import Work, run_trials

        work = [Work(queue, planner.supplies, folder) for queue, planner, folder in jobs]
        run_trials(work, experiment.outline.resources, experiment.folder, self._private, early_stopping)

    def _search(self, planner: Planner, folder: Folder) -> tuple[list[Trial], list[dict[str, Any]]]:
        from sidelong.runner.search import SearchQueue

        outline = planner.experiment.outline
        assert outline.search
        open_if_any(folder)
        queue = SearchQueue(outline.search, planner, folder)
        if not queue.exhausted:
            self.out.print(f"Searching {queue.remaining} candidates on validation scores.")
            with Display(self.out, queue.remaining, {}) as display:
                queue.observers = [display]
                self._execute([(queue, planner, folder)], outline.search.early_stopping is not None)
        winner = queue.winner()
        self.out.print(f"The winner, to be run on fresh seeds: {winner.name}")
        return planner.of(winner, outline.seeds), queue.candidates

    def _begin(self, planner: Planner, trials: list[Trial], folder: Folder) -> _Sweep:
        experiment, candidates = planner.experiment, list[dict[str, Any]]()
        if experiment.outline.search:
            trials, candidates = self._search(planner, folder)
        run = begin_run(folder, experiment, trials)
        run.manifest["search"] = candidates
        sizes = folder.sizes("steps")
        stored = {Path(name).stem for name in sizes}
        missing = [t for t in trials if not is_finished(folder, [stage.score for stage in t.stages], sizes)]
        count = f"{len(trials)} trial{'s' * (len(trials) > 1)}"
        self.out.print(f"{experiment.name}: {count}, {len(missing)} to run, in {folder}")
        if unscored := planner.unscored(trials[0]):
            self.out.print(
                f"Kept, but not scored, as the agent holds only their names: {', '.join(unscored)}"
            )
        return _Sweep(planner, run, missing, stored)

    def _run_missing(self, sweeps: list[_Sweep], trackers: "list[Tracker]") -> None:
        if missing := [trial for sweep in sweeps for trial in sweep.missing]:
            stored = set[str]().union(*(sweep.stored for sweep in sweeps))
            with Display.of(self.out, missing, stored) as display:
                self._execute(
                    [
                        (
                            SweepQueue(s.missing, s.stored, [s, display, _Tracked(tracker)]),
                            s.planner,
                            s.run.folder,
                        )
                        for s, tracker in zip(sweeps, trackers, strict=True)
                    ]
                )

    def _run_together(self, group: list[Planned]) -> list[Results]:
        from sidelong.report.page import build_report, save_report
        from sidelong.report.summary import print_summary
        from sidelong.tracking.tracker import Tracker

        sweeps = [self._begin(*planned) for planned in group]
        with contextlib.ExitStack() as stack:
            trackers = [stack.enter_context(Tracker(s.run, {t.id for t in s.missing})) for s in sweeps]
            try:
                self._run_missing(sweeps, trackers)
            finally:  # An interrupted sweep gets its tables too.
                tables = [sweep.tabulate() for sweep in sweeps]
            for sweep, tracker, results in zip(sweeps, trackers, tables, strict=True):
                files = build_report(results)
                save_report(files, sweep.run.folder / "report")
                tracker.conclude(results, files)
        for tracker, results in zip(trackers, tables, strict=True):
            if len(group) > 1:
                self.out.print(f"\n{results.name}")
            print_summary(results, self.out, tracker.problem)
        return tables

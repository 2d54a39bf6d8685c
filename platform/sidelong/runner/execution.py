"""Carries out planned trials: Ray, the progress display, MLflow, the tables and the report."""

import contextlib
import itertools
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rich.console import Console

from sidelong.cluster.start import connected
from sidelong.errors import SidelongError, cause
from sidelong.plan.planner import Planner
from sidelong.plan.trials import Trial
from sidelong.privacy import redacted_text
from sidelong.results.tables import Results
from sidelong.runner.events import Event
from sidelong.runner.manifest import begin_run
from sidelong.runner.progress import Display
from sidelong.runner.queue import Queue, SweepQueue
from sidelong.store.folder import Folder
from sidelong.store.records import Run, is_finished, latest_attempt, store_of

if TYPE_CHECKING:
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
    """The keys of the steps that the run folder has."""

    def on_event(self, trial: Trial, event: Event) -> None:
        if event.failure:
            self.run.manifest["failures"][trial.id] = {"cause": event.failure, "traceback": event.traceback}

    def on_end(self, trial: Trial) -> None:
        """Nothing more to note."""

    def tabulate(self) -> Results:
        self.run.save()
        results = Results.of(self.run)
        results.write(self.run.folder)
        return results


class _TrackingObserver(NamedTuple):
    """Passes on to MLflow what trials report."""

    tracker: "Tracker"

    def on_event(self, trial: Trial, event: Event) -> None:
        self.tracker.add_points(trial.id, event.points)

    def on_end(self, trial: Trial) -> None:
        self.tracker.end_trial(trial.id)


def _conclude(sweep: _Sweep, tracker: "Tracker", results: Results) -> str | None:
    """Write the report, and give it to MLflow. Returns why it could not be written, if it could not."""
    from sidelong.report.files import save_report
    from sidelong.report.page import build_report

    files, problem = build_report(results), None
    try:
        save_report(files, sweep.run.folder / "report")
    except SidelongError as error:  # A file of the user's is in the way, which is no reason to fail a run.
        problem = cause(error)
    tracker.conclude(results, files)
    return problem


def _worker_group(planned: Planned) -> object:
    """Neighbours in a suite share workers if this is equal. A search waits for those before it."""
    experiment = planned.planner.experiment
    return (
        planned.planner
        if experiment.run_settings.search
        else (experiment.run_settings.resources, experiment.folder)
    )


@dataclass
class Executor:
    """Runs experiments on one Ray, which starts only if there is something to do."""

    stack: contextlib.ExitStack
    address: str | None
    out: Console
    _private: bool | None = field(default=None, init=False)
    """Whether Ray is this process's own. None until it is needed."""

    def run(self, experiments: Iterable[Planned]) -> list[Results]:
        groups = (list(group) for _, group in itertools.groupby(experiments, _worker_group))
        return [results for group in groups for results in self._run_together(group)]

    def _execute(self, work: list[tuple[Queue, Planner, Folder]], early_stopping: bool = False) -> None:
        if self._private is None:
            self._private = self.stack.enter_context(connected(self.address))
        from sidelong.runner.tuning import Work, run_trials

        experiments = [Work(*each) for each in work]
        resources = experiments[0].planner.experiment.run_settings.resources
        run_trials(experiments, resources, self._private, early_stopping)

    def _search(self, planner: Planner, folder: Folder) -> tuple[list[Trial], list[dict[str, Any]]]:
        """The winner's trials, and every candidate."""
        from sidelong.runner.search import SearchQueue

        run_settings, store = planner.experiment.run_settings, store_of(folder, latest_attempt(folder))
        assert run_settings.search
        queue = SearchQueue(run_settings.search, planner, store)
        if not queue.exhausted:
            self.out.print(f"Searching {queue.remaining} candidates on validation scores.")
            with Display(self.out, queue.remaining, {}) as display:
                queue.observers = [display]
                self._execute([(queue, planner, store)], run_settings.search.early_stopping is not None)
        winner = queue.winner()
        self.out.print(f"The winner, to be run on fresh seeds: {winner.name}")
        with planner.code.in_use():
            return planner.of(winner, run_settings.seeds), [asdict(each) for each in queue.candidates]

    def _say_where_it_starts(self, planner: Planner) -> None:
        """A run may hold many agents, and `start_from` cannot name one."""
        from sidelong.export.sources import find

        experiment = planner.experiment
        for source in dict.fromkeys(variant.settings.start_from for variant in experiment.variants):
            if source:
                self.out.print(f"Starting from {find(source, relative_to=experiment.folder).trial}.")

    def _begin(self, planner: Planner, trials: list[Trial], folder: Folder) -> _Sweep:
        experiment, candidates = planner.experiment, list[dict[str, Any]]()
        self._say_where_it_starts(planner)
        for note in dict.fromkeys(note for trial in trials for note in trial.curriculum.notes):
            self.out.print(redacted_text(note))
        if experiment.run_settings.search:
            trials, candidates = self._search(planner, folder)
        with planner.code.in_use():
            run = begin_run(folder, experiment, trials, planner.code, self.out.print)
            unscored = planner.unscored(trials[0])
        run.manifest["search"] = candidates

        sizes = run.store.sizes("steps")
        missing = [
            t for t in trials if not is_finished(run.store, [stage.score for stage in t.stages], sizes)
        ]
        count = "1 trial" if len(trials) == 1 else f"{len(trials)} trials"
        self.out.print(f"{experiment.name}: {count}, {len(missing)} to run, in {folder}")
        if unscored:
            names = ", ".join(unscored)
            self.out.print(f"Kept, but not scored, as the agent holds only their names: {names}")
        return _Sweep(planner, run, missing, stored={Path(name).stem for name in sizes})

    def _run_missing(self, sweeps: list[_Sweep], trackers: "list[Tracker]") -> None:
        missing = [trial for sweep in sweeps for trial in sweep.missing]
        if not missing:
            return
        stored = {key for sweep in sweeps for key in sweep.stored}
        with Display.of(self.out, missing, stored) as display:
            work: list[tuple[Queue, Planner, Folder]] = []
            for sweep, tracker in zip(sweeps, trackers, strict=True):
                queue = SweepQueue(sweep.missing, sweep.stored, [sweep, display, _TrackingObserver(tracker)])
                work.append((queue, sweep.planner, sweep.run.store))
            self._execute(work)

    def _run_together(self, group: list[Planned]) -> list[Results]:
        from sidelong.report.summary import print_summary
        from sidelong.tracking.tracker import Tracker

        sweeps = [self._begin(*planned) for planned in group]
        with contextlib.ExitStack() as stack:
            trackers = [stack.enter_context(Tracker(s.run, {t.id for t in s.missing})) for s in sweeps]
            try:
                self._run_missing(sweeps, trackers)
            finally:  # An interrupted sweep gets its tables too.
                tables = [sweep.tabulate() for sweep in sweeps]
            report_problems = list(map(_conclude, sweeps, trackers, tables))
        for tracker, results, report_problem in zip(trackers, tables, report_problems, strict=True):
            if len(group) > 1:
                self.out.print(f"\n{results.name}")
            print_summary(results, self.out, tracker.problem, report_problem)
        return tables

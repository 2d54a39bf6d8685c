"""Carries out planned trials: Ray, the progress display, MLflow, the tables and the report."""

import contextlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from sidelong.cluster.start import connected
from sidelong.experiment.events import Event
from sidelong.experiment.folder import Folder
from sidelong.experiment.planner import Planner
from sidelong.experiment.progress import Display
from sidelong.experiment.queue import SweepQueue
from sidelong.experiment.records import Run, is_finished, open_if_any
from sidelong.experiment.trials import Trial
from sidelong.results.tables import Results

if TYPE_CHECKING:
    from sidelong.cluster.tuning import Queue


@dataclass
class _Failures:
    run: Run

    def heard(self, trial: Trial, event: Event) -> None:
        if event.failure:
            self.run.manifest["failures"][trial.id] = {"cause": event.failure, "traceback": event.traceback}

    def ended(self, trial: Trial) -> None:
        """Nothing more to note."""


@dataclass
class Executor:
    """Runs experiments on one Ray, which starts only if there is something to do."""

    stack: contextlib.ExitStack
    address: str | None
    out: Console
    _private: bool | None = field(default=None, init=False)

    def _execute(
        self, queue: "Queue", planner: Planner, folder: Folder, early_stopping: bool = False
    ) -> None:
        experiment = planner.experiment
        if self._private is None:
            code = experiment.folder if planner.code.local else None
            self._private = self.stack.enter_context(connected(self.address, code))
        from sidelong.cluster.tuning import run_trials

        resources = experiment.outline.resources
        run_trials(
            queue, planner.supplies, folder, resources, experiment.folder, self._private, early_stopping
        )

    def _search(self, planner: Planner, folder: Folder) -> tuple[list[Trial], list[dict[str, Any]]]:
        from sidelong.experiment.search import SearchQueue

        outline = planner.experiment.outline
        assert outline.search
        open_if_any(folder)
        queue = SearchQueue(outline.search, planner, folder)
        if not queue.exhausted:
            self.out.print(f"Searching {queue.remaining} candidates on validation scores.")
            with Display(self.out, queue.remaining, {}) as display:
                queue.observers = [display]
                self._execute(queue, planner, folder, outline.search.early_stopping is not None)
        winner = queue.winner()
        self.out.print(f"The winner, to be run on fresh seeds: {winner.name}")
        return planner.of(winner, outline.seeds), queue.candidates

    def run(self, planner: Planner, trials: list[Trial], folder: Folder) -> Results:
        from sidelong.results.report import build_report
        from sidelong.results.summary import print_summary
        from sidelong.results.tracking import Tracker

        experiment, candidates = planner.experiment, list[dict[str, Any]]()
        if experiment.outline.search:
            trials, candidates = self._search(planner, folder)
        run = Run.begin(folder, experiment, trials)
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
        with Tracker(run, {trial.id for trial in missing}) as tracker:
            try:
                if missing:
                    with Display.of(self.out, missing, stored) as display:
                        queue = SweepQueue(missing, stored, [_Failures(run), display, tracker])
                        self._execute(queue, planner, folder)
            finally:  # An interrupted sweep gets its tables too.
                run.save()
                results = Results.of(run)
                results.write(folder)
            files = build_report(results)
            for name, data in files.items():
                folder.write(f"report/{name}", data)
            tracker.conclude(results, files)
        print_summary(results, self.out, tracker.problem)
        return results

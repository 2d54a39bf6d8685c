"""Keeping MLflow up to date while a sweep runs.

Only the driver writes, from a thread of its own, so a slow or absent server costs no results.
"""

import threading
from typing import Self

from sidelong.errors import cause
from sidelong.results.tables import Results
from sidelong.store.records import Run
from sidelong.tracking import store
from sidelong.tracking.contents import Points
from sidelong.tracking.sync import Conclusion, SweepSync

SYNC_SECONDS, RETRY_SECONDS = 1, 5
_LONGEST_PROBLEM = 200
_ONE_SYNC_AT_A_TIME = threading.Lock()
"""A suite's trackers share one store, and MLflow's lazy imports."""


class Tracker:
    def __init__(self, run: Run, to_run: set[str]) -> None:
        """The trials whose ids are not in `to_run` have ended already, and MLflow may still lack them."""
        self.problem: str | None = None
        """Why the latest sync failed, if it did."""
        self._run, self._uri = run, store.tracking_uri()
        self._entries = {entry.id: entry for entry in run.entries}
        self._unsent_points: dict[str, Points] = {}
        self._unsent_endings = dict.fromkeys(trial for trial in self._entries if trial not in to_run)
        self._conclusion: Conclusion | None = None
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._keep_in_sync, daemon=True)
        self._sweep: SweepSync | None = None

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.join()

    def add_points(self, trial_id: str, points: Points) -> None:
        with self._lock:
            self._unsent_points.setdefault(trial_id, []).extend(points)

    def end_trial(self, trial_id: str) -> None:
        with self._lock:
            self._unsent_points.pop(trial_id, None)  # Its ending logs the whole curve.
            self._unsent_endings[trial_id] = None

    def conclude(self, results: Results, files: dict[str, bytes]) -> None:
        self._conclusion = Conclusion(results, files)

    def _keep_in_sync(self) -> None:
        while True:
            is_last = self._closing.is_set()
            try:
                with _ONE_SYNC_AT_A_TIME:
                    self._sync(is_last)
                self.problem = None
            except Exception as error:  # Whatever the store raises, the sweep must go on.
                self.problem, self._sweep = cause(error)[:_LONGEST_PROBLEM], None
            if is_last:
                return
            self._closing.wait(RETRY_SECONDS if self.problem else SYNC_SECONDS)

    def _sync(self, is_last: bool) -> None:
        if self._sweep is None:
            self._sweep = SweepSync(self._run, self._uri)
        with self._lock:
            points, self._unsent_points = self._unsent_points, {}
            endings = list(self._unsent_endings)
        for trial_id, curve in points.items():
            self._sweep.log_curve(self._entries[trial_id], curve)
        for trial_id in endings:
            self._sweep.end_trial(self._entries[trial_id])
            with self._lock:
                del self._unsent_endings[trial_id]
        if is_last:
            self._sweep.end_sweep(self._conclusion)

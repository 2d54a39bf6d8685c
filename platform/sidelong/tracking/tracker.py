"""Keeping MLflow up to date while a sweep runs.

Only the driver writes, from a thread of its own, so a slow or absent server costs no results.
"""

import threading
from typing import Self

from sidelong.errors import cause
from sidelong.results.tables import Results
from sidelong.store.records import Run
from sidelong.tracking import store
from sidelong.tracking.sync import Mirror, Points

RETRY_SECONDS = 5
_TURNS = threading.Lock()
"""A suite's trackers take turns, as they share one store and MLflow's lazy imports."""


class Tracker:
    def __init__(self, run: Run, to_run: set[str]) -> None:
        self.problem: str | None = None
        self._run, self._uri = run, store.tracking_uri()
        self._entries = {entry.id: entry for entry in run.entries}
        self._points: dict[str, Points] = {}
        self._ended = dict.fromkeys(trial for trial in self._entries if trial not in to_run)
        self._conclusion: tuple[Results, dict[str, bytes]] | None = None
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._mirror: Mirror | None = None

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.join()

    def add_points(self, trial_id: str, points: Points) -> None:
        with self._lock:
            self._points.setdefault(trial_id, []).extend(points)

    def end_trial(self, trial_id: str) -> None:
        with self._lock:
            self._points.pop(trial_id, None)
            self._ended[trial_id] = None

    def conclude(self, results: Results, files: dict[str, bytes]) -> None:
        self._conclusion = results, files

    def _work(self) -> None:
        while True:
            last = self._closing.is_set()
            try:
                with _TURNS:
                    self._sync(last)
                self.problem = None
            except Exception as error:  # Whatever the store raises, the sweep must go on.
                self.problem, self._mirror = cause(error)[:200], None
            if last:
                return
            self._closing.wait(RETRY_SECONDS if self.problem else 1)

    def _sync(self, last: bool) -> None:
        self._mirror = mirror = self._mirror or Mirror(self._run, self._uri)
        with self._lock:
            points, self._points, ended = self._points, {}, list(self._ended)
        for trial, curve in points.items():
            mirror.log_curve(self._entries[trial], curve)
        for trial in ended:
            mirror.end(self._entries[trial])
            with self._lock:
                del self._ended[trial]
        if last:
            mirror.close(self._conclusion)

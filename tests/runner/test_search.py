"""What a search learns from, and whom it stops."""

import statistics
from itertools import chain
from types import SimpleNamespace

from sidelong.runner.events import Event
from sidelong.runner.search import SearchQueue
from sidelong.runner.trainable import report_of
from sidelong.runner.tuning import asha
from sidelong.store.folder import Folder
from support import DIGITS, plan


def search_with_unlimited_cores(algorithm, trials, best):
    """The values drawn in each round."""
    search = {"space": {"train.dropout": {"uniform": [0, 0.9]}}, "trials": trials, "algorithm": algorithm}
    planner, _ = plan(DIGITS | {"method": "fine-tuning", "search": search})
    queue = SearchQueue(
        planner.experiment.run_settings.search, planner, Folder(f"{algorithm}-{trials}-{best}")
    )
    rounds = []
    while not queue.exhausted:
        running = []
        while not queue.exhausted and (trial := queue.next()):
            running.append(trial)
        rounds.append([trial.settings.train.dropout for trial in running])
        for trial, value in zip(running, rounds[-1], strict=True):
            queue.on_event(trial, Event(objective=(1, -abs(value - best)), finished=True))
            queue.on_end(trial)
    return rounds


def test_optuna_learns_from_results_however_many_cores_there_are():
    low, high = (search_with_unlimited_cores("optuna", 20, best) for best in (0.1, 0.8))
    assert list(map(len, low)) == [10, 3, 3, 3, 1]
    assert low[0] == high[0]
    assert statistics.median(chain(*low[1:])) < 0.3 < 0.6 < statistics.median(chain(*high[1:]))
    assert list(map(len, search_with_unlimited_cores("optuna", 6, 0.1))) == [3, 1, 1, 1]
    assert list(map(len, search_with_unlimited_cores("random", 20, 0.1))) == [20]


def test_asha_judges_each_score_once():
    scheduler = asha()

    def survives(name, events):
        trial = SimpleNamespace(trial_id=name)
        scheduler.on_trial_add(None, trial)
        return all(scheduler.on_trial_result(None, trial, report_of(e)) == "CONTINUE" for e in events)

    def two_stages(score):
        halfway = Event(objective=(0.5, score))  # Past the rungs at 20% and 40%.
        return [halfway, Event(), halfway, Event(objective=(0.75, score)), Event(objective=(1, score))]

    scores = [0.1, 0.9, 0.2, 0.8, 0.3, 0.6]
    # 0.6 is in the better half of all, and in the worse half of those that were kept.
    assert [score for score in scores if survives(str(score), two_stages(score))] == [0.1, 0.9, 0.8, 0.6]

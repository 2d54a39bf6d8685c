"""Sidelong on the same work, through its real stage loop."""

import contextlib
import tempfile
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from benchmarks import work
from sidelong.accelerate.process import prepare_process
from sidelong.cluster.start import connected
from sidelong.plan import spec
from sidelong.plan.planner import Planner
from sidelong.results.tables import Results
from sidelong.runner.events import Event
from sidelong.runner.journal import StageJournal
from sidelong.runner.manifest import begin_run
from sidelong.runner.stages import StageLoop
from sidelong.store.folder import Folder
from sidelong.store.records import agent_file

REFERENCE = {
    "network": "conv",
    "ppo": {
        "envs": work.ENVS,
        "horizon": work.HORIZON,
        "epochs": work.EPOCHS,
        "minibatch": work.MINIBATCH,
        "lr": work.LR,
        "gamma": work.GAMMA,
        "entropy": work.ENTROPY,
    }
    | dict.fromkeys(("anneal", "advantage_floor", "novelty", "barrier"), 0),
    "evaluation": {"episodes": 1},
}
PLAIN_BAYES = {"bayes": {"distil": 0}}
"""The same work as the peers do, with no pruned copies."""


class Learned(NamedTuple):
    results: Results
    agent: bytes
    last_stage: float
    """Seconds for all of it: learning, the identifier, scoring and storing."""


def learn(document: dict[str, Any], path: str | None = None) -> Learned:
    """One trial in this process. Trials with the same `path` share their steps."""
    prepare_process(1)
    planner, ends = Planner(spec.load(document)[1][0]), [time.time()]
    (trial,) = planner.trials()

    def note(event: Event) -> None:
        ends.extend([time.time()] if event.objective else [])

    with tempfile.TemporaryDirectory() as empty:
        run = begin_run(folder := Folder(path or empty), planner.experiment, [trial])
        StageLoop(trial, planner.worker_data, folder, note).run()
        return Learned(Results.of(run), folder.read(agent_file(trial.stages[-1].score)), ends[-1] - ends[-2])


class _Enough(BaseException):
    pass


@contextlib.contextmanager
def _watched(
    enough: Any = lambda stage, points: False,
) -> Iterator[dict[int, list[tuple[float, int, float]]]]:
    """Note the time, steps and return at each curve point, by stage, and stop once there are enough."""
    stages: dict[int, list[tuple[float, int, float]]] = {}
    record, amend = StageJournal.record, StageJournal.amend

    def watch(journal: StageJournal, steps: int, readings: dict[str, float]) -> None:
        record(journal, steps, readings)
        stage = int(str(journal.names[1]))
        stages.setdefault(stage, [(time.time() - journal.seconds, 0, 0.0)]).append((time.time(), steps, 0.0))
        if enough(stage, stages[stage]):
            raise _Enough

    def add_return(journal: StageJournal, steps: int, readings: dict[str, float]) -> None:
        amend(journal, steps, readings)
        points = stages[int(str(journal.names[1]))]
        points[:] = [
            (moment, at, readings["return"] if at == steps else value) for moment, at, value in points
        ]

    StageJournal.record, StageJournal.amend = watch, add_return
    with contextlib.suppress(_Enough):
        yield stages
    StageJournal.record, StageJournal.amend = record, amend


def _rate(points: list[tuple[float, int, float]]) -> work.Figures:
    """From the first curve point on, as the peers are timed after their first step."""
    (start, first, _), (end, last, _) = points[1], points[-1]
    return {"rate": (last - first) / (end - start), "ready": start}


def ppo(seconds: float, side_tuning: bool = False, compile: bool | None = None) -> work.Figures:
    tasks = [{"env": "MiniGrid-Empty-5x5-v0", "steps": work.ROLLOUT}] * side_tuning + [work.ENV]
    with (
        connected(cpus=1),
        _watched(
            lambda stage, points: stage == len(tasks) and points[-1][0] - points[1][0] > seconds
        ) as stages,
    ):
        learn(REFERENCE | {"tasks": tasks, "compile": compile})
    return _rate(stages[len(tasks)])


def to_threshold(seeds: int, budget: int, reference: bool) -> list[work.Figures]:
    """Timed from the stage's start, to the first curve point past the threshold, on a warm worker."""
    found = []
    with connected(cpus=1):
        for seed in [seeds, *range(seeds)]:
            with _watched(lambda _, points: any(point[2] > work.LEVELS[-1] for point in points)) as stages:
                learn(
                    (REFERENCE if reference else {"evaluation": {"episodes": 1}})
                    | {"tasks": [work.ENV], "seeds": [seed], "steps": budget}
                )
            start = stages[1][0][0]
            found.append(work.milestones([(moment - start, *rest) for moment, *rest in stages[1]]))
    return found[1:]


def classifier(epochs: int) -> work.Figures:
    with _watched() as stages:
        results, *_ = learn(
            {"tasks": "mnist", "train": {"epochs": epochs, "dropout": 0}, "prune": 0, "compile": True}
            | PLAIN_BAYES
        )
    return _rate(stages[1]) | {"accuracy": float(results.scores.score.iloc[0])}

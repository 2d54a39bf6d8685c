"""Running trials with Ray Tune."""

import contextlib
import logging
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from sidelong.cluster.checks import check_nodes, check_resources, is_one_machine, marked
from sidelong.cluster.start import environment
from sidelong.config.plan import Resources
from sidelong.errors import SidelongError, cause
from sidelong.plan.planner import Planner
from sidelong.plan.trials import Trial
from sidelong.privacy import redacted_text
from sidelong.runner.events import Event
from sidelong.runner.queue import Queue
from sidelong.runner.trainable import Assignment, train
from sidelong.runner.workspace import Workspace
from sidelong.store.folder import Folder

_TUNE = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # Most reports hold no score.
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # The run folder is what resumes a sweep, not Tune's state.
    "RAY_AIR_NEW_OUTPUT": "0",
}
_WAITING_ON_ONE_MACHINE = 2
"""One waiting trial keeps a worker in use."""
_WAITING_ON_A_CLUSTER = 64
"""An autoscaler needs to see many before it adds nodes."""


class Work(NamedTuple):
    """One experiment's trials, what planned them, and where their steps are kept."""

    queue: Queue
    planner: Planner
    store: Folder


class _Dispatcher:
    """Between the queues and Tune, which knows each trial by an id of its own."""

    def __init__(self, queues: list[Queue]) -> None:
        self._queues = queues
        self.started: dict[str, tuple[Queue, Trial]] = {}
        self.problem = ""
        """Why no trial may go on."""

    @property
    def exhausted(self) -> bool:
        return all(queue.exhausted for queue in self._queues)

    def next_config(self, tune_id: str) -> dict[str, Any] | None:
        for index, queue in enumerate(self._queues):
            if not queue.exhausted and (trial := queue.next()):
                self.started[tune_id] = queue, trial
                return {"trial": ray.cloudpickle.dumps(trial), "experiment": index}
        return None

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher and callbacks, though the run folder holds all there is to save."""
        return {}


class _Searcher(tune.search.Searcher):
    def __init__(self, dispatcher: _Dispatcher) -> None:
        super().__init__(metric="objective", mode="max")
        self._dispatcher = dispatcher

    def suggest(self, trial_id: str) -> Any:
        return self.FINISHED if self._dispatcher.exhausted else self._dispatcher.next_config(trial_id)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The listener tells the queue."""

    def save(self, checkpoint_path: str) -> None:
        """The run folder holds all there is to save."""


class _Listener(tune.Callback):
    def __init__(self, dispatcher: _Dispatcher) -> None:
        self._dispatcher = dispatcher

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: Any, **_: Any) -> None:
        queue, ours = self._dispatcher.started[trial.trial_id]
        if "unfit" in result:
            node = "" if is_one_machine() else f"node {result['node']}: "
            self._dispatcher.problem = node + result["unfit"]
        else:
            queue.on_event(ours, result["event"])

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        queue, ours = self._dispatcher.started[trial.trial_id]
        if not self._dispatcher.problem:
            queue.on_end(ours)

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        queue, ours = self._dispatcher.started[trial.trial_id]
        reason = redacted_text(cause(trial.get_pickled_error()))[:400]
        queue.on_event(ours, Event(failure=f"its worker was lost {trial.num_failures} times: {reason}"))
        queue.on_end(ours)


class _StopOnProblem(tune.Stopper):
    def __init__(self, dispatcher: _Dispatcher) -> None:
        self._dispatcher = dispatcher

    def __call__(self, trial_id: str, result: Any) -> bool:
        return False

    def stop_all(self) -> bool:
        return bool(self._dispatcher.problem)


def asha() -> ASHAScheduler:
    """Stops the worse half of the candidates at 20%, 40% and 80% of their stages.

    A score that passes two rungs at once counts at the higher. With `stop_last_trials`, Ray would
    then go back to the lower rung, and stop half of the survivors too.
    """
    return ASHAScheduler(
        "percent", "objective", "max", max_t=100, grace_period=20, reduction_factor=2, stop_last_trials=False
    )


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("ray", "ray.tune", "ray.air", "ray.train")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


@contextlib.contextmanager
def _assigned(work: Work, private: bool) -> Iterator[Assignment]:
    planner = work.planner
    domains = {str(variant.settings.domain) for variant in planner.experiment.variants}
    with planner.code.in_use():
        workspace = ray.put(Workspace.of(planner.code, domains, private))
        worker_data = ray.put(planner.worker_data)
    with marked(work.store) as store:
        assignment = Assignment(workspace, worker_data, store)
        if not is_one_machine():
            check_nodes(assignment.check_node)
        yield assignment


def run_trials(
    work: Sequence[Work], resources: Resources, private: bool, early_stopping: bool = False
) -> None:
    """Run the trials to their end. Later experiments take the workers that earlier ones leave idle.

    Args:
        private: Whether Ray is this process's own, so that no other node can ever join it.
    """
    check_resources(resources)
    dispatcher = _Dispatcher([each.queue for each in work])
    bundles = [{"CPU": resources.cpus, "GPU": resources.gpus}, *[{"CPU": 1.0}] * resources.env_runners]
    waiting = _WAITING_ON_ONE_MACHINE if private else _WAITING_ON_A_CLUSTER
    pending = {"TUNE_MAX_PENDING_TRIALS_PG": str(min(resources.concurrency or waiting, waiting))}
    with contextlib.ExitStack() as stack, environment(_TUNE | pending), _silenced():
        assignments = [stack.enter_context(_assigned(each, private)) for each in work]
        # Tune's own files hold pickles of the settings, secrets included, so they stay off the run folder.
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        tune.run(
            tune.with_parameters(train, assignments=assignments, resources=resources),
            name="tune",
            num_samples=-1,
            search_alg=_Searcher(dispatcher),
            scheduler=asha() if early_stopping else None,
            callbacks=[_Listener(dispatcher)],
            stop=_StopOnProblem(dispatcher),
            resources_per_trial=tune.PlacementGroupFactory(bundles),
            max_concurrent_trials=resources.concurrency,
            max_failures=resources.retries,
            reuse_actors=True,
            storage_path=scratch,
            trial_dirname_creator=lambda trial: trial.trial_id,
            raise_on_failed_trial=False,
            verbose=0,
        )
    if dispatcher.problem:
        raise SidelongError(f"{dispatcher.problem} Finished stages are kept.")

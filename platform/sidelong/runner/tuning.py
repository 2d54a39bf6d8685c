"""Running trials with Ray Tune."""

import contextlib
import logging
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from ray import tune
from ray.tune.schedulers import ASHAScheduler

from sidelong.cluster.checks import check_nodes, check_resources
from sidelong.cluster.start import environment
from sidelong.config.plan import Resources
from sidelong.errors import cause
from sidelong.plan.trials import Supplies, Trial
from sidelong.runner.events import Event
from sidelong.runner.trainable import train
from sidelong.store.folder import Folder

_TUNE = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # The run folder is what resumes a sweep, not Tune's state.
    "RAY_AIR_NEW_OUTPUT": "0",
}


class Queue(Protocol):
    """Hands out trials, and hears what becomes of them."""

    @property
    def exhausted(self) -> bool: ...

    def next(self) -> Trial | None:
        """A trial that can start now, if there is one."""

    def heard(self, trial: Trial, event: Event) -> None: ...

    def ended(self, trial: Trial) -> None: ...


class Work(NamedTuple):
    """One experiment's trials, what they need, and where their steps are kept."""

    queue: Queue
    supplies: Supplies
    folder: Folder


class _Searcher(tune.search.Searcher):
    def __init__(self, queues: list[Queue]) -> None:
        super().__init__(metric="objective", mode="max")
        self.queues = queues

    def suggest(self, trial_id: str) -> Any:
        for index, queue in enumerate(self.queues):
            if not queue.exhausted and (trial := queue.next()):
                return {"trial": trial, "experiment": index}
        return self.FINISHED if all(queue.exhausted for queue in self.queues) else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The listener hears of it."""

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        """The run folder holds all there is to save."""


class _Listener(tune.Callback):
    def __init__(self, queues: list[Queue]) -> None:
        self.queues = queues

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: Any, **_: Any) -> None:
        self.queues[trial.config["experiment"]].heard(trial.config["trial"], result["event"])

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self.queues[trial.config["experiment"]].ended(trial.config["trial"])

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        reason = f"its worker was lost {trial.num_failures} times: {cause(trial.get_pickled_error())[:400]}"
        self.queues[trial.config["experiment"]].heard(trial.config["trial"], Event(failure=reason))
        self.queues[trial.config["experiment"]].ended(trial.config["trial"])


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


def run_trials(
    work: Sequence[Work],
    resources: Resources,
    code: Path,
    private: bool,
    early_stopping: bool = False,
) -> None:
    """Run the trials to their end. Later experiments take the workers that earlier ones leave idle.

    Args:
        private: Whether Ray is this process's own, on this machine alone.
    """
    check_resources(resources)
    bundles = [{"CPU": resources.cpus, "GPU": resources.gpus}, *[{"CPU": 1.0}] * resources.env_runners]
    queues, supplies, folders = map(list, zip(*work, strict=True))
    trainable = tune.with_parameters(
        train, supplies=supplies, folders=folders, resources=resources, code=code
    )
    asha = ASHAScheduler("percent", "objective", "max", max_t=101, grace_period=20, reduction_factor=2)
    # One waiting trial keeps a worker in use. An autoscaler needs to see more before it adds nodes.
    waiting = {"TUNE_MAX_PENDING_TRIALS_PG": str(min(resources.concurrency or 64, 2 if private else 64))}
    with tempfile.TemporaryDirectory() as local, environment(_TUNE | waiting), _silenced():
        scratch = Folder(local) if private else folders[0]
        try:
            if not private:
                check_nodes(scratch)
            tune.run(
                trainable,
                name="tune",
                num_samples=-1,
                search_alg=_Searcher(queues),
                scheduler=asha if early_stopping else None,
                callbacks=[_Listener(queues)],
                resources_per_trial=tune.PlacementGroupFactory(bundles),
                max_concurrent_trials=resources.concurrency,
                max_failures=resources.retries,
                reuse_actors=True,
                storage_path=f"{scratch.root}/.scratch",
                storage_filesystem=scratch.system,
                trial_dirname_creator=lambda trial: trial.trial_id,
                raise_on_failed_trial=False,
                verbose=0,
            )
        finally:
            scratch.remove(".scratch")

"""The MLflow store that runs are tracked in, and how our runs are found in it."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from sidelong.errors import SidelongError, cause
from sidelong.locations import cache_folder
from sidelong.results.choice import Choice
from sidelong.tracking import database

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

DEFAULT_STORE = Path("mlflow.db")
AGENT = "agent.safetensors"
RUN_TAG, TRIAL_TAG, PARENT_TAG = "sidelong.run", "sidelong.trial", "mlflow.parentRunId"
BEST_TAG, DEFAULT_TAG, REASON_TAG = "best_variant", "default_variant", "default_variant_reason"
SORT_TAG = "sidelong.sort_by"
"""The metric that a sweep's trials have in common."""
_QUIET_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # By default an unreachable server blocks each call for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or database.sqlite_uri(DEFAULT_STORE)


def quiet_mlflow() -> None:
    """Call before MLflow is imported."""
    for name, value in _QUIET_DEFAULTS.items():
        os.environ.setdefault(name, value)
    import mlflow  # noqa: F401  (it sets its own log level on import)

    for name in ("mlflow", "alembic", "urllib3"):
        logging.getLogger(name).setLevel(logging.ERROR)


def client(uri: str | None = None) -> "MlflowClient":
    quiet_mlflow()
    from mlflow import MlflowClient

    uri = uri or tracking_uri()
    try:
        if not uri.startswith("sqlite:"):
            return MlflowClient(uri, uri)
        cache_folder().mkdir(parents=True, exist_ok=True)
        with FileLock(cache_folder() / "mlflow.lock"):  # Two processes creating one store would crash.
            return _sqlite_client(uri)
    except Exception as error:  # Stores raise errors of many kinds, whose tracebacks can show a password.
        raise SidelongError(f"cannot open the MLflow store: {cause(error)}") from None


def _sqlite_client(uri: str) -> "MlflowClient":
    from mlflow import MlflowClient
    from sqlalchemy import make_url

    url = make_url(uri)
    if not url.database or url.database == ":memory:" or url.query:  # It is not plainly a file.
        return MlflowClient(uri, uri)
    file = Path(url.database).resolve()
    if database.is_unfinished(file):
        database.create(file)
    mlflow = MlflowClient(uri, uri)
    if file.parent == Path.cwd():  # Only then are the artifacts beside it.
        database.follow_move(file)
    return mlflow


def children_filter(parent_id: str) -> str:
    return f"tags.`{PARENT_TAG}` = '{parent_id}'"


def children(mlflow: "MlflowClient", parent: "Run") -> "list[Run]":
    query = children_filter(parent.info.run_id)
    found, token = [], None
    while True:
        page = mlflow.search_runs([parent.info.experiment_id], query, page_token=token)
        found += page
        if not (token := page.token):
            return found


def default_variant(run: "Run") -> Choice:
    """`Results.default_variant`, as a sweep's parent run records it. The name is empty if it does not."""
    tags = run.data.tags
    if DEFAULT_TAG in tags:
        return Choice(tags[DEFAULT_TAG], tags[REASON_TAG], is_best=BEST_TAG in tags)
    if tags.get(BEST_TAG):
        return Choice(tags[BEST_TAG], "as an earlier release chose it, by its final scores")
    return Choice("", "the sweep has not ended with a finished trial")


def download(run_id: str, target: Path) -> None:
    """Copy a run's tables, figures and report."""
    mlflow = client()
    target.mkdir(parents=True, exist_ok=True)
    try:
        mlflow.download_artifacts(run_id, "", str(target))
    except Exception as error:  # As in `client`.
        raise SidelongError(f"cannot fetch MLflow run {run_id}: {cause(error)}") from None

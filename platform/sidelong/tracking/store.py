"""The MLflow store that runs are tracked in."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from filelock import FileLock

from sidelong.errors import SidelongError, cause
from sidelong.locations import cache_folder

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

AGENT = "agent.safetensors"
RUN_TAG, TRIAL_TAG, PARENT_TAG = "sidelong.run", "sidelong.trial", "mlflow.parentRunId"
_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # By default an unreachable server blocks each call for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}


def tracking_uri() -> str:
    return (
        os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{quote(Path('mlflow.db').resolve().as_posix())}"
    )


def quiet_mlflow() -> None:
    """Call before MLflow is imported."""
    os.environ.update(_DEFAULTS | dict(os.environ))
    import mlflow  # noqa: F401  (it sets its own log level on import)

    for name in ("mlflow", "alembic", "urllib3"):
        logging.getLogger(name).setLevel(logging.ERROR)


def client(uri: str | None = None) -> "MlflowClient":
    quiet_mlflow()
    from mlflow import MlflowClient

    uri = uri or tracking_uri()
    if not uri.startswith("sqlite:"):
        return MlflowClient(uri, uri)
    cache_folder().mkdir(parents=True, exist_ok=True)
    with FileLock(cache_folder() / "mlflow.lock"):  # Two processes creating one store would crash.
        return MlflowClient(uri, uri)


def children(mlflow: "MlflowClient", parent: "Run") -> "list[Run]":
    found, token = [], None
    while True:
        query = f"tags.`{PARENT_TAG}` = '{parent.info.run_id}'"
        page = mlflow.search_runs([parent.info.experiment_id], query, page_token=token)
        found += page
        if not (token := page.token):
            return found


def download(run_id: str, target: Path) -> None:
    """Copy a run's tables, figures and report."""
    target.mkdir(parents=True, exist_ok=True)
    mlflow = client()
    try:
        mlflow.download_artifacts(run_id, "", str(target))
    except Exception as error:  # MLflow's stores raise errors of many kinds.
        raise SidelongError(f"cannot fetch MLflow run {run_id}: {cause(error)}") from error

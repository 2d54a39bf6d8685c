"""`sidelong ui`: the MLflow UI, on loopback only."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import TYPE_CHECKING
from urllib.parse import urlencode

from sidelong.errors import SidelongError, cause, without_secrets
from sidelong.tracking import store

if TYPE_CHECKING:
    from mlflow import MlflowClient

_TRAINING_MODE = {"workflowType": "machine_learning"}
"""The default mode's menu has no training runs."""


def _pages(mlflow: "MlflowClient") -> dict[str, str]:
    """The UI's pages for the newest sweep, by what they show."""
    experiments = [experiment.experiment_id for experiment in mlflow.search_experiments()]
    sweeps = mlflow.search_runs(experiments, f"tags.`{store.RUN_TAG}` != ''", max_results=1)
    if not sweeps:
        return {"MLflow": ""}
    (sweep,) = sweeps
    runs, sweep_id = f"#/experiments/{sweep.info.experiment_id}/runs", sweep.info.run_id

    def page(path: str, **query: str) -> str:
        return f"{runs}{path}?{urlencode(_TRAINING_MODE | query)}"

    has_figures = bool(store.default_variant(sweep).variant)
    if has_figures:
        pages = {"The newest sweep's heatmap": page(f"/{sweep_id}/artifacts/heatmap.png")}
    else:
        pages = {"The newest sweep": page(f"/{sweep_id}")}
    if average := sweep.data.tags.get(store.SORT_TAG):
        return pages | {f"Its trials, sorted by {average}": page("", viewStateShareKey=sweep_id)}
    return pages | {"Its trials": page("", searchFilter=store.children_filter(sweep_id))}


def serve(port: int, announce: Callable[[str], None]) -> None:
    """Serve the UI on loopback until interrupted, and announce its addresses once it answers."""
    if not os.environ.get("MLFLOW_TRACKING_URI") and not store.DEFAULT_STORE.exists():
        raise SidelongError(
            "there is no mlflow.db here. Run `sidelong ui` in the folder where you ran `sidelong run`."
        )
    uri = store.tracking_uri()
    mlflow = store.client(uri)
    try:
        pages = _pages(mlflow)
    except Exception as error:  # Stores raise errors of many kinds, whose tracebacks can show a password.
        raise SidelongError(f"cannot read the MLflow store: {cause(error)}") from None

    def announce_pages(root: str) -> None:
        announce("\n".join(f"{title}:\n  {root}/{page}" for title, page in pages.items()))

    if uri.startswith("http"):
        scheme, _, address = uri.partition("://")
        without_login = address.rpartition("@")[2]
        announce_pages(f"{scheme}://{without_login.rstrip('/')}")
    else:
        _run_server(uri, port, lambda: announce_pages(f"http://127.0.0.1:{port}"))


def _run_server(uri: str, port: int, on_ready: Callable[[], None]) -> None:
    if _is_listening(port):
        raise SidelongError(f"port {port} is in use. Choose another with --port.")
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    # Other users of the machine can read a command line, and the URI can hold a password.
    environment = os.environ | {"MLFLOW_BACKEND_STORE_URI": uri}
    with tempfile.TemporaryFile() as log:
        command = [sys.executable, "-m", "mlflow", "server", *options]
        server = subprocess.Popen(command, stdout=log, stderr=log, env=environment, start_new_session=True)
        try:
            while server.poll() is None and not _is_listening(port):
                time.sleep(0.2)
            if server.poll() is None:
                on_ready()
            server.wait()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)
            server.wait()
        log.seek(0)
        # Secrets go before the cut, which could leave a password with nothing to show that it is one.
        last_words = without_secrets(log.read().decode(errors="replace"))[-1000:]
    raise SidelongError(f"the MLflow server stopped: {last_words}")


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0

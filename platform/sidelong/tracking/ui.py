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
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlencode

from sidelong.errors import SidelongError, cause
from sidelong.tracking.store import PARENT_TAG, RUN_TAG, client, tracking_uri

if TYPE_CHECKING:
    from mlflow import MlflowClient


def _pages(mlflow: "MlflowClient") -> dict[str, str]:
    """The UI's pages for the newest sweep, by what they show."""
    experiments = [experiment.experiment_id for experiment in mlflow.search_experiments()]
    latest = mlflow.search_runs(experiments, f"tags.`{RUN_TAG}` != ''", max_results=1)
    if not latest:
        return {"MLflow": ""}
    runs, parent = f"#/experiments/{latest[0].info.experiment_id}/runs", latest[0].info.run_id
    mode = {"workflowType": "machine_learning"}  # The default mode's menu has no training runs.
    ranking = {
        "searchFilter": f"tags.`{PARENT_TAG}` = '{parent}'",
        "orderByKey": "metrics.`average/label-free`",
        "orderByAsc": "false",
    }
    return {
        "The newest sweep's heatmap": f"{runs}/{parent}/artifacts/heatmap.png?{urlencode(mode)}",
        "Its trials, best first": f"{runs}?{urlencode(mode | ranking)}",
    }


def serve(port: int, announce: Callable[[str], None]) -> None:
    """Serve the UI on loopback until interrupted, and announce its addresses once it answers."""
    uri = tracking_uri()
    if "MLFLOW_TRACKING_URI" not in os.environ and not Path("mlflow.db").exists():
        raise SidelongError(
            "there is no mlflow.db here. Run `sidelong ui` in the folder where you ran `sidelong run`."
        )
    try:
        pages = _pages(client(uri))
    except Exception as error:
        raise SidelongError(f"cannot read the MLflow store: {cause(error)}") from error

    def show(root: str) -> None:
        announce("\n".join(f"{title}:\n  {root}/{page}" for title, page in pages.items()))

    if uri.startswith("http"):
        show(uri.rstrip("/"))
        return
    if _listening(port):
        raise SidelongError(f"port {port} is in use. Choose another with --port.")
    options = ["--backend-store-uri", uri, "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    with tempfile.TemporaryFile() as log:
        command = [sys.executable, "-m", "mlflow", "server", *options]
        server = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        try:
            while server.poll() is None and not _listening(port):
                time.sleep(0.2)
            if server.poll() is None:
                show(f"http://127.0.0.1:{port}")
            server.wait()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)
            server.wait()
        log.seek(0)
        raise SidelongError(f"the MLflow server stopped: {log.read().decode(errors='replace')[-1000:]}")


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0

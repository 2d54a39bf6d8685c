"""Starting Ray quietly on this machine, or joining a cluster."""

import contextlib
import logging
import os
import secrets
import signal
import site
import tempfile
import threading
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from sidelong.errors import SidelongError, cause
from sidelong.locations import cache_folder

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
}
NOT_SENT = ["/runs", "/mlruns", "/mlflow.db*", ".venv", "venv", ".git", "__pycache__"]
"""What stays behind when an experiment's folder is sent to a cluster."""
_CLUSTER_MODE = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"


@contextlib.contextmanager
def environment(values: dict[str, str]) -> Iterator[None]:
    """Set environment variables for a while."""
    earlier = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in earlier.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})


def restore_home() -> None:
    """In a local worker: give users' code the real home folder back."""
    if home := os.environ.get("SIDELONG_HOME"):
        os.environ["HOME"] = home


@contextlib.contextmanager
def connected(
    address: str | None = None, code: Path | None = None, cpus: int | None = None
) -> Iterator[bool]:
    """Ray for the length of the block. Yields whether it is a private instance on this machine.

    Args:
        address: The cluster to join; by default RAY_ADDRESS, or none.
        code: A folder that the cluster's workers need.
    """
    with environment(QUIET):
        import ray

        address = address or os.environ.get("RAY_ADDRESS")
        if ray.is_initialized():
            yield False
        elif address and address != "local":
            try:
                _join(address, code)
                yield False
            finally:
                ray.shutdown()
        else:
            with _private_instance(cpus):
                yield True


def _init(address: str, **options: Any) -> None:
    import ray

    ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
    if threading.current_thread() is threading.main_thread():
        # Ray's native code puts a handler in front of Python's, which prints a stack on SIGTERM.
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))


def _join(address: str, code: Path | None) -> None:
    import ray

    if address.startswith(("http", "ray://")):
        raise SidelongError(
            f"{address} is not a Ray head's host:port. From outside a cluster, use `sidelong submit`."
        )
    in_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
    sent = {"working_dir": str(code), "excludes": NOT_SENT} if code and not in_job else {}
    try:
        _init(address, runtime_env=sent or None)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise SidelongError(f"cannot join the Ray cluster at {address}: {cause(error)}") from error


@contextlib.contextmanager
def _private_instance(cpus: int | None) -> Iterator[None]:
    """Ray listens on every interface unless cluster mode is off, and asks cloud metadata addresses
    about the machine unless the home folder holds a bootstrap file. So it gets a home of its own."""
    import ray
    from ray._private import ray_constants

    cluster_mode, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    token = Path.home() / ".ray" / "auth_token"
    with tempfile.TemporaryDirectory(prefix="sidelong-") as home, environment({_CLUSTER_MODE: "0"}):
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        private = {"HOME": home, "SIDELONG_HOME": str(Path.home()), "SIDELONG_CACHE": str(cache_folder())}
        private |= {"PYTHONUSERBASE": site.getuserbase()}
        try:
            with environment({"RAY_AUTH_TOKEN": _token(token)}):
                with environment(private):
                    _init("local", num_cpus=cpus or _cpus(), include_dashboard=False)
                yield
        finally:
            ray.shutdown()
            ray_constants.ENABLE_RAY_CLUSTER = cluster_mode


@cache
def _token(path: Path) -> str:
    """One token for this process, because Ray keeps the first that it reads."""
    return os.environ.get("RAY_AUTH_TOKEN") or (
        path.read_text().strip() if path.exists() else secrets.token_hex(32)
    )


def _cpus() -> int | None:
    """Ray counts a container's quota but not the cores that this process is pinned to."""
    pinned = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    return pinned if pinned != os.cpu_count() else None

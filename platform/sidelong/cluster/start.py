"""Starting Ray quietly on this machine, or joining a cluster."""

import contextlib
import logging
import os
import secrets
import shutil
import signal
import site
import tempfile
import threading
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from sidelong.errors import SidelongError, cause
from sidelong.locations import cache_folder, data_folder

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
}
_CLUSTER_MODE = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
_PREFIX = "sidelong-"
_LONGEST_TEMPORARY_PATH = 24
"""Ray's sockets lie up to 83 characters below it, and a socket's path may have 107."""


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
def connected(address: str | None = None, cpus: int | None = None) -> Iterator[bool]:
    """Ray for the length of the block. Yields whether it is a private instance on this machine.

    Args:
        address: The cluster to join; by default RAY_ADDRESS, or none.
        cpus: The CPUs of a private instance; by default all that this process may use.
    """
    with environment(QUIET):
        import ray

        address = address or os.environ.get("RAY_ADDRESS")
        if ray.is_initialized():
            yield False
        elif address and address != "local":
            try:
                _join(address)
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


def _join(address: str) -> None:
    import ray

    if address.startswith(("http", "ray://")):
        raise SidelongError(
            f"{address} is not a Ray head's host:port. From outside a cluster, use `sidelong submit`."
        )
    try:
        _init(address)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise SidelongError(f"cannot join the Ray cluster at {address}: {cause(error)}") from None


def _remove_abandoned(parent: Path) -> None:
    """A driver that was killed has left its folder, and no longer holds the lock in it."""
    for lock in parent.glob(f"{_PREFIX}*/in-use"):
        with contextlib.suppress(OSError):  # Another driver holds the lock, or has removed the folder.
            if lock.parent.lstat().st_uid == os.getuid():
                with FileLock(lock.with_name("lock"), timeout=0):
                    shutil.rmtree(lock.parent)


@contextlib.contextmanager
def _private_folder() -> Iterator[Path]:
    """For Ray's logs, sockets and spilled objects, which Ray itself never removes."""
    parent = Path(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir())
    if len(str(parent)) > _LONGEST_TEMPORARY_PATH:
        parent = Path("/tmp")
    parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(parent)
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent, ignore_cleanup_errors=True) as folder,
        FileLock(Path(folder, "lock")),
    ):
        Path(folder, "in-use").touch()
        yield Path(folder)


@contextlib.contextmanager
def _private_instance(cpus: int | None) -> Iterator[None]:
    """Ray listens on every interface unless cluster mode is off, and asks cloud metadata addresses
    about the machine unless the home folder holds a bootstrap file. So it gets a home of its own."""
    import ray
    from ray._private import ray_constants

    cluster_mode, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    token = Path.home() / ".ray" / "auth_token"
    with _private_folder() as home, environment({_CLUSTER_MODE: "0"}):
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        private = {
            "HOME": str(home),
            "SIDELONG_HOME": str(Path.home()),
            "SIDELONG_CACHE": str(cache_folder()),
            "SIDELONG_DATA": str(data_folder()),
            "PYTHONUSERBASE": site.getuserbase(),
        }
        try:
            with environment({"RAY_AUTH_TOKEN": _token(token)}):
                with environment(private):
                    _init("local", num_cpus=cpus or _cpus(), include_dashboard=False, _temp_dir=str(home))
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

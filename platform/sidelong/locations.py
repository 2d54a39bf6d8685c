"""Where Sidelong keeps things on a machine."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from platformdirs import user_cache_path

PACKAGE = Path(__file__).parent
_left_behind: list[Path] = []
"""The working folders that `work_in` has left, the user's own first."""


def working_folder() -> Path:
    """Where the user started, even while an experiment's code is working in its own folder."""
    return _left_behind[0] if _left_behind else Path.cwd()


def work_in(folder: Path) -> None:
    """Make relative paths, such as those in an environment's `kwargs`, start from the folder."""
    _left_behind.append(Path.cwd())
    os.chdir(folder)


@contextlib.contextmanager
def working_in(folder: Path) -> Iterator[None]:
    """`work_in` for a while. An empty entry of `sys.path` goes on meaning the folder that was left."""
    here, pinned = os.getcwd(), sys.path.index("") if "" in sys.path else None
    if pinned is not None:
        sys.path[pinned] = here
    work_in(folder)
    try:
        yield
    finally:
        os.chdir(_left_behind.pop())
        if pinned is not None:
            sys.path[sys.path.index(here)] = ""


def cache_folder() -> Path:
    """Compiled code, downloads, and notes on this machine's runs. Everything in it can be made again."""
    chosen = os.environ.get("SIDELONG_CACHE")
    return working_folder() / Path(chosen).expanduser() if chosen else user_cache_path("sidelong")


def data_folder() -> Path:
    """The root that torchvision's data sets are read from and downloaded to."""
    chosen = os.environ.get("SIDELONG_DATA")
    return working_folder() / Path(chosen).expanduser() if chosen else cache_folder() / "data"


def built_in_experiments() -> dict[str, Path]:
    """The experiment files that ship with Sidelong: inside a wheel, or beside a checkout's source."""
    packaged = PACKAGE / "experiments"
    folder = packaged if packaged.is_dir() else PACKAGE.parents[1] / "experiments"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}

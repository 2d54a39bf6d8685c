"""Where Sidelong keeps things on a machine."""

import os
from pathlib import Path

from platformdirs import user_cache_path

PACKAGE = Path(__file__).parent


def cache_folder() -> Path:
    """Compiled code and downloads. Everything in it can be made again."""
    return Path(os.environ.get("SIDELONG_CACHE") or user_cache_path("sidelong"))


def data_folder() -> Path:
    """The root that torchvision's data sets are read from and downloaded to."""
    return Path(os.environ.get("SIDELONG_DATA") or cache_folder() / "data").expanduser()


def built_in_experiments() -> dict[str, Path]:
    """The experiment files that ship with Sidelong: inside a wheel, or beside a checkout's source."""
    packaged = PACKAGE / "experiments"
    folder = packaged if packaged.is_dir() else PACKAGE.parents[1] / "experiments"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}

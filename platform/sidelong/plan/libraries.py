"""What identifies the installed code that a result depends on: Sidelong's own, and libraries."""

import hashlib
import importlib.metadata
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from sidelong.locations import PACKAGE

_CANNOT_CHANGE_RESULTS = (
    *("__init__.py", "__main__.py", "cli.py", "errors.py", "locations.py", "search_path.py"),
    *("cluster/", "export/", "report/", "results/", "store/", "tracking/"),
    *("plan/preview.py", "runner/driver.py", "runner/execution.py", "runner/manifest.py"),
    *("runner/progress.py", "runner/queue.py", "runner/tuning.py"),
)
"""The rest of Sidelong's source is in every key, so a new file is covered until it is listed here."""
_OTHER_DOMAIN = {"rl": "streams/images/", "images": "streams/environments/"}
_LIBRARIES = {
    "rl": ("torch", "numpy", "scikit-learn", "ray", "gymnasium", "minigrid", "envpool"),
    "images": ("torch", "numpy", "scikit-learn", "torchvision", "pillow"),
}


def files_digest(files: Iterable[Path], root: Path) -> str:
    """Of names and contents, so it is the same wherever the root lies."""
    digest = hashlib.sha256()
    for path in sorted(files):
        digest.update(path.relative_to(root).as_posix().encode() + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:16]


def version(distribution: str) -> str:
    """Without a build's label, such as torch's +cpu, so that a head without a GPU agrees with its workers."""
    try:
        return importlib.metadata.version(distribution).partition("+")[0]
    except importlib.metadata.PackageNotFoundError:
        return "none"


@cache
def platform_digest(domain: str) -> str:
    """Of the parts of Sidelong that can change a result in "rl" or "images", and the libraries under them."""
    left_out = (*_CANNOT_CHANGE_RESULTS, _OTHER_DOMAIN[domain])
    files = [p for p in PACKAGE.rglob("*.py") if not p.relative_to(PACKAGE).as_posix().startswith(left_out)]
    parts = [files_digest(files, PACKAGE), *map(version, _LIBRARIES[domain])]
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:16]

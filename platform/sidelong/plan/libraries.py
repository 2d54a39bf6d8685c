"""What identifies the installed code that a result depends on: Sidelong's own, and libraries."""

import hashlib
import re
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from sidelong.locations import PACKAGE
from sidelong.search_path import in_site_packages, location

_CANNOT_CHANGE_RESULTS = (
    *("__main__.py", "cli.py", "errors.py", "locations.py", "search_path.py"),
    *("cluster/", "export/", "report/", "results/", "store/", "tracking/"),
    *("plan/preview.py", "runner/driver.py", "runner/execution.py", "runner/manifest.py"),
    *(
        "runner/changes.py",
        "runner/progress.py",
        "runner/queue.py",
        "runner/tuning.py",
        "runner/workspace.py",
    ),
)
"""The rest of Sidelong's source is in every key, so a new file is covered until it is listed here."""
_OTHER_DOMAIN = {"rl": "streams/images/", "images": "streams/environments/"}
_COMMON = {"torch": "torch", "numpy": "numpy", "sklearn": "scikit-learn"}
_LIBRARIES = {
    "rl": _COMMON | {name: name for name in ("ray", "gymnasium", "minigrid", "envpool")},
    "images": _COMMON | {"torchvision": "torchvision", "PIL": "pillow"},
}
"""The distribution of each module that Sidelong computes with."""
OURS = _LIBRARIES["rl"] | _LIBRARIES["images"]
SIDELONG = "Sidelong"


def _source_digest(place: Path, left_out: tuple[str, ...] = ()) -> str:
    """Of a module's or a package's Python files. It is the same wherever they lie."""
    digest = hashlib.sha256()
    for path in sorted(place.rglob("*.py")) if place.is_dir() else [place]:
        name = path.relative_to(place).as_posix()
        if not name.startswith(left_out) and path.is_file():
            digest.update(name.encode() + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:16]


def version(distribution: str) -> str:
    """Without a build's label, such as torch's +cpu, so that a head without a GPU agrees with its workers."""
    try:
        return metadata.version(distribution).partition("+")[0]
    except metadata.PackageNotFoundError:
        return "none"


def _our_library(module: str) -> str:
    spec, installed = find_spec(module), version(OURS[module])
    editable = spec is not None and not in_site_packages(location(spec))
    return f"{installed}+{_source_digest(location(spec))}" if spec and editable else installed


@cache
def platform(domain: str) -> dict[str, str]:
    """The parts of Sidelong that can change a result in "rl" or "images", and the libraries under them."""
    source = _source_digest(PACKAGE, (*_CANNOT_CHANGE_RESULTS, _OTHER_DOMAIN[domain]))
    return {SIDELONG: source} | {OURS[module]: _our_library(module) for module in _LIBRARIES[domain]}


def platform_digest(domain: str) -> str:
    return hashlib.sha256(repr(platform(domain)).encode()).hexdigest()[:16]


@cache
def _distributions_by_module() -> Mapping[str, list[str]]:
    return metadata.packages_distributions()


def look_again() -> None:
    """A program that starts a second run may have installed or edited something since its first."""
    platform.cache_clear()
    _distributions_by_module.cache_clear()


def distributions_of(module: str) -> list[str]:
    if module in OURS:
        return [OURS[module]]
    # Most are named after their module, and finding the others means reading every one's list of files.
    return [module] if version(module) != "none" else sorted(set(_distributions_by_module().get(module, [])))


def _requirements(distribution: str) -> list[str]:
    lines = [line for line in metadata.requires(distribution) or [] if "extra" not in line.partition(";")[2]]
    return [re.split(r"[^\w.-]", line)[0] for line in lines]


def versions(module: str, place: Path) -> dict[str, str]:
    """Of an installed module's library and of all that it requires, by their names.

    The library's source is hashed too, since an install from a checkout need not raise the version.
    """
    if module in OURS:
        return {OURS[module]: _our_library(module)}
    own = distributions_of(module)
    source = f"+{_source_digest(place)}" if in_site_packages(place) else ""
    found = {name: version(name) + source for name in own} or ({module: f"none{source}"} if source else {})
    waiting = [requirement for name in own for requirement in _requirements(name)]
    while waiting:
        name = re.sub(r"[_.]", "-", waiting.pop().lower())
        if name not in found and name != "sidelong" and (installed := version(name)) != "none":
            found[name] = installed
            waiting += [] if name in OURS.values() else _requirements(name)
    return found

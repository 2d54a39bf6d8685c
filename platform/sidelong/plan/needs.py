"""What an experiment's settings need besides Sidelong: the user's modules, libraries and files."""

import glob
import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sidelong.config.variant import GENERAL_KEYS
from sidelong.errors import SidelongError
from sidelong.plan.input_files import existing, files_under, is_absolute, names_output
from sidelong.plan.libraries import OURS
from sidelong.plan.references import IMPORT_PATH, References
from sidelong.search_path import Modules, find_installed, in_site_packages, is_reserved, location

_USERS_OWN_KEYS = ("kwargs", "options")
_COMPILED = (".so", ".pyd")
_SIMULATORS = {"gymnasium.envs.mujoco": "mujoco", "gymnasium.envs.box2d": "Box2D"}
_EXPERIMENT_FILE = re.compile(rb"^(tasks|experiments)[.:]", re.MULTILINE)


@dataclass
class Needs:
    modules: set[str] = field(default_factory=set)
    """Top-level modules whose source is the user's to edit."""
    libraries: dict[str, Path] = field(default_factory=dict)
    """Where each other top-level module lies."""
    named: set[Path] = field(default_factory=set)
    """Files and folders that the settings name, by paths from the experiment's folder."""
    found: set[Path] = field(default_factory=set)
    """Files and folders that the modules name, and the data inside the user's packages."""
    fixed: set[Path] = field(default_factory=set)
    """Those at an absolute path, or of an installed package. They are never sent to a cluster."""

    def add(self, other: "Needs") -> None:
        self.modules |= other.modules
        self.libraries |= other.libraries
        self.named |= other.named
        self.found |= other.found
        self.fixed |= other.fixed


def _texts(value: Any, key: str = "", is_users: bool = False) -> Iterator[tuple[str, str, bool]]:
    """Each text in nested settings, with its key and whether it is an argument of the user's own."""
    if isinstance(value, Mapping):
        has_own_method = IMPORT_PATH.fullmatch(str(value.get("method"))) is not None
        for name, item in value.items():
            is_own_key = name in _USERS_OWN_KEYS or (has_own_method and name not in GENERAL_KEYS)
            yield from _texts(item, str(name), is_users or is_own_key)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item, key, is_users)
    elif isinstance(value, str | os.PathLike):
        yield key, os.fspath(value), is_users


def _check_not_main(module: str) -> None:
    if module == "__main__":
        raise SidelongError("workers cannot import from __main__: put your classes in a module of their own")


def _modules_behind(environment: str) -> list[str]:
    """Those that a Gymnasium id runs, if the planner has had Gymnasium register it."""
    spec = getattr(sys.modules.get("gymnasium"), "registry", {}).get(environment)
    if spec is None:
        return []
    entry = spec.entry_point if isinstance(spec.entry_point, str) else spec.entry_point.__module__
    simulators = [module for package, module in _SIMULATORS.items() if entry.startswith(package)]
    return [re.split(r"[.:]", entry)[0], *simulators]


def _matching(pattern: str, folder: Path) -> list[Path]:
    names = glob.glob(pattern, root_dir=folder) if "*" in pattern else [pattern]
    return [path for name in sorted(names) if (path := existing(name, folder))]


def _is_experiment_file(path: Path) -> bool:
    is_yaml = path.suffix in (".yaml", ".yml") and path.is_file()
    return is_yaml and _EXPERIMENT_FILE.search(path.read_bytes()) is not None


class NeedsFinder:
    """Follows imports through the user's source, without running any of it."""

    def __init__(self, modules: Modules) -> None:
        self._modules = modules
        self._direct: dict[str, tuple[Needs, set[str]]] = {}

    def of(self, settings: Any) -> Needs:
        needs, waiting = Needs(), []
        for key, text, is_users in _texts(settings):
            if match := IMPORT_PATH.fullmatch(text):
                _check_not_main(match[1])
                waiting.append(match[1])
            elif is_users and not names_output(key):
                is_pattern = "*" in text and bool(Path(text).suffix)
                paths = _matching(text, self._folder) if is_pattern else [existing(text, self._folder)]
                (needs.fixed if is_absolute(text) else needs.named).update(filter(None, paths))
            elif key == "env":
                waiting += _modules_behind(text)
            elif key == "timm":
                waiting.append("timm")
        seen = set()
        while waiting:
            if (name := waiting.pop()) not in seen and not is_reserved(name):
                seen.add(name)
                if name not in self._direct:
                    self._direct[name] = self._of_module(name)
                needs.add(self._direct[name][0])
                waiting += self._direct[name][1]
        return needs

    @property
    def _folder(self) -> Path:
        return self._modules.folders[0]

    def _of_module(self, name: str) -> tuple[Needs, set[str]]:
        """What a top-level module needs by itself, and the modules that it imports."""
        modules = self._modules
        own, beside, spec = modules.find_own(name), modules.find_beside(name), modules.find(name)
        if beside and beside.loader and not own:
            raise SidelongError(
                f"{location(beside).name} beside the experiment has the name of an installed package, "
                "which would be imported in its place. Rename yours."
            )
        if spec is None:
            return Needs(), set()
        place = location(spec).absolute()
        if name in OURS or (in_site_packages(place) and not own):
            return Needs(libraries={name: place}), set()

        is_editable_install = not own and find_installed(name) is not None
        needs, imports = Needs(modules={name}), set[str]()
        files = needs.fixed if is_editable_install else needs.found
        if spec.loader:  # A folder with no __init__.py may hold anything beside its modules.
            others = (file for file in files_under(place) if file.suffix != ".py")
            files.update(file for file in others if own or file.suffix in _COMPILED)
        for source in modules.package(name).values():
            references = References(source.text or b"")
            imports |= references.imports
            if references.computes_imports and own:
                imports |= {path.stem for path in place.parent.glob("*.py") if modules.find_own(path.stem)}
            for text in references.paths:
                if is_absolute(text) and Path(text).suffix and os.path.isfile(text):
                    needs.fixed.add(Path(text))
                else:
                    files.update(self._read_by(source.path, text, own is not None))
        needs.found = {path for path in needs.found if not _is_experiment_file(path)}
        return needs, imports

    def _read_by(self, module: Path, text: str, is_own: bool) -> list[Path]:
        """What a string in a module names: beside it or the experiment, or else one folder up from it."""
        relative = text.removeprefix("*/").lstrip("/")  # As in f"{HERE}/maze.txt".
        paths = _matching(relative, module.parent) + (_matching(relative, self._folder) if is_own else [])
        if not paths and "*" not in relative:
            paths = [p for p in _matching(relative, module.parent.parent) if not module.is_relative_to(p)]
        return [
            path for path in paths if not path.name.startswith(".") and path.suffix not in (".py", ".log")
        ]

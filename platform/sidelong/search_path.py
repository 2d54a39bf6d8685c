"""Where users' own modules are imported from.

A module is read once for each run, and imported from that copy in memory. So what a key hashes is what
every worker runs, whatever happens to the file meanwhile, and `__file__` still names the real place.
"""

import importlib
import itertools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from sidelong.errors import SidelongError
from sidelong.locations import work_in


class Source(NamedTuple):
    path: Path
    text: bytes | None
    """None for a package that is only a folder, with no __init__.py."""


Package = dict[str, Source]
"""A top-level module and all the modules under it, by their dotted names."""


def is_reserved(name: str) -> bool:
    """Whether a top-level name can never be one of the user's."""
    return name in sys.stdlib_module_names or name in ("sidelong", "__main__")


def location(spec: ModuleSpec) -> Path:
    """A package's folder, or a plain module's file."""
    return Path(next(iter(spec.submodule_search_locations or ()), spec.origin or ""))


def in_site_packages(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def find_installed(name: str) -> ModuleSpec | None:
    """The working folder, a script's folder and PYTHONPATH come before the standard library, and
    installed packages after it. An editable package may have a finder of its own."""
    standard_library = os.path.dirname(os.__file__)
    after = itertools.dropwhile(lambda entry: entry != standard_library, sys.path)
    entries = [entry for entry in after if entry not in _finder.added_to_path]
    others = (finder for finder in sys.meta_path if finder not in (_finder, PathFinder))
    specs = itertools.chain([PathFinder.find_spec(name, entries)], (f.find_spec(name, None) for f in others))
    return next(filter(None, specs), None)


def _read(name: str, path: Path) -> Iterator[tuple[str, Source]]:
    if path.suffix == ".py" and path.is_file():
        yield name, Source(path, path.read_bytes())
    elif path.is_dir():
        entries = [entry for entry in sorted(path.iterdir()) if entry.name.removesuffix(".py").isidentifier()]
        members = dict(pair for entry in entries for pair in _read(f"{name}.{entry.stem}", entry))
        if members:
            yield name, members.pop(f"{name}.__init__", Source(path, None))
            yield from members.items()


@dataclass
class Modules:
    """The user's modules as one run, or one loaded agent, sees them."""

    folders: list[Path]
    """The experiment's own comes first."""
    packages: dict[str, Package] = field(default_factory=dict)
    """Those that have been read, by their top-level names."""

    def find_beside(self, name: str) -> ModuleSpec | None:
        """The top-level module in one of the folders, whether or not another takes its name."""
        specs = (PathFinder.find_spec(name, [str(folder)]) for folder in self.folders)
        return next((spec for spec in specs if spec and (spec.loader or _holds_modules(spec))), None)

    def find_own(self, name: str) -> ModuleSpec | None:
        """The same, unless it would shadow the standard library or an installed package."""
        if is_reserved(name) or not (beside := self.find_beside(name)):
            return None
        installed = find_installed(name)
        if installed is None or location(installed).resolve() == location(beside).resolve():
            return beside
        return beside if beside.loader and not installed.loader else None

    def find(self, name: str) -> ModuleSpec | None:
        """The top-level module that an import would give."""
        entries = [entry for entry in sys.path if entry not in _finder.added_to_path]
        return self.find_own(name) or PathFinder.find_spec(name, entries) or find_installed(name)

    def package(self, name: str) -> Package:
        """The source of a top-level module, as it was when first asked for. Empty if there is none."""
        if name not in self.packages:
            if not (spec := self.find(name)):
                return {}
            self.packages[name] = dict(_read(name, location(spec).absolute()))
            if name in sys.modules:
                _finder.imported.setdefault(name, self.packages[name])
        return self.packages[name]


def _holds_modules(spec: ModuleSpec) -> bool:
    """Python takes any folder for a package, even one of photographs."""
    return any(location(spec).glob("*.py")) or any(location(spec).glob("*/*.py"))


class _Barred(SidelongError, ImportError):
    pass


class _Loader(SourceFileLoader):
    def __init__(self, name: str, source: Source) -> None:
        super().__init__(name, str(source.path))
        self._text = source.text or b""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._text, self.path, "exec", dont_inherit=True)


class _Finder:
    """First on `sys.meta_path`, so that it is asked before the working folder is."""

    def __init__(self) -> None:
        self.modules = Modules([])
        self.imported: dict[str, Package] = {}
        """The source that each of the user's modules in `sys.modules` came from."""
        self.added_to_path: set[str] = set()
        self.barred: set[Path] = set()
        self.entry: Callable[[], object] | None = None

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        top = name.partition(".")[0]
        if is_reserved(top) or (path and in_site_packages(Path(next(iter(path))))):
            return None
        if name == top and top not in self.modules.packages and self.modules.find_own(top):
            self.modules.package(top)
        source = self.modules.packages.get(top, {}).get(name)
        if source is None:
            if self.barred and (spec := PathFinder.find_spec(name, path)):
                self._check_allowed(location(spec))
            return None
        self._check_allowed(source.path)
        self.imported.setdefault(top, self.modules.packages[top])
        if source.text is not None:
            return spec_from_file_location(name, source.path, loader=_Loader(name, source))
        namespace = ModuleSpec(name, None, is_package=True)
        namespace.submodule_search_locations = [str(source.path)]
        return namespace

    def _check_allowed(self, path: Path) -> None:
        for barred in self.barred:
            chosen = any(folder.is_relative_to(barred) for folder in self.modules.folders)
            if not chosen and path.resolve().is_relative_to(barred) and not in_site_packages(path):
                raise _Barred(
                    f"{path.name} came with {barred.name}, and code that comes with results is never run. "
                    "If you trust it, copy it to the working folder"
                )


_finder = _Finder()


def _forget(names: set[str]) -> None:
    for name in [name for name in sys.modules if name.partition(".")[0] in names]:
        del sys.modules[name]
    for name in names:
        _finder.imported.pop(name, None)


def _imported_from_elsewhere(modules: Modules) -> Iterator[str]:
    """Names that the program imported by itself, and that now stand for other source."""
    for name, module in list(sys.modules.items()):
        if "." in name or name in _finder.imported:
            continue
        spec = getattr(module, "__spec__", None)
        own = modules.find_own(name)
        if name in modules.packages or (own and spec and location(own).resolve() != location(spec).resolve()):
            yield name


def use(modules: Modules) -> None:
    """Import from these from now on, and forget what was imported from any others."""
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    importlib.invalidate_caches()
    # Last on the path too, for compiled modules and for processes that the user's code starts.
    sys.path[:] = [entry for entry in sys.path if entry not in _finder.added_to_path]
    added = [str(folder) for folder in modules.folders if str(folder) not in sys.path]
    sys.path.extend(added)
    _finder.added_to_path.update(added)

    stale = set(_imported_from_elsewhere(modules))
    stale |= {name for name, package in list(_finder.imported.items()) if modules.package(name) != package}
    if stale:  # An unchanged module may hold on to a stale one.
        _forget(stale | {name for name in _finder.imported if _finder.modules.find_own(name)})
    _finder.modules = modules


def import_from(*folders: Path) -> Modules:
    """Take the user's modules from these folders, as they are now."""
    use(modules := Modules(list(dict.fromkeys(folder.resolve() for folder in folders))))
    return modules


def current() -> Modules:
    return _finder.modules


def also_import_from(*folders: Path) -> None:
    """Look in these for what the present folders lack."""
    current().folders += [folder for folder in map(Path.resolve, folders) if folder not in current().folders]
    use(current())


def never_import_from(folder: Path) -> None:
    """Not even as a package of the working folder, as `runs.theirs.module` would be."""
    _finder.barred.add(folder.resolve())


def entered_by(entry: Callable[[], object]) -> None:
    """Say what another process must call to get the modules and files that this one has."""
    _finder.entry = entry


def _enter(modules: Modules, working_folder: Path) -> None:
    work_in(working_folder)
    use(modules)


def _unpickled(entry: Callable[[], object], process: int) -> "CurrentModules":
    if process != _PROCESS:
        entry()
    return CurrentModules()


_PROCESS = int.from_bytes(os.urandom(8))


class CurrentModules:
    """Unpickled in another process, such as an env runner, this gives it the modules that this one has."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (_finder.entry or partial(_enter, current(), Path.cwd()), _PROCESS)

    def __deepcopy__(self, memo: object) -> "CurrentModules":
        return CurrentModules()

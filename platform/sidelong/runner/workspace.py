"""Giving each worker the modules and files that the keys name, and refusing to train on any others."""

import contextlib
import os
import shutil
import tempfile
import uuid
from dataclasses import dataclass, field
from pathlib import Path

import ray

from sidelong import search_path
from sidelong.cluster.checks import Unfit
from sidelong.cluster.parcel import Parcel, TooLarge
from sidelong.locations import work_in
from sidelong.plan import libraries
from sidelong.plan.input_files import Stamp
from sidelong.plan.own_code import OwnCode
from sidelong.search_path import Modules, Package, Source


def _moved(package: Package, old: Path, new: Path) -> Package:
    return {name: Source(new / path.relative_to(old), text) for name, (path, text) in package.items()}


@dataclass
class Workspace:
    """An experiment's code and files, as they were when its keys were made."""

    modules: Modules
    stamps: dict[Path, Stamp]
    platforms: dict[str, dict[str, str]]
    """For each domain, Sidelong's source and its libraries."""
    versions: dict[str, str]
    """Of the other libraries that the user's code imports."""
    driver_node: str
    parcel: Parcel | None = None
    """For nodes that do not have the files."""
    why_no_parcel: str = ""
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def of(cls, code: OwnCode, domains: set[str], private: bool) -> "Workspace":
        packages = {name: code.modules.package(name) for name in code.needs.modules}
        distributions = [
            name for module in code.needs.libraries for name in libraries.distributions_of(module)
        ]
        workspace = cls(
            Modules(code.modules.folders, packages),
            code.stamps,
            {domain: libraries.platform(domain) for domain in domains},
            {name: libraries.version(name) for name in distributions},
            ray.get_runtime_context().get_node_id(),
        )
        if not private:
            try:
                parcel = Parcel({code.folder})
                parcel.add_needs(code.needs, code.modules)
                workspace.parcel = parcel
            except TooLarge as error:  # It is no matter if every node sees the experiment's folder.
                workspace.why_no_parcel = str(error)
        return workspace

    @property
    def _on_driver_node(self) -> bool:
        return ray.get_runtime_context().get_node_id() == self.driver_node

    def check_node(self) -> None:
        libraries.platform.cache_clear()
        pairs = [(name, libraries.version(name), wanted) for name, wanted in self.versions.items()]
        for domain, platform in self.platforms.items():
            pairs += [(name, libraries.platform(domain)[name], wanted) for name, wanted in platform.items()]
        for name, present, wanted in pairs:
            if present != wanted and self._on_driver_node:
                raise Unfit(f"{name} changed during the run. Start it again.")
            if present != wanted:
                raise Unfit(f"its {name} is {present}, and the driver's {wanted}. Install the same on each.")
        if self.why_no_parcel and not all(map(os.path.exists, [self.modules.folders[0], *self.stamps])):
            raise Unfit(self.why_no_parcel)

    def enter(self) -> dict[Path, Stamp]:
        """Import the modules from now on, and work in their folder. Returns the files to keep watch on."""
        if self._on_driver_node:
            modules, stamps = self.modules, self.stamps
        else:
            modules, stamps = self._on_another_node()
        work_in(modules.folders[0])
        search_path.use(modules)
        return stamps

    def _on_another_node(self) -> tuple[Modules, dict[Path, Stamp]]:
        folders, packages, stamps = self.modules.folders, dict(self.modules.packages), dict(self.stamps)
        sent = self.parcel.contents if self.parcel else {}
        for name, package in packages.items():
            if package and not any(source.path in sent for source in package.values()):
                packages[name] = _where_installed(name, package)
        if self.parcel and not self.parcel.is_in_place():
            root, copy = self.parcel.root, self._unpacked(self.parcel)
            folders = [copy / folder.relative_to(root) for folder in folders if folder.is_relative_to(root)]
            for name, package in packages.items():
                if any(source.path in sent for source in package.values()):
                    packages[name] = _moved(package, root, copy)
            stamps = {copy / f.relative_to(root) if f in sent else f: stamp for f, stamp in stamps.items()}
        # A node may have its own copy of a large file, made at another time, or not need it at all.
        present = {file: stamp for file, stamp in stamps.items() if os.path.isfile(file)}
        for file, stamp in present.items():
            if not stamp.content:
                present[file] = stamp._replace(modified=file.stat().st_mtime_ns)
        return Modules(folders, packages), present

    def _unpacked(self, parcel: Parcel) -> Path:
        """Once for each node, among Ray's own files."""
        target = Path(ray._private.worker._global_node.get_session_dir_path(), f"sidelong-{self.id}")
        if not target.exists():
            partial = Path(tempfile.mkdtemp(dir=target.parent))
            parcel.unpack(partial)
            with contextlib.suppress(OSError):  # Another worker was first.
                partial.rename(target)
            shutil.rmtree(partial, ignore_errors=True)
        return target


def _where_installed(name: str, package: Package) -> Package:
    """The driver's source of an editable package, beside this node's copy of its other files."""
    installed, top = search_path.find_installed(name), package[name].path
    if installed is None:
        return package
    return _moved(package, top.parent if top.name == "__init__.py" else top, search_path.location(installed))


def check_unchanged(stamps: dict[Path, Stamp]) -> None:
    for file, stamp in stamps.items():
        if not stamp.matches(file):
            raise Unfit(
                f"{file.name} changed during the run. Start it again. If your own code writes that file, "
                "give its key or variable a name with `out` or `log` in it, such as `out_file`."
            )

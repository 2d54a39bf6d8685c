"""The files that are sent to a cluster: those that an experiment needs, and no others."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from sidelong.errors import SidelongError
from sidelong.plan.input_files import files_under, holds_credentials
from sidelong.plan.needs import Needs
from sidelong.search_path import Modules, find_installed

LIMIT_MIB = 100
"""The most that Ray's dashboard accepts in one request."""
_ZIP_BYTES_PER_FILE = 128
"""Ray sends a job's files as a zip archive, which also holds each one's name twice."""


class TooLarge(SidelongError):
    pass


@dataclass
class Parcel:
    """Files by their places on this machine. They keep their places relative to each other."""

    folders: set[Path] = field(default_factory=set)
    """Those that must exist, even if nothing in them is sent."""
    contents: dict[Path, bytes] = field(default_factory=dict)
    withheld: set[Path] = field(default_factory=set)
    """Credentials that lay among the needed files."""
    size: int = 0

    @property
    def root(self) -> Path:
        return Path(os.path.commonpath([*self.folders, *(file.parent for file in self.contents)]))

    def _count(self, file: Path, size: int, named: Path) -> None:
        self.size += size + _ZIP_BYTES_PER_FILE + 2 * len(os.fsencode(file))
        if self.size > LIMIT_MIB * 2**20:
            raise TooLarge(
                f"with {named.name}, the experiment's files are more than the {LIMIT_MIB} MiB that can be "
                "sent to a cluster. Put large ones where every node sees them, and give their absolute paths."
            )

    def add_bytes(self, file: Path, data: bytes) -> None:
        if file not in self.contents:
            self._count(file, len(data), file)
            self.contents[file] = data

    def add(self, paths: Iterable[Path], named: bool) -> None:
        """Files and folders. Credentials go only if `named`: the settings name that very file."""
        files: dict[Path, None] = {}
        for path in sorted(paths):
            self.folders.add(path if path.is_dir() else path.parent)
            for file in files_under(path):
                if holds_credentials(file, path.parent) and not (named and file == path):
                    self.withheld.add(file)
                elif file not in self.contents and file not in files:
                    self._count(file, file.stat().st_size, path)
                    files[file] = None
        # Only now that they are known to fit.
        self.contents |= {file: file.read_bytes() for file in files}
        self.withheld -= self.contents.keys()

    def add_needs(self, needs: Needs, modules: Modules) -> None:
        for name in sent_modules(needs, modules):
            for source in modules.package(name).values():
                if source.text is not None:
                    self.add_bytes(source.path, source.text)
        self.add(needs.named, named=True)
        self.add(needs.found, named=False)

    def is_in_place(self) -> bool:
        """Whether this machine has the same files at the same paths."""
        same = (file.is_file() and file.read_bytes() == data for file, data in self.contents.items())
        return all(map(os.path.isdir, self.folders)) and all(same)

    def unpack(self, target: Path) -> None:
        root = self.root
        for folder in self.folders | {file.parent for file in self.contents}:
            (target / folder.relative_to(root)).mkdir(parents=True, exist_ok=True)
        for file, data in self.contents.items():
            (target / file.relative_to(root)).write_bytes(data)


def sent_modules(needs: Needs, modules: Modules) -> list[str]:
    """The user's modules, less those that are installed, as they must be on each node too."""
    return [name for name in sorted(needs.modules) if modules.find_own(name) or not find_installed(name)]

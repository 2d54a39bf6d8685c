"""Digests of all that settings point to, so that a step is never reused after any of it changes."""

import contextlib
import hashlib
import hmac
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock

from sidelong import search_path
from sidelong.locations import cache_folder, working_in
from sidelong.plan import libraries
from sidelong.plan.input_files import Stamp, files_under, holds_credentials, stamps
from sidelong.plan.libraries import platform_digest
from sidelong.plan.needs import Needs, NeedsFinder
from sidelong.privacy import protect, secrets_of

__all__ = ["OwnCode", "platform_digest", "sealed"]


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def sealed(*parts: object) -> str:
    """A digest under a key that stays on this machine, so that no guess at a secret can be checked."""
    path = cache_folder() / "key"
    if not path.exists() or not path.stat().st_size:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            path.touch(mode=0o600)
            path.write_bytes(path.read_bytes() or secrets.token_bytes(32))
    return hmac.new(path.read_bytes(), repr(parts).encode(), "sha256").hexdigest()[:16]


class OwnCode:
    """The user's modules, the libraries that they import, and the files that they are given.

    Each is read once, when settings first point to it, and what has been read is what workers get.
    """

    def __init__(self, folder: Path) -> None:
        self.modules = search_path.import_from(folder)
        self.folder = self.modules.folders[0]
        self.needs = Needs()
        """Of all the settings so far."""
        self.code: dict[str, str] = {}
        """Each top-level module's digest."""
        self.data: dict[Path, str] = {}
        """The digest of each file or folder."""
        self.stamps: dict[Path, Stamp] = {}
        """Every file in `data`."""
        self._versions: dict[str, dict[str, str]] = {}
        self._finder = NeedsFinder(self.modules)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Run the user's code in this process as a worker will: these modules, in the experiment's folder."""
        search_path.use(self.modules)
        with working_in(self.folder):
            yield

    @property
    def versions(self) -> dict[str, str]:
        """Of every library that the settings so far depend on."""
        pairs = (pair for versions in self._versions.values() for pair in versions.items())
        return dict(sorted(pairs))

    def read(self, settings: Any) -> None:
        """Read the modules before any is imported, so that what is probed is what is hashed."""
        protect(settings)
        self._finder.of(settings)

    def digests(self, settings: Any) -> list[str]:
        """Files are looked for under `kwargs` and `options`, and in the settings of the user's method."""
        protect(settings)
        needs = self._finder.of(settings)
        self.needs.add(needs)
        hidden = list(secrets_of(settings))
        return [
            *(self._module(name) for name in sorted(needs.modules)),
            *filter(None, (self._library(name, place) for name, place in sorted(needs.libraries.items()))),
            *filter(None, (self._data(path) for path in sorted(needs.named | needs.found | needs.fixed))),
            *([sealed(hidden)] if hidden else []),
        ]

    def _module(self, name: str) -> str:
        if name not in self.code:
            sources = self.modules.package(name)
            self.code[name] = _digest([(module, source.text) for module, source in sorted(sources.items())])
        return self.code[name]

    def _library(self, name: str, place: Path) -> str:
        if name not in self._versions:
            self._versions[name] = libraries.versions(name, place)
        return _digest(sorted(self._versions[name].items())) if self._versions[name] else ""

    def _data(self, path: Path) -> str:
        """Nothing for a folder with no files, which an environment may have made to write in."""
        if path not in self.data:
            files = stamps(list(files_under(path)))
            self.stamps = files | self.stamps
            contents = [(os.path.relpath(file, path), stamp.identity) for file, stamp in files.items()]
            is_private = any(holds_credentials(file, path.parent) for file in files)
            self.data[path] = (sealed if is_private else _digest)(contents) if contents else ""
        return self.data[path]

"""The run folder's storage: a local or shared path, or a URI such as s3://bucket/runs/name."""

import contextlib
import json
import os
import re
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from filelock import FileLock, Timeout
from pyarrow import fs

from sidelong.errors import SidelongError, cause
from sidelong.privacy import protect

LEASE_SECONDS = 30


def write_atomically(path: Path, data: bytes) -> None:
    """After a crash or a full disk, the file is either as it was or whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


class Folder:
    def __init__(self, location: str | Path) -> None:
        if str(location).startswith("file://"):
            location = url2pathname(urlsplit(str(location)).path)
        self.remote = "://" in str(location)
        self.location = str(location) if self.remote else str(Path(location).expanduser().resolve())
        self.system, self.root = fs.LocalFileSystem(), self.location
        if self.remote:
            protect(self.location)
            try:
                self.system, root = fs.FileSystem.from_uri(self.location)
            except (OSError, ValueError) as error:
                raise SidelongError(f"{self} cannot be reached: {cause(error)}") from None
            self.root = root.rstrip("/")

    def __str__(self) -> str:
        """Without any credentials that the URI holds."""
        if not self.remote:
            return self.location
        return re.sub(r"://.*@", "://", self.location).partition("?")[0]

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Folder, (self.location,)

    def __truediv__(self, name: str) -> "Folder":
        path, query = self._path_and_query
        return Folder(f"{path}/{name}{query}")

    @property
    def _path_and_query(self) -> tuple[str, str]:
        path, mark, query = self.location.partition("?") if self.remote else (self.location, "", "")
        return path.rstrip("/"), mark + query

    @property
    def name(self) -> str:
        return self.root.rpartition("/")[2]

    @property
    def parent(self) -> "Folder":
        path, query = self._path_and_query
        return Folder((path.rpartition("/")[0] or "/") + query)

    def is_same_as(self, other: "Folder") -> bool:
        return (self.system.type_name, self.root) == (other.system.type_name, other.root)

    def read(self, name: str) -> bytes | None:
        try:
            with self.system.open_input_stream(f"{self.root}/{name}", compression=None) as file:
                return file.read()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, name: str, data: bytes) -> None:
        if not self.remote:
            write_atomically(Path(self.root, name), data)
            return
        # An object appears whole or not at all.
        with self.system.open_output_stream(f"{self.root}/{name}") as file:
            file.write(data)

    def read_json(self, name: str) -> Any:
        """None if the file is missing or damaged."""
        try:
            return json.loads(self.read(name) or b"")
        except ValueError:
            return None

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, json.dumps(value).encode())

    def sizes(self, name: str = "", recursive: bool = False) -> dict[str, int]:
        """The files in a subfolder, by their paths from here."""
        selector = fs.FileSelector(
            f"{self.root}/{name}".rstrip("/"), allow_not_found=True, recursive=recursive
        )
        found = self.system.get_file_info(selector)
        return {info.path.removeprefix(f"{self.root}/"): info.size for info in found if info.is_file}

    def remove(self, name: str) -> None:
        """A file, or a subfolder with all that is in it."""
        path = f"{self.root}/{name}"
        kind = self.system.get_file_info(path).type
        if kind == fs.FileType.Directory:
            self.system.delete_dir(path)
        elif kind == fs.FileType.File:
            self.system.delete_file(path)

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Refuse a second run while one is writing here."""
        busy = SidelongError(f"another run is using {self}. Wait for it, or choose another --out.")
        if self.remote:
            with self._lease(busy):
                yield
            return
        Path(self.root).mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(Path(self.root, ".lock")).acquire(timeout=0)
        except Timeout:
            raise busy from None
        with held:
            yield

    @contextlib.contextmanager
    def _lease(self, busy: SidelongError) -> Iterator[None]:
        """Object stores have no locks, so the owner keeps rewriting a file. No clocks are compared."""
        if earlier := self.read(".lease"):
            for _ in range(LEASE_SECONDS):
                time.sleep(1)
                if self.read(".lease") not in (earlier, None):
                    raise busy
        owner, stop = uuid.uuid4().hex, threading.Event()
        self.write(".lease", owner.encode())
        time.sleep(1)
        if self.read(".lease") != owner.encode():
            raise busy

        def renew() -> None:
            while not stop.wait(LEASE_SECONDS / 10):
                with contextlib.suppress(OSError):  # The next renewal tries again.
                    self.write(".lease", f"{owner} {time.time()}".encode())

        keeper = threading.Thread(target=renew, daemon=True)
        keeper.start()
        try:
            yield
        finally:
            stop.set()
            keeper.join()
            self.remove(".lease")

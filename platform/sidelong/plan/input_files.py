"""The files that users' own code reads: finding them, and telling whether they have changed."""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sidelong.store.names import MANIFEST

HASHED_BYTES = 256 * 2**20
HASHED_FILES = 20_000
"""A larger file or folder is known by its files' sizes and times of change, to keep a start quick."""

_OUTPUT_NAME = re.compile(
    r"(^|_)(out|outputs?|logs?|logdir|logfile|outdir|outfile|save|cache|tmp|temp|(video|record)_(dir|folder))(_|$)"
)
_NEVER_INPUTS = re.compile(r"\..*|__pycache__|mlruns|mlflow\.db.*|.*\.log")
_CREDENTIALS = re.compile(
    r"(^|/)(id_(rsa|dsa|ecdsa|ed25519)[^/]*|\.env[^/]*|[^/]*\.(pem|key|p12|pfx|ppk|jks|kdbx|env)|kaggle\.json)$"
    r"|(^|[/_.-])(credentials?|secrets?|passwords?|token|api[_-]?keys?|service[_-]account)"
    r"([/_-][^.]*)?(\.(json|ya?ml|toml|ini|cfg|conf|txt|csv))?$",
    re.IGNORECASE,
)


def names_output(name: str) -> bool:
    """Whether a key or variable, such as `log_file`, names what a run writes and not what it reads."""
    return _OUTPUT_NAME.search(name.lower()) is not None


def holds_credentials(file: Path, within: Path) -> bool:
    """By its path from the folder that it was found in, or by the name of what it links to."""
    names = (file.relative_to(within).as_posix(), file.resolve().name)
    return file.suffix != ".py" and any(_CREDENTIALS.search(name) for name in names)


def is_absolute(text: str) -> bool:
    return os.path.isabs(os.path.expanduser(text))


def existing(text: str, folder: Path) -> Path | None:
    """The file or folder that a text names. One as wide as `.`, `/` or `~` names no data in particular."""
    path = Path(os.path.normpath(folder / os.path.expanduser(text)))
    if os.path.isfile(path):
        return path
    too_wide = folder.is_relative_to(path) or Path.home().is_relative_to(path)
    return path if os.path.isdir(path) and not too_wide else None


def files_under(path: Path) -> Iterator[Path]:
    """A file itself, or a folder's files, less hidden ones, virtual environments and Sidelong's results."""
    if path.is_file():
        yield path
    visited = set()
    for folder, subfolders, names in os.walk(path, followlinks=True):
        real = os.path.realpath(folder)
        holds_results = MANIFEST in names and "steps" in subfolders
        is_loop = real in visited and Path(folder).parent.resolve().is_relative_to(real)
        if is_loop or holds_results or {".lock", "pyvenv.cfg"} & set(names):
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not _NEVER_INPUTS.fullmatch(name))
        files = (Path(folder, name) for name in sorted(names) if not _NEVER_INPUTS.fullmatch(name))
        yield from filter(Path.is_file, files)


def _content(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


class Stamp(NamedTuple):
    """What a file was when the run was planned."""

    size: int
    modified: int
    content: str = ""

    @property
    def identity(self) -> str:
        return self.content or f"{self.size} {self.modified}"

    def matches(self, file: Path) -> bool:
        if not file.is_file() or (status := file.stat()).st_size != self.size:
            return False
        return status.st_mtime_ns == self.modified or (bool(self.content) and _content(file) == self.content)


def stamps(files: list[Path]) -> dict[Path, Stamp]:
    found = {file: Stamp(file.stat().st_size, file.stat().st_mtime_ns) for file in files}
    if len(found) > HASHED_FILES or sum(stamp.size for stamp in found.values()) > HASHED_BYTES:
        return found
    return {
        file: stamp._replace(content=_content(file)) if os.access(file, os.R_OK) else stamp
        for file, stamp in found.items()
    }

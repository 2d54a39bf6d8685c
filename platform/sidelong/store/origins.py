"""Which folder's modules a run or an agent was made with.

The note is kept on this machine and not with the results. So they show no local path, and results that
someone else made cannot choose what is imported.
"""

import contextlib
import hashlib
import os
from pathlib import Path

from sidelong.locations import cache_folder
from sidelong.store.folder import write_atomically


def _note(subject: bytes) -> Path:
    return cache_folder() / "origins" / hashlib.sha256(subject).hexdigest()


def remember(subject: bytes, folder: Path) -> None:
    """`subject` is a run's id, or the contents of an agent's file."""
    with contextlib.suppress(OSError):  # Without the note, modules are found in the working folder.
        write_atomically(_note(subject), os.fsencode(folder))


def recall(subject: bytes) -> Path | None:
    note = _note(subject)
    folder = Path(os.fsdecode(note.read_bytes())) if note.is_file() else None
    return folder if folder and folder.is_dir() else None

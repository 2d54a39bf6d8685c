"""Writing a report into a folder that may hold other files too.

A ledger in the folder lists what reports wrote there, with checksums. A file that it does not list, or
that was edited since, is the user's, and is neither replaced nor deleted.
"""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath

from sidelong.errors import SidelongError
from sidelong.store.folder import Folder

PAGE = "index.html"
LEDGER = ".sidelong-report.json"
_SIGNATURE_BEFORE_LEDGERS = b"Ranges are 95% bootstrap intervals over seeds.</p>"
"""Only in the pages of releases that kept no ledger."""


def save_report(files: Mapping[str, bytes], folder: Folder) -> None:
    """Replace the folder's earlier report, if any. Nothing is written if a user's file is in the way."""
    ledger = _read_ledger(folder)
    if not ledger and _SIGNATURE_BEFORE_LEDGERS in (folder.read(PAGE) or b""):
        _move_aside(files, folder)
    present = {name: _checksum(data) for name in {*ledger, *files} if (data := folder.read(name)) is not None}
    ours = {name: checksum for name, checksum in present.items() if checksum in ledger.get(name, ())}
    fresh = {name: _checksum(data) for name, data in files.items()}
    unchanged = {name for name in files if present.get(name) == fresh[name]}

    if in_the_way := sorted((files.keys() & present.keys()) - ours.keys() - unchanged):
        raise SidelongError(
            f"the report would replace files in {folder} that it did not write, or that were edited since: "
            f"{', '.join(in_the_way)}. Move them, or choose another folder with `sidelong report --to`."
        )

    # A run writes no PDF, so one from `sidelong report` stays for as long as its figure is the same.
    still_true = {_pdf_of(name) for name in unchanged}
    kept = {name: checksum for name, checksum in ours.items() if name in still_true}
    # Until all is written, either version of a file may be there.
    _write_ledger(folder, ours, fresh)
    for name, data in files.items():
        folder.write(name, data)
    for name in ours.keys() - files.keys() - kept.keys():
        folder.remove(name)
    _write_ledger(folder, kept | fresh)


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _pdf_of(name: str) -> str:
    """The PDF beside a PNG. Any other name stays as it is."""
    return name.removesuffix(".png") + ".pdf" if name.endswith(".png") else name


def _read_ledger(folder: Folder) -> dict[str, list[str]]:
    """A folder can come from someone else, so names that lead out of it are left out."""
    ledger = folder.read_json(LEDGER)
    if not isinstance(ledger, dict):
        return {}
    return {name: checksums for name, checksums in ledger.items() if ".." not in PurePosixPath(name).parts}


def _write_ledger(folder: Folder, *versions: Mapping[str, str]) -> None:
    ledger: dict[str, list[str]] = {}
    for version in versions:
        for name, checksum in version.items():
            ledger.setdefault(name, []).append(checksum)
    folder.write_json(LEDGER, ledger)


def _move_aside(names: Iterable[str], folder: Folder) -> None:
    """With no ledger, nothing shows which of an earlier report's files were edited, so all are kept."""
    number = 1
    while folder.sizes(f"earlier-{number}"):
        number += 1
    figures_and_tables = {each for name in names for each in (name, _pdf_of(name))} - {PAGE}
    for name in (*figures_and_tables, PAGE):  # The page marks the folder, so it goes last.
        if (data := folder.read(name)) is not None:
            folder.write(f"earlier-{number}/{name}", data)
            folder.remove(name)

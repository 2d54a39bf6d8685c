"""The layout of a run folder.

run.json                      the format version, the variants' settings, and each trial's keys
steps/KEY.safetensors         what a learn or identify step added to the agent
steps/KEY.json                a scored stage: writing it commits the stage
steps/KEY.agent.safetensors   a trial's finished agent
checkpoints/                  stages in progress
earlier/N/                    run.json and the tables of an experiment that was since changed or run again
again/N/                      steps/ and checkpoints/ since the Nth `run --again`
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sidelong.errors import SidelongError
from sidelong.formats import check_format
from sidelong.store.folder import Folder
from sidelong.store.names import MANIFEST

_BEGUN = "begun"
TABLES = (
    *("scores", "validation", "stages", "curves", "timeline"),
    *("measures", "metrics", "failures", "search", "summary"),
)


def weights_file(key: str) -> str:
    return f"steps/{key}.safetensors"


def score_file(key: str) -> str:
    return f"steps/{key}.json"


def agent_file(key: str) -> str:
    return f"steps/{key}.agent.safetensors"


@dataclass(frozen=True)
class Entry:
    """A trial as run.json lists it."""

    id: str
    variant: str
    seed: int
    keys: list[str]
    """The key of each stage's score."""


@dataclass
class Run:
    folder: Folder
    manifest: dict[str, Any]

    @classmethod
    def open(cls, folder: Folder) -> "Run":
        manifest = folder.read_json(MANIFEST)
        if not isinstance(manifest, dict):
            raise SidelongError(f"{folder} is not a run folder: it has no readable {MANIFEST}.")
        check_format(manifest.get("format"), str(folder))
        return cls(folder, manifest)

    def save(self) -> None:
        self.folder.write_json(MANIFEST, self.manifest)

    @cached_property
    def entries(self) -> list[Entry]:
        return [Entry(**entry) for entry in self.manifest["trials"]]

    @cached_property
    def store(self) -> Folder:
        """The folder that holds steps/."""
        is_set_aside = self.manifest.get("set_aside") and self.folder.parent.name == "earlier"
        return store_of(self.folder.parent.parent if is_set_aside else self.folder, self.attempt)

    @property
    def attempt(self) -> int:
        """How many times the folder had been told to train afresh when this run began."""
        return int(self.manifest.get("attempt", 0))

    def stages(self, entry: Entry) -> list[dict[str, Any]]:
        """The trial's committed stages, up to the first that is missing."""
        records = []
        for key in entry.keys:
            if (record := self.store.read_json(score_file(key))) is None:
                break
            records.append(record)
        return records

    def set_aside(self) -> str:
        """Keep the run's tables and report in a subfolder, and return its name."""
        number = 1
        while (self.folder / f"earlier/{number}").read(MANIFEST):
            number += 1
        names = tables_in(self.folder)
        names += self.folder.sizes("report", recursive=True)
        for name in names:
            self.folder.write(f"earlier/{number}/{name}", self.folder.read(name) or b"")
        self.folder.write_json(f"earlier/{number}/{MANIFEST}", self.manifest | {"set_aside": True})
        self.folder.remove("report")
        return f"earlier/{number}"


def store_of(folder: Folder, attempt: int) -> Folder:
    """Training afresh gives steps the keys that they had before, so each attempt has a place of its own."""
    return folder / f"again/{attempt}" if attempt else folder


def latest_attempt(folder: Folder) -> int:
    attempt = 0
    while folder.read(f"again/{attempt + 1}/{_BEGUN}") is not None:
        attempt += 1
    return attempt


def begin_attempt(folder: Folder) -> None:
    """From now on, no step that the folder holds is used."""
    attempt = latest_attempt(folder)
    store = store_of(folder, attempt)
    if store.sizes("steps") or store.sizes("checkpoints", recursive=True):
        folder.write(f"again/{attempt + 1}/{_BEGUN}", b"")


def tables_in(folder: Folder) -> list[str]:
    return [name for name in folder.sizes() if name in (f"{table}.csv" for table in TABLES)]


def open_if_any(folder: Folder) -> Run | None:
    """The folder's run. A folder that holds someone else's results is refused."""
    if folder.read(MANIFEST) is not None:
        return Run.open(folder)
    if tables_in(folder) or folder.sizes("report"):
        raise SidelongError(f"{folder} holds results that are not a Sidelong run's. Choose another --out.")
    return None


def is_finished(folder: Folder, keys: list[str], sizes: dict[str, int]) -> bool:
    """Whether every stage is committed and the agent is whole."""
    if not all(score_file(key) in sizes for key in keys):
        return False
    records = [folder.read_json(score_file(key)) for key in keys]
    return all(records) and sizes.get(agent_file(keys[-1]), -1) == records[-1].get("agent_bytes")

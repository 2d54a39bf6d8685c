"""The layout of a run folder.

run.json                      the format version, the variants' settings, and each trial's keys
steps/KEY.safetensors         what a learn or identify step added to the agent
steps/KEY.json                a scored stage: writing it commits the stage
steps/KEY.agent.safetensors   a trial's finished agent
checkpoints/                  stages in progress
earlier/N/                    run.json and the tables of an experiment that was since changed
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sidelong.errors import SidelongError
from sidelong.formats import check_format
from sidelong.store.folder import Folder

MANIFEST = "run.json"
TABLES = ("scores", "stages", "curves", "timeline", "measures", "metrics", "failures", "search", "summary")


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
        if not self.manifest.get("set_aside"):
            return self.folder
        path, mark, query = self.folder.location.rpartition("/earlier/")
        return Folder(path + "".join(query.partition("?")[1:]) if mark else self.folder.location)

    def stages(self, entry: Entry) -> list[dict[str, Any]]:
        """The trial's committed stages, up to the first that is missing."""
        records = []
        for key in entry.keys:
            if (record := self.store.read_json(score_file(key))) is None:
                break
            records.append(record)
        return records

    def set_aside(self) -> None:
        number = 1
        while (self.folder / f"earlier/{number}").read(MANIFEST):
            number += 1
        names = tables_in(self.folder)
        names += self.folder.sizes("report", recursive=True)
        for name in names:
            self.folder.write(f"earlier/{number}/{name}", self.folder.read(name) or b"")
        self.folder.write_json(f"earlier/{number}/{MANIFEST}", self.manifest | {"set_aside": True})
        self.folder.remove("report")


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

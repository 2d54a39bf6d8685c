"""Trials, and what their workers are sent."""

import hashlib
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sidelong.config.variant import Settings
from sidelong.plan.keys import StageKeys, digest
from sidelong.store.names import trial_name
from sidelong.streams.tasks import Curriculum

if TYPE_CHECKING:
    from sidelong.streams.images.datasets import Dataset


@dataclass(frozen=True, repr=False)
class Trial:
    variant: str
    swept: dict[str, Any]
    seed: int
    settings: Settings
    curriculum: Curriculum
    stages: tuple[StageKeys, ...]
    start: str = ""
    """The key of the starting agent in the worker data, if there is one."""
    base: str = ""
    """The key of the pretrained base in the worker data, if there is one."""

    identities: tuple[str, ...] = ()
    """For each task, a digest of what it is made from."""

    @property
    def id(self) -> str:
        return digest(self.variant, self.seed, self.stages[-1].score)

    def __repr__(self) -> str:
        return trial_name(self.variant, self.seed)


@dataclass
class WorkerData:
    """What the driver reads and every worker receives, so that workers need none of the user's files."""

    datasets: dict[str, "Dataset"] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)

    def add(self, data: bytes) -> str:
        key = hashlib.sha256(data).hexdigest()
        self.files[key] = data
        return key

"""What a trial tells the driver while it runs."""

from dataclasses import dataclass, field


@dataclass
class Event:
    points: list[tuple[int, dict[str, float]]] = field(default_factory=list)
    """New curve points, with steps counted from the trial's start."""
    progress: dict[str, int] = field(default_factory=dict)
    """The steps done so far, by the key of the learn step."""
    stored: list[str] = field(default_factory=list)
    """The keys of steps that are now in the run folder."""
    objective: tuple[float, float] | None = None
    """How far the trial is, from 0 to 1, and its mean label-free score there."""
    finished: bool = False
    failure: str | None = None
    traceback: str = ""

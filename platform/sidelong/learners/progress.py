"""What a stage in an environment has done so far, whichever algorithm is learning."""

import numpy as np
import torch
from torch import Tensor

from sidelong.learners.episodes import EpisodeLog
from sidelong.learners.job import Journal

IDENTIFIER_SAMPLE = 8192
"""About how many observations of a stage are set aside for its identifier."""


class Progress:
    """A learner adds to `steps` and `episodes`, sets `latest`, and calls `set_aside` and `report`.

    Attributes:
        latest: The observations of the most recent steps, for `lesson.examples`.
    """

    def __init__(self, journal: Journal, budget: int) -> None:
        self.journal, self._budget = journal, budget
        self.steps = 0
        self.episodes = EpisodeLog()
        self.latest: np.ndarray | None = None
        self._set_aside: list[np.ndarray] = []
        self._awaiting_return = [0]

    @property
    def next_report(self) -> int:
        """The steps at which the curve is due its next point."""
        return (self.steps // self.journal.interval + 1) * self.journal.interval

    def quota(self, steps: int) -> int:
        """How many of so many new steps to set aside.

        The whole of training is sampled: knowing only expert play, an identifier cannot undo a wrong guess.
        """
        return -(-IDENTIFIER_SAMPLE * steps // self._budget)

    def set_aside(self, observations: np.ndarray, previous: np.ndarray) -> None:
        """Keep observations for the identifier, each with the one before it, or itself if none was."""
        self._set_aside.append(np.stack([observations, previous]))

    def observations_set_aside(self) -> Tensor:
        """[2, K, ...]: the observations, and the ones before them."""
        return torch.from_numpy(np.concatenate(self._set_aside, 1))

    def report(self, readings: dict[str, float]) -> None:
        """Add a point to the curve. Its return follows in `settle`."""
        self.journal.record(self.steps, readings)
        self._awaiting_return.append(self.steps)

    def settle(self, oldest_open: int | None = None) -> None:
        """Give their returns to the points whose episodes have all ended.

        Args:
            oldest_open: The start of the oldest episode that is still being played, if any is.
        """
        settled = [steps for steps in self._awaiting_return if oldest_open is None or steps < oldest_open]
        if settled and len(self.episodes):
            for steps, mean in zip(settled, self.episodes.mean_return(np.array(settled)), strict=True):
                self.journal.amend(steps, {"return": float(mean)})
            del self._awaiting_return[: len(settled)]

    def state(self) -> dict[str, Tensor]:
        """For a checkpoint, which is taken when every episode has ended."""
        starts, returns = self.episodes.in_order()
        arrays = {"steps": self.steps, "starts": starts, "returns": returns, "latest": self.latest}
        tensors = {name: torch.as_tensor(array) for name, array in arrays.items()}
        return tensors | {"set_aside": self.observations_set_aside()}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.steps, self.latest = int(state["steps"]), state["latest"].numpy()
        self.episodes = EpisodeLog()
        self.episodes.add(state["starts"].numpy(), state["returns"].numpy())
        self._set_aside, self._awaiting_return = [state["set_aside"].numpy()], []

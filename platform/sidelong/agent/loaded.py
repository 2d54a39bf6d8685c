"""The agent that `sidelong.load` returns: NumPy in, NumPy out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sidelong.agent.agent import Agent
from sidelong.agent.routing import Router
from sidelong.errors import SidelongError
from sidelong.models.distributions import Categorical, distribution
from sidelong.models.network import blank
from sidelong.models.variational import Variational, uncertainty


@dataclass(frozen=True)
class Decision:
    """One entry for each input of a batch."""

    choice: np.ndarray
    """The action, or the index into `classes`."""
    logits: np.ndarray
    task: np.ndarray
    """The index into `tasks` of the expert that was followed."""
    known: np.ndarray
    """False where the input looks like none of the agent's tasks."""
    state: np.ndarray | None = None
    """For a policy: pass it to the next call."""


class LoadedAgent:
    def __init__(self, agent: Agent) -> None:
        self.agent, self.router = agent, Router(agent)
        self.tasks, self.classes = list(agent.tasks), agent.classes
        self._random = torch.Generator()
        self._random.seed()

    def seed(self, seed: int) -> None:
        """Make the sampled actions repeatable."""
        self._random.manual_seed(seed)

    def _batch(self, inputs: Any, acts: bool) -> Tensor:
        shape = self.agent.shape
        if shape.acts != acts:
            raise SidelongError(f"this agent is a {'policy: use act' if shape.acts else 'classifier'}.")
        array, wanted = np.asarray(inputs), shape.inputs
        if array.shape == wanted.shape:
            array = array[None]
        if array.shape[1:] != wanted.shape:
            raise SidelongError(f"expected one {wanted} or a batch of them, not {list(array.shape)}.")
        if wanted.kind != "vector" and array.dtype.kind not in "iu":
            raise SidelongError(f"expected raw integers from 0 to 255, not {array.dtype}.")
        return torch.tensor(array.copy(), dtype=blank(wanted).dtype)

    @torch.no_grad()
    def act(
        self,
        observations: Any,
        state: np.ndarray | None = None,
        greedy: bool = False,
        actions: int | None = None,
    ) -> Decision:
        """Act on one observation or a batch. Leave `state` out at an episode's start.

        Args:
            actions: How many discrete actions the environment has, if fewer than the agent knows.
        """
        if isinstance(observations, dict) and self.agent.inputs.kind == "grid":
            observations = observations["image"]
        batch = self._batch(observations, acts=True)
        before = torch.zeros(len(batch), self.router.state_size) if state is None else torch.tensor(state)
        logits, tasks, known, after = self.router.act(batch, before)
        size = self.agent.shape.size
        choices = distribution(self.agent.shape, range(min(size, actions or size)))
        chosen = choices.act(logits, choices.noise(len(batch), generator=self._random) * (not greedy))
        return Decision(*(tensor.numpy() for tensor in (chosen, logits, tasks, known, after)))

    @torch.no_grad()
    def classify(self, images: Any) -> Decision:
        """Classify one image or a batch."""
        parts = [self.router.classify(chunk) for chunk in self._batch(images, acts=False).split(256)]
        logits, tasks, known = (torch.cat(column).numpy() for column in zip(*parts, strict=True))
        return Decision(logits.argmax(1), logits, tasks, known)

    @torch.no_grad()
    def uncertainty(self, images: Any, draws: int = 20) -> tuple[np.ndarray, np.ndarray]:
        """Each image's predictive entropy in nats, and the part due to the weights' posterior."""
        encoded = self.agent.encode(self._batch(images, acts=False))
        tasks = self.router.evidence(encoded).argmax(1)
        result = torch.zeros(2, len(tasks))
        for task in tasks.unique().tolist():
            rows, stage = tasks == task, self.router.stages[task]
            result[:, rows] = torch.stack(posterior_uncertainty(self.agent, stage, encoded[rows], draws))
        return result[0].numpy(), result[1].numpy()


def posterior_uncertainty(agent: Agent, stage: int, encoded: Tensor, draws: int) -> tuple[Tensor, Tensor]:
    expert = agent.experts[stage]
    if not isinstance(expert, Variational):
        raise SidelongError("only experts learned by bayesian-pruning have a posterior.")
    mask = Categorical(agent.stages[stage].shape, agent.allowed(stage), encoded.device).mask
    return uncertainty(expert.draws(encoded, draws) + mask)

"""The agent that `sidelong.load` returns: NumPy in, NumPy out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sidelong.adapters import Adapter
from sidelong.agent.agent import Agent
from sidelong.agent.pool import Expert
from sidelong.agent.routing import Router
from sidelong.errors import SidelongError
from sidelong.models.distributions import Categorical, distribution
from sidelong.models.inputs import blank
from sidelong.models.variational import Variational, uncertainty

IMAGES_AT_ONCE = 256


@dataclass(frozen=True)
class Decision:
    """One entry for each input of a batch."""

    choice: np.ndarray
    """An action that the environment accepts, or the index into `classes`."""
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
        self.tasks, self.classes = self.router.tasks, agent.classes
        self._random = torch.Generator()
        self._random.seed()
        self._adapters = [stage.adapter for stage in reversed(agent.stages) if stage.adapter]

    def seed(self, seed: int) -> None:
        """Make the sampled actions repeatable."""
        self._random.manual_seed(seed)

    @torch.no_grad()
    def act(
        self,
        observations: Any,
        state: np.ndarray | None = None,
        greedy: bool = False,
        actions: int | None = None,
        adapter: Adapter | None = None,
    ) -> Decision:
        """Act on the environment's own observation, or a batch. Leave `state` out at an episode's start.

        Args:
            actions: How many discrete actions the environment has, if fewer than the agent knows.
            adapter: The environment's spaces, if they are not those of a task that the agent learned.
        """
        batch = self._observations(observations, [adapter] if adapter else self._adapters)
        before = torch.zeros(len(batch), self.router.state_size)
        if state is not None:
            if np.shape(state) != before.shape:
                raise SidelongError(f"expected a state of {list(before.shape)}, not {list(np.shape(state))}.")
            before = torch.tensor(state, dtype=torch.float32)
        routed = self.router.act(batch, before)
        assert routed.state is not None
        size = self.agent.shape.size
        policy = distribution(self.agent.shape, range(min(size, actions or size)))
        noise = policy.noise(len(batch), generator=self._random)
        sampled = policy.act(routed.logits, torch.zeros_like(noise) if greedy else noise).numpy()
        return Decision(
            adapter.actions(sampled) if adapter else self._own_actions(sampled, routed.expert.numpy()),
            routed.logits.numpy(),
            self.router.task_of(routed.expert).numpy(),
            routed.known.numpy(),
            routed.state.numpy(),
        )

    def _observations(self, raw: Any, adapters: list[Adapter]) -> Tensor:
        inputs = self.agent.shape.inputs
        if not self.agent.shape.acts:
            raise SidelongError("this agent is a classifier: use classify.")
        for adapter in adapters:
            if (batch := adapter.observations(raw)) is not None:
                return torch.tensor(np.ascontiguousarray(batch), dtype=blank(inputs, 0).dtype)
        found = f"{raw.dtype} {list(raw.shape)}" if isinstance(raw, np.ndarray) else f"{raw!r:.80}"
        raise SidelongError(
            f"expected an observation of the agent's tasks ({inputs}) or a batch, not {found}."
        )

    def _own_actions(self, sampled: np.ndarray, experts: np.ndarray) -> np.ndarray:
        """Each row's action in the terms of the environment that its expert learned."""
        by_expert = {expert: self._adapter_of(expert).actions(sampled) for expert in set(experts.tolist())}
        if len(by_expert) == 1:
            return by_expert.popitem()[1]
        return np.stack([by_expert[expert][row] for row, expert in enumerate(experts.tolist())])

    def _adapter_of(self, expert: int) -> Adapter:
        adapter = self.agent.stages[self.router.experts[expert].stage].adapter
        assert adapter
        return adapter

    def _images(self, images: Any) -> Tensor:
        if self.agent.shape.acts:
            raise SidelongError("this agent is a policy: use act.")
        array, wanted = np.asarray(images), self.agent.shape.inputs
        if array.shape == wanted.shape:
            array = array[None]
        if array.shape[1:] != wanted.shape or not len(array):
            raise SidelongError(f"expected one {wanted} or a batch of them, not {list(array.shape)}.")
        if array.dtype.kind not in "iu":
            raise SidelongError(f"expected raw integers from 0 to 255, not {array.dtype}.")
        if array.min() < 0 or array.max() > 255:
            raise SidelongError(f"expected raw integers from 0 to 255, not {array.min()} to {array.max()}.")
        return torch.from_numpy(array.astype(np.uint8, order="C"))

    @torch.no_grad()
    def classify(self, images: Any) -> Decision:
        """Classify one image or a batch."""
        chunks = self._images(images).split(IMAGES_AT_ONCE)
        answers = [self.router.classify(self.agent.encode(chunk)) for chunk in chunks]
        logits = torch.cat([answer.logits for answer in answers]).numpy()
        tasks = self.router.task_of(torch.cat([answer.expert for answer in answers])).numpy()
        return Decision(logits.argmax(1), logits, tasks, torch.cat([each.known for each in answers]).numpy())

    @torch.no_grad()
    def uncertainty(self, images: Any, draws: int = 20) -> tuple[np.ndarray, np.ndarray]:
        """Each image's predictive entropy in nats, and the part due to the weights' posterior."""
        encoded = self.agent.encode(self._images(images))
        chosen, _ = self.router.choose(self.router.evidence(encoded))
        total, epistemic = torch.zeros(2, len(chosen))
        for expert in chosen.unique().tolist():
            rows = chosen == expert
            total[rows], epistemic[rows] = posterior_uncertainty(
                self.router.experts[expert], encoded[rows], draws
            )
        return total.numpy(), epistemic.numpy()


def posterior_uncertainty(expert: Expert, encoded: Tensor, draws: int) -> tuple[Tensor, Tensor]:
    if not isinstance(expert.model, Variational):
        raise SidelongError("only experts learned by bayesian-pruning have a posterior.")
    mask = Categorical(expert.shape, expert.allowed, encoded.device).mask
    return uncertainty(expert.model.draws(encoded, draws) + mask)

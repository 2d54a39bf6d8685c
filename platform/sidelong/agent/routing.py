"""Choosing an expert with no task label. Evaluation, `sidelong.load` and every export run this."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sidelong.accelerate.repeats import distinct, row_hashes
from sidelong.agent.agent import Agent
from sidelong.agent.identifiers.base import Identifier
from sidelong.models.distributions import EXCLUDED, distribution
from sidelong.models.model import State, padded, step_each
from sidelong.models.tracing import tracing


class Routed(NamedTuple):
    """The router's answer for a batch."""

    logits: Tensor
    """[B, N]: logits, or the means and log standard deviations of actions."""
    expert: Tensor
    """[B]: the place in the pool of the expert that was followed."""
    known: Tensor
    """[B]: False where the input looks like none of the agent's tasks."""
    state: Tensor | None = None
    """[B, S]: for a policy, what to pass with the next observation."""


class EpisodeState(NamedTuple):
    """A policy's state [B, S], cut into its parts. It is zeros at an episode's start."""

    evidence: Tensor
    """Each expert's mean evidence over the episode."""
    steps: Tensor
    previous: Tensor
    """The last observation, if identifiers look at how observations change."""
    hidden: Tensor
    """The memory of each recurrent expert."""


class Router(nn.Module):
    """An agent as it is used. Experts are numbered by their place in the pool.

    A router copies some of the agent's tensors, so make a new one after changing or moving them.

    Attributes:
        tasks: The names that the `task` output indexes.
    """

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.agent, self.experts = agent.eval(), list(agent.pool)
        self.newest = self.experts.index(agent.newest)
        self.device = next(iter(agent.state_dict().values())).device
        self._distributions = [distribution(each.shape, each.allowed, self.device) for each in self.experts]
        self._state_widths = [
            len(self.experts),
            1,
            agent.inputs.size if agent.identifier_view.tracks_change else 0,
            sum(expert.model.state_size for expert in self.experts),
        ]
        self.state_size = sum(self._state_widths)
        experts_tasks = [agent.stages[expert.stage].task for expert in self.experts]
        self.tasks = experts_tasks if agent.routed else list(agent.tasks)
        self._first_task = self.tasks.index(experts_tasks[0])

    def place_of(self, task: str) -> int | None:
        """The expert that answers for a task, if the agent has learned it. Only `oracle` may ask."""
        expert_id = self.agent.tasks.get(task)
        if expert_id is None:
            return None
        return self.agent.pool.in_use.index(expert_id) if self.agent.routed else 0

    def task_of(self, experts: Tensor) -> Tensor:
        """Indices into `tasks`. A single network always names the task that it learned last."""
        return experts + self._first_task if self._first_task else experts

    @cached_property
    def identifiers(self) -> list[Identifier]:
        """Read on first use, since the newest does not exist while its task is being learned."""
        return [expert.identifier for expert in self.experts if expert.identifier]

    @cached_property
    def _weigh(self) -> Callable[[Tensor], Tensor]:
        return self.identifiers[0].together(self.identifiers)

    @cached_property
    def _thresholds(self) -> Tensor:
        return torch.stack([identifier.threshold for identifier in self.identifiers])

    def evidence(self, shown: Tensor) -> Tensor:
        """Each expert's evidence [B, E], from what the identifiers are shown."""
        if not self.agent.routed:
            return torch.ones(shown.shape[0], 1, device=shown.device)
        describe = self.identifiers[0].describe
        if tracing() or self.agent.identifier_view.inputs.kind != "grid" or len(shown) < 2:
            return self._weigh(describe(shown))
        first, places = distinct(row_hashes(shown.cpu().numpy()))  # Episodes share many of their views.
        return self._weigh(describe(shown[first]))[places]

    def choose(self, evidence: Tensor) -> tuple[Tensor, Tensor]:
        """The expert with the most evidence [B], and whether that reaches its identifier's threshold [B]."""
        experts = evidence.argmax(1)
        if not self.agent.routed:
            return experts, torch.ones_like(experts, dtype=torch.bool)
        return experts, evidence.amax(1) >= self._thresholds[experts]

    def outputs(self, expert: int, inputs: Tensor, rows: Tensor | None = None) -> Tensor:
        """One expert's raw outputs, on all the inputs or on some of their rows."""
        return self.experts[expert].model(inputs if rows is None else inputs[rows])

    def logits(self, expert: int, outputs: Tensor) -> Tensor:
        """An expert's outputs as the agent gives them, in which what it does not know is ruled out."""
        shape = self.agent.shape
        return padded(self._distributions[expert].parameters(outputs), shape.outputs - shape.acts, EXCLUDED)

    def follow(self, chosen: Tensor, inputs: Tensor) -> Tensor:
        """Each row's logits from the expert chosen for it. Only the chosen ones run."""
        if len(self.experts) == 1:
            return self.logits(0, self.outputs(0, inputs))
        if tracing():  # A graph cannot branch on its input, so it records every expert.
            return self._pick(chosen, [self.outputs(expert, inputs) for expert in range(len(self.experts))])
        followed = set(chosen.tolist())
        if len(followed) == 1:
            (expert,) = followed
            return self.logits(expert, self.outputs(expert, inputs))
        shape = self.agent.shape
        logits = torch.empty(len(chosen), shape.outputs - shape.acts, device=chosen.device)
        for expert in followed:
            rows = (chosen == expert).nonzero()[:, 0]
            logits[rows] = self.logits(expert, self.outputs(expert, inputs, rows))
        return logits

    def _pick(self, chosen: Tensor, outputs: list[Tensor]) -> Tensor:
        every = torch.stack([self.logits(expert, own) for expert, own in enumerate(outputs)], 1)
        return every.gather(1, chosen[:, None, None].expand(-1, 1, every.shape[2]))[:, 0]

    def classify(self, encoded: Tensor) -> Routed:
        """Route each image alone. It takes them as `Agent.encode` gives them."""
        chosen, known = self.choose(self.evidence(encoded))
        return Routed(self.follow(chosen, encoded), chosen, known)

    def split_state(self, state: Tensor) -> EpisodeState:
        return EpisodeState(*state.split(self._state_widths, 1))

    def act(self, observations: Tensor, state: Tensor) -> Routed:
        """Route each step by its episode's observations so far."""
        view, before = self.agent.identifier_view, self.split_state(state)
        previous = observations
        if view.tracks_change:
            previous = torch.where(before.steps > 0, before.previous, observations)
        steps = before.steps + 1
        evidence = before.evidence + (self.evidence(view(observations, previous)) - before.evidence) / steps
        chosen, known = self.choose(evidence)
        after = [evidence, steps, observations] if view.tracks_change else [evidence, steps]
        if not any(expert.model.state_size for expert in self.experts):
            return Routed(self.follow(chosen, observations), chosen, known, torch.cat(after, 1))
        # Every expert watches the whole episode, so that one which takes over midway remembers it.
        outputs, hidden = step_each([each.model for each in self.experts], observations, State(before.hidden))
        assert hidden is not None
        return Routed(self._pick(chosen, outputs), chosen, known, torch.cat([*after, hidden], 1))

"""Choosing an expert with no task label. Evaluation, `sidelong.load` and exports all run this."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor, nn

from sidelong.accelerate.repeats import distinct, row_hashes
from sidelong.agent.agent import Agent
from sidelong.models.distributions import EXCLUDED, distribution
from sidelong.models.model import padded
from sidelong.models.tracing import tracing


class Router(nn.Module):
    """An agent as it is used. Tasks are numbered as in `Agent.tasks`.

    An agent with a single network has nothing to choose, and always names its newest task. A router
    copies some of the agent's tensors, so make a new one after changing or moving them.
    """

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.agent, self.routed = agent.eval(), agent.routed
        self.stages = list(agent.tasks.values())
        self.newest = self.stages.index(len(agent.stages) - 1)
        device = next(iter(agent.state_dict().values())).device
        self._distributions = {
            stage: distribution(agent.stages[stage].shape, agent.allowed(stage), device)
            for stage in self.stages
        }
        remembered = agent.inputs.size if agent.tracks_change else 0
        self.state_size = len(self.stages) + 1 + remembered

    @cached_property
    def _weigh(self) -> Callable[[Tensor], Tensor]:
        """Made on first use, since the newest identifier does not exist while its task is being learned."""
        return self.agent.identifiers[0].together([self.agent.identifiers[stage] for stage in self.stages])

    @cached_property
    def _thresholds(self) -> Tensor:
        return torch.stack([self.agent.identifiers[stage].threshold for stage in self.stages])

    def logits(self, task: int, encoded: Tensor) -> Tensor:
        """One task's expert: logits [B, N], or the means and log standard deviations of actions."""
        return self.parameters_of(task, self.agent.experts[self.stages[task]](encoded))

    def parameters_of(self, task: int, outputs: Tensor) -> Tensor:
        shape, own = self.agent.shape, self._distributions[self.stages[task]].parameters(outputs)
        return padded(own, shape.outputs - shape.acts, EXCLUDED)

    def evidence(self, clues: Tensor) -> Tensor:
        """Each task's evidence [B, T]."""
        if not self.routed:
            tasks = torch.arange(len(self.stages), device=clues.device)
            return (tasks == self.newest).float().expand(clues.shape[0], -1)
        describe = self.agent.identifiers[0].describe
        if tracing() or self.agent.inputs.kind != "grid" or len(clues) < 2:
            return self._weigh(describe(clues))
        first, places = distinct(row_hashes(clues.cpu().numpy()))  # Episodes share many of their views.
        return self._weigh(describe(clues[first]))[places]

    def known(self, evidence: Tensor) -> Tensor:
        """Whether the likeliest task's mean evidence [B, T] reaches that task's threshold."""
        best, task = evidence.max(1)
        if not self.routed:
            return torch.ones_like(task, dtype=torch.bool)
        return best >= self._thresholds[task]

    def follow(self, tasks: Tensor, encoded: Tensor) -> Tensor:
        """Each row's logits from the expert of its task."""
        if not self.routed:
            return self.logits(self.newest, encoded)
        if tracing():  # A graph cannot branch on its input, so it records every expert.
            every = torch.stack([self.logits(task, encoded) for task in range(len(self.stages))], 1)
            return every.gather(1, tasks[:, None, None].expand(-1, 1, every.shape[2]))[:, 0]
        shape, followed = self.agent.shape, set(tasks.tolist())
        if len(followed) == 1:
            return self.logits(followed.pop(), encoded)
        logits = torch.empty(len(tasks), shape.outputs - shape.acts, device=tasks.device)
        for task in followed:
            rows = (tasks == task).nonzero()[:, 0]
            logits[rows] = self.logits(task, encoded[rows])
        return logits

    def classify(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Logits [B, N], the task [B], and whether the image looks like any known task [B]."""
        encoded = self.agent.encode(images)
        evidence = self.evidence(encoded)
        tasks = evidence.argmax(1)
        return self.follow(tasks, encoded), tasks, self.known(evidence)

    def act(self, observations: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """As `classify`, from the episode so far, and the next state.

        The state [B, S] holds each task's mean evidence, the number of steps and, for vectors, the
        last observation. It is zeros at an episode's start.
        """
        count = len(self.stages)
        mean, steps, previous = state[:, :count], state[:, count : count + 1], state[:, count + 1 :]
        kept = []
        if self.agent.tracks_change:
            previous, kept = torch.where(steps > 0, previous, observations), [observations]
        mean = mean + (self.evidence(self.agent.clues(observations, previous)) - mean) / (steps + 1)
        tasks = mean.argmax(1)
        state = torch.cat([mean, steps + 1, *kept], 1)
        return self.follow(tasks, observations), tasks, self.known(mean), state

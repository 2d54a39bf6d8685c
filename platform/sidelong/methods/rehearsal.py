"""Methods that keep one network's earlier outputs: on stored examples, or on the new task's."""

import copy

import torch
from torch import Tensor

from sidelong.agent.agent import Agent
from sidelong.methods.base import Batch, Lesson, Method, Training
from sidelong.models.distributions import EXCLUDED, Categorical
from sidelong.models.model import Model, apply_all, prepare_all


class LwF(Method):
    """Learning without forgetting (Li and Hoiem 2017): distils the earlier classes' outputs."""

    def learn(self, expert: Model, agent: Agent, lesson: Lesson) -> None:
        if len(agent.stages) == 1:
            lesson.train(expert)
            return
        settings, teacher = self.settings.lwf, copy.deepcopy(expert).requires_grad_(False)
        device = next(expert.parameters()).device
        earlier = Categorical(agent.shape, agent.allowed(len(agent.stages) - 2), device)
        weight = earlier.mask.new_tensor(settings.strength * settings.temperature**2)

        def penalty(batch: Batch) -> Tensor:
            target = earlier.parameters(teacher.finish(*batch.prepared) / settings.temperature)
            student = earlier.parameters(batch.outputs / settings.temperature)
            return weight * earlier.divergence(target, student).mean()

        lesson.train(expert, Training(penalty))


class Replay(Method):
    """Mixes stored examples into every gradient.

    Images are replayed with their labels. In RL the target is the policy as it was when the
    example was stored: behaviour cloning.
    """

    def learn(self, expert: Model, agent: Agent, lesson: Lesson) -> None:
        lesson.train(expert, self._rehearsal(expert, agent, lesson) if agent.memory else Training())
        inputs, labels = lesson.examples(self.settings.replay.size)
        latest = {"inputs": inputs, "targets": lesson.distribution.parameters(apply_all(expert, inputs))}
        if labels is not None:
            latest["labels"] = labels
        for name, tensor in latest.items():
            agent.memory[name] = torch.cat([agent.memory[name], tensor]) if name in agent.memory else tensor

    def _rehearsal(self, expert: Model, agent: Agent, lesson: Lesson) -> Training:
        memory, size = agent.memory, self.settings.replay.batch
        targets = memory["targets"]
        columns = [targets, memory.get("labels", targets), *prepare_all(expert, memory["inputs"])]
        batch = [column.new_empty(size, *column.shape[1:]) for column in columns]
        strength = targets.new_tensor(self.settings.replay.strength)

        def refill() -> None:
            rows = torch.randint(len(targets), (size,), device=targets.device)
            for column, part in zip(columns, batch, strict=True):
                torch.index_select(column, 0, rows, out=part)

        def penalty(_: Batch) -> Tensor:
            outputs = expert.finish(*batch[2:])
            if "labels" not in memory:
                return strength * lesson.distribution.divergence(batch[0], outputs).mean()
            wrong = -lesson.distribution.log_prob(outputs, batch[1]).mean()
            return strength * wrong + self.drift(batch[0], outputs)

        return Training(penalty, refill)

    def drift(self, stored: Tensor, outputs: Tensor) -> Tensor | float:
        return 0.0


class DarkReplay(Replay):
    """DER++ (Buzzega et al. 2020), with the logits that each task ended on."""

    def drift(self, stored: Tensor, outputs: Tensor) -> Tensor | float:
        errors = torch.where(stored > EXCLUDED / 2, outputs - stored, 0)
        return self.settings.der.strength * errors.square().mean()

"""Methods that keep one network's earlier outputs: on stored examples, or on the new task's."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sidelong.config.values import Count, Positive, Section, Weight
from sidelong.methods.base import Batch, Lesson, Method, MethodSettings, Training

if TYPE_CHECKING:
    from torch import Tensor

    from sidelong.agent.agent import Agent
    from sidelong.models.model import Model


class LwFSection(Section):
    strength: Weight = 1.0
    """Weight of the distillation loss."""
    temperature: Positive = 2.0
    """Softens both networks' outputs."""


class LwF(Method):
    """Learning without forgetting (Li and Hoiem 2017): distils the earlier classes' outputs."""

    class Settings(MethodSettings):
        lwf: LwFSection = LwFSection()

    domains = ("images",)

    def learn(self, expert: Model, agent: Agent, lesson: Lesson) -> None:
        from sidelong.models.distributions import Categorical
        from sidelong.models.model import frozen_copy

        if len(agent.stages) == 1:
            lesson.train(expert)
            return
        settings, teacher = self.settings.lwf, frozen_copy(expert)
        earlier_classes = {label for stage in agent.stages[:-1] for label in stage.allowed}
        earlier = Categorical(agent.shape, earlier_classes, next(expert.parameters()).device)
        weight = earlier.mask.new_tensor(settings.strength * settings.temperature**2)

        def penalty(batch: Batch) -> Tensor:
            target = earlier.parameters(teacher(batch.inputs) / settings.temperature)
            student = earlier.parameters(batch.outputs / settings.temperature)
            return weight * earlier.divergence(target, student).mean()

        lesson.train(expert, Training(penalty))


class ReplaySection(Section):
    size: Count = 500
    """Examples stored for each task."""
    batch: Count = 128
    """Stored examples in each gradient."""
    strength: Weight = 1.0
    """Weight of their loss."""


class Replay(Method):
    """Mixes stored examples into every gradient.

    Images are replayed with their labels. In RL the target is the policy as it was when the
    example was stored: behaviour cloning.
    """

    class Settings(MethodSettings):
        replay: ReplaySection = ReplaySection()

    works_with_memory = False
    first_stage_reads = ("replay.size",)

    def learn(self, expert: Model, agent: Agent, lesson: Lesson) -> None:
        import torch

        from sidelong.models.model import apply_all

        lesson.train(expert, self._rehearsal(expert, agent, lesson) if agent.memory else Training())
        inputs, labels = lesson.examples(self.settings.replay.size)
        latest = {"inputs": inputs, "targets": lesson.distribution.parameters(apply_all(expert, inputs))}
        if labels is not None:
            latest["labels"] = labels
        for name, tensor in latest.items():
            agent.memory[name] = torch.cat([agent.memory[name], tensor]) if name in agent.memory else tensor

    def _rehearsal(self, expert: Model, agent: Agent, lesson: Lesson) -> Training:
        import torch

        stored = {
            name: agent.memory[name] for name in ("inputs", "targets", "labels") if name in agent.memory
        }
        size, count = self.settings.replay.batch, len(stored["inputs"])
        drawn = {name: column.new_empty(size, *column.shape[1:]) for name, column in stored.items()}
        strength = stored["targets"].new_tensor(self.settings.replay.strength)

        def draw() -> None:
            rows = torch.randint(count, (size,), device=strength.device)
            for name, column in stored.items():
                torch.index_select(column, 0, rows, out=drawn[name])

        def penalty(_: Batch) -> Tensor:
            outputs = expert(drawn["inputs"])
            if "labels" not in drawn:
                return strength * lesson.distribution.divergence(drawn["targets"], outputs).mean()
            cross_entropy = -lesson.distribution.log_prob(outputs, drawn["labels"]).mean()
            return strength * cross_entropy + self.drift(drawn["targets"], outputs)

        return Training(penalty, before_step=draw)

    def drift(self, stored: Tensor, outputs: Tensor) -> Tensor | float:
        """A further loss, for how far the logits have moved from the stored ones."""
        return 0.0


class DERSection(Section):
    strength: Weight = 0.1
    """Weight of the squared error from the stored logits."""


class DarkReplay(Replay):
    """DER++ (Buzzega et al. 2020), with the logits that each task ended on."""

    class Settings(Replay.Settings):
        der: DERSection = DERSection()

    domains = ("images",)

    def drift(self, stored: Tensor, outputs: Tensor) -> Tensor | float:
        from sidelong.models.distributions import EXCLUDED

        was_allowed = stored > EXCLUDED / 2
        return self.settings.der.strength * (outputs - stored).where(was_allowed, 0).square().mean()

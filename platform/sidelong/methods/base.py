"""The protocol between methods and the stage loop. Built-in methods and users' methods share it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from sidelong.agent.agent import Agent
from sidelong.config.variant import Recipe
from sidelong.models.distributions import Distribution
from sidelong.models.model import Model


@dataclass(frozen=True)
class Batch:
    """What a penalty may look at: the model's prepared inputs, and its outputs on them."""

    prepared: tuple[Tensor, ...]
    outputs: Tensor


Penalty = Callable[[Batch], Tensor]


@dataclass(frozen=True)
class Training:
    """How a method departs from plain training."""

    penalty: Penalty | None = None
    """Added to the loss. It may be compiled, so what changes between steps must be tensors."""
    before_step: Callable[[], None] | None = None
    """Called before each gradient, for instance to refill tensors that the penalty reads."""
    share: float = 1.0
    """The share of the task's budget to spend."""
    rate: float = 1.0
    """Scales the learning rate."""
    with_earlier_tasks: bool = False
    """Train on the earlier tasks too. A method that does must say so in its name."""
    track_path: bool = False
    """Images: return each weight's sum of −gradient x movement."""

    def prepare_step(self, model: Model) -> None:
        model.before_step()
        if self.before_step:
            self.before_step()

    def loss(self, task_loss: Tensor, batch: Batch) -> Tensor:
        return task_loss + self.penalty(batch) if self.penalty else task_loss


PLAIN = Training()


class Lesson(Protocol):
    """The current task as a method sees it, whether it is an environment or a data set."""

    size: int
    """The number of training images, or of environment steps."""
    distribution: Distribution

    def train(self, model: Model, how: Training = PLAIN) -> dict[str, Tensor]:
        """Train the model's trainable weights in place, by PPO or by cross-entropy."""

    def examples(self, count: int) -> tuple[Tensor, Tensor | None]:
        """Up to `count` random inputs of this task, and their labels if it has any."""


class Method:
    """A way to learn tasks in turn. As it stands, it fine-tunes one network."""

    routed = False
    """Set it in your own method if each task gets its own expert, to be chosen by identifiers."""

    def __init__(self, settings: Recipe) -> None:
        self.settings = settings

    def expert(self, agent: Agent) -> Model:
        """The expert for the next task. This also rebuilds saved agents, so it may use no data."""
        return agent.experts[-1] if agent.experts else agent.network()

    def learn(self, expert: Model, agent: Agent, lesson: Lesson) -> None:
        """Teach the expert. Tensors that later stages need go in `agent.memory`."""
        lesson.train(expert)

    def finish(self, agent: Agent) -> None:
        """Change a copy of the agent before it is scored or saved, for instance by pruning it."""

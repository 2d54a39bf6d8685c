"""The protocol between methods and the stage loop. Built-in methods and users' methods share it.

The driver reads each method's declarations to plan a run, and must not load torch. So the modules of this
package import torch, and whatever needs it, inside the functions that train.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

from sidelong.config.values import Section

if TYPE_CHECKING:
    from torch import Tensor

    from sidelong.agent.agent import Agent, Stage
    from sidelong.agent.pool import Expert
    from sidelong.catalog import Domain
    from sidelong.config.variant import Settings as Experiment
    from sidelong.models.distributions import Distribution
    from sidelong.models.model import Model, Step
    from sidelong.shapes import Shape


@dataclass(frozen=True)
class Batch:
    """What a penalty may look at: a minibatch's raw inputs, and the model's outputs on them."""

    inputs: Tensor
    outputs: Tensor
    over_sequences: Callable[[Step], Tensor] | None = None
    """If the model has a memory: what another step function outputs on the same sequences and state."""


Penalty = Callable[[Batch], "Tensor"]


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

    @property
    def distribution(self) -> Distribution:
        """What the model's outputs stand for on this task."""

    def train(self, model: Model, how: Training = PLAIN) -> dict[str, Tensor]:
        """Train the model's trainable weights in place, by reinforcement or by cross-entropy."""

    def examples(self, count: int, at_most: bool = False) -> tuple[Tensor, Tensor | None]:
        """`count` random inputs of this task, or all its images if it has fewer, and any labels.

        In RL they come from the latest rollout. If that is too short, more steps are played and counted,
        unless `at_most` says that fewer will do.
        """


class MethodSettings(Section):
    """The top-level keys of an experiment file that a method reads. A method adds its own in a subclass."""

    options: dict[str, Any] = {}
    """Settings of your own method."""


class Method:
    """A way to learn tasks in turn. As it stands, it fine-tunes one network."""

    Settings: ClassVar[type[MethodSettings]] = MethodSettings

    routed: ClassVar[bool] = False
    """Whether each task gets its own expert, to be chosen by identifiers."""
    domains: ClassVar[tuple[Domain, ...]] = ("rl", "images")
    uses_gradients: ClassVar[bool] = True
    """False for a method that never calls `lesson.train`, so that the learner's settings are refused."""
    uses_earlier_tasks: ClassVar[bool] = False
    """Whether it trains `with_earlier_tasks`."""
    uses_base_policy: ClassVar[bool] = False
    """Whether it builds on the pretrained policy that `base` names."""
    works_with_memory: ClassVar[bool] = True
    """False if it runs a policy on single observations, outside their episodes."""
    can_add_outputs: ClassVar[bool] = True
    """False if its experts, though routed, share their output layer."""

    # Trials share a step if all that it reads is equal. Users' methods are taken to read everything.
    first_stage_reads: ClassVar[tuple[str, ...] | None] = None
    """The dotted keys that the first stage reads, or None if it is plain training, which methods share."""
    finish_reads: ClassVar[tuple[str, ...]] = ()
    """The dotted keys that only `finish` reads, so that sweeping them trains once."""

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    @classmethod
    def of(cls, settings: dict[str, Any]) -> Self:
        return cls(cls.Settings.model_validate(settings))

    def unused_settings(self, experiment: Experiment, shape: Shape | None) -> dict[str, str]:
        """Those of its own dotted keys that would change nothing, with why. `shape` is None until known."""
        return {}

    def compiles_from(self, experiment: Experiment) -> int:
        """The budget from which compiling a stage saves more time than it takes."""
        return 200_000

    def grow(self, agent: Agent, stage: Stage) -> Expert:
        """Begin a stage, and give it the model that `expert` makes. The stage loop calls this."""
        from sidelong.models.model import Model

        agent.routed = self.routed
        agent.built_by_method = not type(self).expert.__module__.startswith("sidelong.")
        agent.begin(stage)
        model = self.expert(agent)
        if not isinstance(model, Model):
            raise TypeError(f"{type(self).__name__}.expert must return a sidelong.Model")
        return agent.assign(model)

    def expert(self, agent: Agent) -> Model:
        """The model for the next task. In your own method it also rebuilds saved agents, so use no data."""
        return agent.experts[-1] if agent.experts else agent.network()

    def learn(self, expert: Model, agent: Agent, lesson: Lesson) -> None:
        """Teach the expert. Tensors that later stages need go in `agent.memory`."""
        lesson.train(expert)

    def finish(self, agent: Agent) -> None:
        """Change a copy of the agent before it is scored or saved, for instance by pruning it."""

"""The baselines that need no machinery."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from sidelong.methods.base import Lesson, Method, Training

if TYPE_CHECKING:
    from sidelong.agent.agent import Agent
    from sidelong.models.model import Model
    from sidelong.models.network import Network


class FineTuning(Method):
    pass


class Scratch(Method):
    routed = True

    def expert(self, agent: Agent) -> Model:
        return agent.network()


class Joint(Method):
    uses_earlier_tasks = True

    def learn(self, expert: Model, agent: Agent, lesson: Lesson) -> None:
        lesson.train(expert, Training(with_earlier_tasks=True))


def centre_features(network: Model, agent: Agent, lesson: Lesson) -> None:
    """Centre a frozen encoder's features on the task. Not for a policy, whose inputs change as it learns."""
    from sidelong.models.network import FrozenEncoder

    if not agent.shape.acts and isinstance(network.encoder, FrozenEncoder):
        network.encoder.centre_on(lesson.examples(4096)[0])


class FeatureExtraction(Method):
    routed = True

    def expert(self, agent: Agent) -> Model:
        from sidelong.models.network import over_frozen_encoder

        if not agent.experts:
            return agent.network()
        return over_frozen_encoder(cast("Network", agent.experts[0]), agent.network_shape)

    def learn(self, expert: Model, agent: Agent, lesson: Lesson) -> None:
        centre_features(expert, agent, lesson)
        lesson.train(expert)

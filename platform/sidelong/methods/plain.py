"""The baselines that need no machinery."""

from typing import cast

from sidelong.agent.agent import Agent
from sidelong.methods.base import Lesson, Method, Training
from sidelong.models.model import Model, TopOnly
from sidelong.models.network import Network, new_top


class FineTuning(Method):
    pass


class Scratch(Method):
    def expert(self, agent: Agent) -> Model:
        return agent.network()


class Joint(Method):
    def learn(self, expert: Model, agent: Agent, lesson: Lesson) -> None:
        lesson.train(expert, Training(with_earlier_tasks=True))


def over_frozen_bottom(base: Network, agent: Agent) -> TopOnly:
    return TopOnly(base.bottom, new_top(agent.shape, base.features, base.hidden))


def centre_features(expert: Model, agent: Agent, lesson: Lesson) -> None:
    """Not for a policy, whose inputs change as it learns."""
    if isinstance(expert, TopOnly) and not agent.shape.acts:
        expert.centre_on(lesson.examples(4096)[0])


class FeatureExtraction(Method):
    def expert(self, agent: Agent) -> Model:
        if not agent.experts:
            return agent.network()
        return over_frozen_bottom(cast(Network, agent.experts[0]), agent)

    def learn(self, expert: Model, agent: Agent, lesson: Lesson) -> None:
        centre_features(expert, agent, lesson)
        lesson.train(expert)

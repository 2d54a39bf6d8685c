"""Reinforcement learning, as the stage loop sees it."""

from collections.abc import Sequence

from torch import Tensor

from sidelong.agent.agent import Agent
from sidelong.agent.routing import Router
from sidelong.config.variant import Settings
from sidelong.evaluation.episodes import Inferred, Policy, mean_return
from sidelong.models.weights import fingerprint
from sidelong.streams.tasks import Assessment, Curriculum, Journal, Outcome, Score, Task


class Environments:
    def __init__(self, curriculum: Curriculum, settings: Settings, seed: int, runners: int = 0) -> None:
        self.curriculum, self.settings, self.seed, self.runners = curriculum, settings, seed, runners
        self._returns: dict[tuple[bytes, str], float] = {}

    def teach(self, index: int, agent: Agent, journal: Journal) -> Outcome:
        from sidelong.learners.environment_lesson import EnvironmentLesson  # RLlib is slow to import.

        tasks = self.curriculum.tasks[: index + 1]
        lesson = EnvironmentLesson(tasks, agent, self.settings, journal, self.runners)
        agent.method().learn(agent.experts[-1], agent, lesson)
        return lesson.outcome()

    def clues(self, index: int, agent: Agent, seen: dict[str, Tensor]) -> tuple[Tensor, None]:
        return seen["clues"], None

    def assess(self, agent: Agent, routings: Sequence[str]) -> Assessment:
        router, names, result = Router(agent), list(agent.tasks), Assessment()
        device = next(agent.parameters()).device
        prints = [fingerprint(agent.experts[stage]) for stage in router.stages]

        def play(policy: Policy, task: Task) -> float:
            return mean_return(policy, task, agent.shape, self.settings.evaluation, self.seed)

        def with_expert(number: int, task: Task) -> float:
            key = (prints[number], task.name)  # A frozen expert would only repeat its episodes.
            if key not in self._returns:
                self._returns[key] = play(lambda x, _: router.logits(number, x.to(device)), task)
            return self._returns[key]

        for task in self.curriculum.scored:
            if "none" in routings:
                result.scores.append(Score(task.name, "none", with_expert(router.newest, task)))
            if "oracle" in routings and task.name in names:
                result.scores.append(Score(task.name, "oracle", with_expert(names.index(task.name), task)))
            if "inferred" in routings:
                policy = Inferred(router, self.settings.evaluation.episodes, device)
                result.scores.append(Score(task.name, "inferred", play(policy, task)))
                result.add_routing(task.name, names, policy.tasks, policy.known)
        return result

"""Scoring a classifier on each task's held-out images."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from sidelong.agent.agent import Agent
from sidelong.agent.loaded import posterior_uncertainty
from sidelong.agent.pool import Expert
from sidelong.agent.routing import Router
from sidelong.evaluation.remembering import Memos, RememberingRouter
from sidelong.evaluation.scores import Assessment, Measure, Score
from sidelong.models.distributions import exclusion
from sidelong.models.variational import Variational
from sidelong.streams.tasks import Task

UNCERTAINTY_IMAGES, UNCERTAINTY_DRAWS = 500, 8


class ImageScorer:
    """Scores one trial's agent, after each of its stages.

    Args:
        load: Gives a task's held-out images, as the agent's experts take them, and their labels.
    """

    def __init__(self, tasks: Sequence[Task], load: Callable[[Task, Agent], tuple[Tensor, Tensor]]) -> None:
        self._tasks, self._load = tasks, load
        self._examples: dict[str, tuple[Tensor, Tensor]] = {}
        self._memos: Memos = {}

    def assess(self, agent: Agent, routings: Sequence[str]) -> Assessment:
        """Score every task under those of the routings that apply to it."""
        router, result = RememberingRouter(agent, self._memos), Assessment()
        for task in self._tasks:
            if task.name not in self._examples:
                self._examples[task.name] = self._load(task, agent)
            router.task = task.name
            assess_task(router, task, *self._examples[task.name], routings, result)
        return result


@torch.no_grad()
def assess_task(
    router: Router, task: Task, inputs: Tensor, labels: Tensor, routings: Sequence[str], result: Assessment
) -> None:
    def logits_of(expert: int) -> Tensor:
        return router.logits(expert, router.outputs(expert, inputs))

    def score(routing: str, logits: Tensor) -> None:
        result.scores.append(Score(task.name, routing, int((logits.argmax(1) == labels).sum()) / len(labels)))

    result.measures.append(Measure(task.name, "scored_images", "", len(labels)))
    if "none" in routings:
        score("none", logits_of(router.newest))
    if "oracle" in routings and (own := router.place_of(task.name)) is not None:
        logits = logits_of(own)
        score("oracle", logits + exclusion(logits.shape[1], task.allowed).to(logits))
    if "batch" in routings:
        chosen, _ = router.choose(router.evidence(inputs).mean(0, keepdim=True))
        score("batch", logits_of(int(chosen)))
    if "inferred" in routings:
        routed = router.classify(inputs)
        score("inferred", routed.logits)
        result.add_routing(task.name, router.tasks, routed.expert, routed.known)
    newest = router.experts[router.newest]
    if task.name == router.agent.stages[-1].task and isinstance(newest.model, Variational):
        result.measures += _uncertainty(task, newest, inputs, logits_of(router.newest).argmax(1) == labels)


def _uncertainty(task: Task, expert: Expert, inputs: Tensor, correct: Tensor) -> list[Measure]:
    """The expert's mean uncertainty on images that it gets right, and on those that it gets wrong."""
    measures = []
    for detail, rows in (("right", correct), ("wrong", ~correct)):
        if rows.any():
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(0)
                images = inputs[rows][:UNCERTAINTY_IMAGES]
                total, epistemic = posterior_uncertainty(expert, images, UNCERTAINTY_DRAWS)
            measures.append(Measure(task.name, "entropy", detail, float(total.mean())))
            measures.append(Measure(task.name, "epistemic", detail, float(epistemic.mean())))
    return measures

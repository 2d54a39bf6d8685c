"""Scoring a policy by playing whole episodes, with no learning and no bonus."""

import itertools
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from sidelong.agent.agent import Agent
from sidelong.agent.routing import Router
from sidelong.config.learning import Evaluation
from sidelong.evaluation.scores import Assessment, Score
from sidelong.models.distributions import distribution
from sidelong.models.model import State
from sidelong.models.weights import fingerprint
from sidelong.seeds import derive, environment_seeds
from sidelong.shapes import Shape
from sidelong.streams.environments.vector import open_environments
from sidelong.streams.tasks import Task


class Policy(Protocol):
    states: Tensor
    """[episodes, S]. An episode's row is zeros at its start."""

    def __call__(self, observations: Tensor, playing: Tensor) -> Tensor:
        """From the observations of some episodes, and which episodes they are, to their logits."""


class OneExpert:
    """The policy under routing `none` and `oracle`."""

    def __init__(self, router: Router, expert: int, episodes: int) -> None:
        self._router, self._expert, self._model = router, expert, router.experts[expert].model
        self.states = torch.zeros(episodes, self._model.state_size, device=router.device)

    def __call__(self, observations: Tensor, playing: Tensor) -> Tensor:
        state = State(self.states[playing]) if self._model.state_size else None
        outputs, hidden = self._model.step(observations, state)
        if hidden is not None:
            self.states[playing] = hidden
        return self._router.logits(self._expert, outputs)


class Inferred:
    """The label-free policy. It is given observations and nothing else."""

    def __init__(self, router: Router, episodes: int) -> None:
        self._router = router
        self.states = torch.zeros(episodes, router.state_size, device=router.device)
        self.chosen = torch.zeros(episodes, dtype=torch.long, device=router.device)
        self.known = torch.zeros(episodes, dtype=torch.bool, device=router.device)

    def __call__(self, observations: Tensor, playing: Tensor) -> Tensor:
        routed = self._router.act(observations, self.states[playing])
        assert routed.state is not None
        self.chosen[playing], self.known[playing], self.states[playing] = (
            routed.expert,
            routed.known,
            routed.state,
        )
        return routed.logits


@torch.no_grad()
def mean_return(policy: Policy, task: Task, shape: Shape, settings: Evaluation, seed: int) -> float:
    """Every copy plays exactly one episode, so short episodes are not over-counted.

    The layouts depend on the trial's seed alone, so stages and variants are compared on the same ones.
    """
    count, names, device = settings.episodes, (seed, task.name), policy.states.device
    environments = open_environments(
        [(task, count)], environment_seeds(settings.split, count, *names), scoring=True
    )
    choices = distribution(shape, task.allowed)
    random = torch.Generator().manual_seed(derive(settings.split, *names))
    cut_off = settings.cut_at or (None if task.step_limit else settings.max_steps)
    observations, playing, returns = environments.reset(), np.arange(count), np.zeros(count)
    resetting = np.zeros(count, bool)
    for _ in itertools.islice(itertools.count(), cut_off):
        logits = policy(torch.from_numpy(observations).to(device), torch.from_numpy(playing).to(device)).cpu()
        noise = choices.noise(len(playing), generator=random)
        actions = choices.act(logits, torch.zeros_like(noise) if settings.greedy else noise)
        step = environments.step(actions.numpy(), playing)
        returns[playing] += step.own_rewards
        if resetting.any():  # A life was lost, and the policy begins the next afresh, as it did in training.
            policy.states[playing[resetting]] = 0
        going = ~step.own_ended
        observations, playing, resetting = step.observations[going], playing[going], step.ended[going]
        if not len(playing):
            break
    environments.close()
    return float(returns.mean())


class EpisodeScorer:
    """Scores one trial's agent, after each of its stages."""

    def __init__(self, tasks: Sequence[Task], settings: Evaluation, seed: int) -> None:
        self._tasks, self._settings, self._seed = tasks, settings, seed
        self._returns: dict[tuple[object, ...], float] = {}

    def assess(self, agent: Agent, routings: Sequence[str]) -> Assessment:
        """Score every task under those of the routings that apply to it."""
        router, result = Router(agent), Assessment()
        episodes = self._settings.episodes
        fingerprints = [(fingerprint(expert.model), expert.allowed) for expert in router.experts]

        def play(policy: Policy, task: Task) -> float:
            return mean_return(policy, task, agent.shape, self._settings, self._seed)

        def with_expert(expert: int, task: Task) -> float:
            key = (fingerprints[expert], task.name)  # A frozen expert would only repeat its episodes.
            if key not in self._returns:
                self._returns[key] = play(OneExpert(router, expert, episodes), task)
            return self._returns[key]

        for task in self._tasks:
            if "none" in routings:
                result.scores.append(Score(task.name, "none", with_expert(router.newest, task)))
            if "oracle" in routings and (own := router.place_of(task.name)) is not None:
                result.scores.append(Score(task.name, "oracle", with_expert(own, task)))
            if "inferred" in routings:
                policy = Inferred(router, episodes)
                result.scores.append(Score(task.name, "inferred", play(policy, task)))
                result.add_routing(task.name, router.tasks, policy.chosen, policy.known)
        return result

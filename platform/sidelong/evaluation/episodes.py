"""Playing whole episodes, with no learning and no bonus."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from sidelong.agent.routing import Router
from sidelong.config.learning import Evaluation
from sidelong.models.distributions import distribution
from sidelong.seeds import derive, environment_seeds
from sidelong.shapes import Shape
from sidelong.streams.environments.vector import open_environments
from sidelong.streams.tasks import Task

Policy = Callable[[Tensor, np.ndarray], Tensor]
"""From the observations of some episodes, and which episodes they are, to their logits."""


@torch.no_grad()
def mean_return(policy: Policy, task: Task, shape: Shape, settings: Evaluation, seed: int) -> float:
    """Every copy plays exactly one episode, so short episodes are not over-counted.

    The layouts depend on the trial's seed alone, so stages and variants are compared on the same ones.
    """
    count, names = settings.episodes, (seed, task.name)
    batch = open_environments([(task, count)], environment_seeds(settings.split, count, *names))
    choices = distribution(shape, task.allowed)
    random = torch.Generator().manual_seed(derive(settings.split, *names))
    observations, playing, returns = batch.reset(), np.arange(count), np.zeros(count)
    for _ in range(settings.max_steps):
        logits = policy(torch.from_numpy(observations), playing).cpu()
        noise = choices.noise(len(playing), generator=random) * (not settings.greedy)
        actions = choices.act(logits, noise).numpy()
        observations, rewards, ended, *_ = batch.step(actions, playing)
        returns[playing] += rewards
        observations, playing = observations[~ended], playing[~ended]
        if not len(playing):
            break
    batch.close()
    return float(returns.mean())


class Inferred:
    """The label-free policy. It is given observations and nothing else."""

    def __init__(self, router: Router, episodes: int, device: torch.device) -> None:
        self.router = router
        self.states = torch.zeros(episodes, router.state_size, device=device)
        self.tasks = torch.zeros(episodes, dtype=torch.long, device=device)
        self.known = torch.zeros(episodes, dtype=torch.bool, device=device)

    def __call__(self, observations: Tensor, playing: np.ndarray) -> Tensor:
        rows = torch.from_numpy(playing).to(self.states.device)
        results = self.router.act(observations.to(rows.device), self.states[rows])
        logits, self.tasks[rows], self.known[rows], self.states[rows] = results
        return logits

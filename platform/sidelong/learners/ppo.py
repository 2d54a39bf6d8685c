"""The mathematics of PPO (Schulman et al. 2017), on whole rollouts."""

import numpy as np
import torch
from torch import Tensor

from sidelong.accelerate.optimiser import Optimiser, finite
from sidelong.accelerate.repeats import distinct, distinct_by_row
from sidelong.config.learning import PPO
from sidelong.learners.rollout import Rollout
from sidelong.methods.base import Batch, Training
from sidelong.models.distributions import Distribution
from sidelong.models.model import Model, prepare_all


def advantages(
    rewards: np.ndarray, values: np.ndarray, ended: np.ndarray, timeouts: np.ndarray, gamma: float, lam: float
) -> np.ndarray:
    """GAE [T, N] from values [T + 1, N].

    The row after an episode's end holds its last observation, so a time limit bootstraps from the
    next row like any other step. Only a true end does not.
    """
    errors = rewards + gamma * values[1:] * (~ended | timeouts) - values[:-1]
    carries = (gamma * lam * ~ended).astype(errors.dtype)
    for t in range(len(errors) - 2, -1, -1):
        errors[t] += carries[t] * errors[t + 1]
    return errors


def ppo_loss(
    outputs: Tensor, actions: Tensor, columns: Tensor, weights: Tensor, distribution: Distribution
) -> Tensor:
    """The clipped surrogate, value and entropy losses.

    Args:
        columns: [3, B]: each action's old log-probability, its advantage, and the value target.
        weights: The clip range, and the weights of the value loss, the entropy bonus and the barrier.
    """
    old_log_prob, advantage, target = columns.unbind()
    clip, value_weight, entropy_weight, barrier = weights.unbind()
    ratio = (distribution.log_prob(outputs, actions) - old_log_prob).exp()
    surrogate = torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)
    value_error = (outputs[:, 0] - target).square()
    breadth = entropy_weight * distribution.entropy(outputs) - barrier * distribution.narrowness(outputs)
    return (value_weight * value_error - surrogate - breadth).mean()


class Updater:
    """Learns from rollouts. A minibatch's repeated observations pass through the network once."""

    def __init__(
        self, expert: Model, distribution: Distribution, settings: PPO, how: Training, compile: bool
    ) -> None:
        self.expert, self.distribution, self.settings, self.how = expert, distribution, settings, how
        self.device = next(expert.parameters()).device
        self.random = np.random.default_rng(0)
        self.optimiser = Optimiser(
            expert, self._loss, compile=compile, clip=settings.grad_clip, epsilon=1e-5, fixed=4
        )

    def _loss(self, *batch: Tensor) -> Tensor:
        *prepared, places, actions, columns, weights = batch
        outputs = self.expert.finish(*prepared).index_select(0, places)
        loss = ppo_loss(outputs, actions, columns, weights, self.distribution)
        return self.how.loss(loss, Batch(tuple(prepared), outputs))

    def update(self, rollout: Rollout, rewards: np.ndarray, fade: float, exploring: float) -> float:
        """Train on the rollout with these rewards, and return the last loss.

        Args:
            fade: Scales the learning rate and the entropy bonus.
            exploring: Scales the barrier.
        """
        settings, rows = self.settings, np.flatnonzero(rollout.real)

        def real_rows(column: np.ndarray, chosen: np.ndarray = rows) -> Tensor:
            return torch.from_numpy(column.reshape(-1, *column.shape[2:]).take(chosen, 0)).to(self.device)

        values = rollout.outputs[..., 0]
        gains = advantages(
            rewards, values, rollout.ended, rollout.timeouts, settings.gamma, settings.gae_lambda
        )
        gain, actions, outputs = real_rows(gains), real_rows(rollout.actions), real_rows(rollout.outputs)
        standardised = (gain - gain.mean()) / (gain.std(correction=0) + settings.advantage_floor + 1e-8)
        columns = [self.distribution.log_prob(outputs, actions), standardised, gain + outputs[:, 0]]
        first, kinds = distinct(rollout.hashes.ravel()[rows])
        prepared = prepare_all(self.expert, real_rows(rollout.observations, rows[first]))
        weights = gain.new_tensor(
            [
                settings.clip,
                settings.value_weight,
                settings.entropy * fade,
                settings.barrier * exploring * fade,
            ]
        )

        order = np.concatenate([self.random.permutation(len(rows)) for _ in range(settings.epochs)])
        count = max(1, round(len(order) / settings.minibatch))
        minibatches = np.resize(order, (count, settings.minibatch))
        *indices, sizes = distinct_by_row(kinds[minibatches], len(first))
        picks, needed, places = (torch.from_numpy(x).to(self.device) for x in (minibatches, *indices))
        picked = torch.stack([column.take(picks) for column in columns], 1)
        rate = settings.lr * self.how.rate * fade
        self.expert.train()
        for wanted, *batch in zip(needed.split(sizes), places, actions[picks], picked, strict=True):
            inputs = [tensor.index_select(0, wanted) for tensor in prepared]
            self.how.prepare_step(self.expert)
            loss = self.optimiser.step(rate, *inputs, *batch, weights)
        self.expert.eval()
        return finite(loss)

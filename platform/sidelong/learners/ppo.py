"""The mathematics of PPO (Schulman et al. 2017), on whole rollouts."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sidelong.accelerate.feeds import Feed, Minibatch
from sidelong.accelerate.optimiser import Optimiser, finite
from sidelong.config.learning import PPO
from sidelong.learners.rollout import Rollout
from sidelong.methods.base import Batch, Training
from sidelong.models.distributions import Distribution
from sidelong.models.model import Model, State, Step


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


class Targets(NamedTuple):
    """What each step is trained towards. Each field is [B, ...]."""

    actions: Tensor
    old_log_probs: Tensor
    advantages: Tensor
    returns: Tensor


class Coefficients(NamedTuple):
    """They are tensors, so that a compiled step need not be built again when they change."""

    clip: Tensor
    value: Tensor
    entropy: Tensor
    barrier: Tensor


def ppo_loss(outputs: Tensor, targets: Targets, coefficients: Coefficients, policy: Distribution) -> Tensor:
    """The clipped surrogate, value and entropy losses, and the barrier that keeps actions from dying out."""
    ratio = (policy.log_prob(outputs, targets.actions) - targets.old_log_probs).exp()
    clipped_ratio = ratio.clamp(1 - coefficients.clip, 1 + coefficients.clip)
    surrogate = torch.minimum(ratio * targets.advantages, clipped_ratio * targets.advantages)
    value_error = (outputs[:, 0] - targets.returns).square()
    bonus = coefficients.entropy * policy.entropy(outputs) - coefficients.barrier * policy.narrowness(outputs)
    return (coefficients.value * value_error - surrogate - bonus).mean()


class Sequences(NamedTuple):
    """What a recurrent model needs besides the inputs of B sequences of T steps."""

    hidden: Tensor
    starts: Tensor
    """As `State` has them."""
    trained: Tensor
    """The places among the B x T of the steps that the loss is taken over."""


_Minibatches = Iterator[tuple[Minibatch, Sequence[Tensor]]]
"""Each with its `Sequences`, or with nothing for a model that has no memory."""


class Updater:
    """Learns from rollouts.

    Args:
        forward: How the model is run.
        feed: How minibatches reach it. A recurrent model takes the plain `Feed`.
    """

    def __init__(
        self,
        model: Model,
        forward: Step,
        policy: Distribution,
        settings: PPO,
        how: Training,
        feed: Feed,
        compile: bool = False,
    ) -> None:
        self._model, self._forward, self._policy = model, forward, policy
        self._settings, self._how, self._feed = settings, how, feed
        self._device = next(model.parameters()).device
        self.random = np.random.default_rng(0)
        self.optimiser = Optimiser(
            model, self._loss, compile=compile, clip=settings.grad_clip, epsilon=1e-5, ragged=feed.ragged
        )

    def update(self, rollout: Rollout, rewards: np.ndarray, fade: float, exploring: float) -> float:
        """Train on the rollout with these rewards, and return the last loss.

        Args:
            fade: Scales the learning rate and the entropy bonus.
            exploring: Scales the barrier.
        """
        settings = self._settings
        targets = self._targets(rollout, rewards)
        values = [
            settings.clip,
            settings.value_weight,
            settings.entropy * fade,
            settings.barrier * exploring * fade,
        ]
        coefficients = Coefficients(*torch.tensor(values, device=self._device))
        shuffled = self._shuffled_sequences if self._model.state_size else self._shuffled_steps
        steps, minibatches = shuffled(rollout)
        each_targets = zip(*(column[steps] for column in targets), strict=True)
        rate = settings.lr * self._how.rate * fade
        self._model.train()
        for (minibatch, sequences), own_targets in zip(minibatches, each_targets, strict=True):
            self._how.prepare_step(self._model)
            loss = self.optimiser.step(rate, *minibatch, sequences, own_targets, coefficients)
        self._model.eval()
        return finite(loss)

    def _loss(self, *groups: tuple[Tensor, ...]) -> Tensor:
        rows, places, sequence_tensors, targets, coefficients = groups
        sequences = Sequences(*sequence_tensors) if sequence_tensors else None
        state = State(sequences.hidden, sequences.starts) if sequences else None
        minibatch = Minibatch(rows, places)
        with self._feed.run(lambda inputs: self._forward(inputs, state)[0], minibatch) as (inputs, outputs):
            batch = Batch(inputs, outputs)
            if sequences:
                batch = Batch(
                    inputs[sequences.trained],
                    outputs.index_select(0, sequences.trained),
                    lambda step: step(inputs, state)[0].index_select(0, sequences.trained),
                )
            loss = ppo_loss(batch.outputs, Targets(*targets), Coefficients(*coefficients), self._policy)
            return self._how.loss(loss, batch)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)

    def _real_steps(self, rollout: Rollout, column: np.ndarray) -> Tensor:
        """A column [T, N, ...] as [K, ...], without the rows that only reset."""
        return self._tensor(column.reshape(-1, *column.shape[2:]).take(np.flatnonzero(rollout.real), 0))

    def _targets(self, rollout: Rollout, rewards: np.ndarray) -> Targets:
        """For each real step."""
        settings, values = self._settings, rollout.outputs[..., 0]
        estimates = advantages(
            rewards, values, rollout.ended, rollout.timeouts, settings.gamma, settings.gae_lambda
        )
        advantage, actions, outputs = (
            self._real_steps(rollout, column) for column in (estimates, rollout.actions, rollout.outputs)
        )
        spread = advantage.std(correction=0) + settings.advantage_floor + 1e-8
        standardised = (advantage - advantage.mean()) / spread
        return Targets(
            actions, self._policy.log_prob(outputs, actions), standardised, advantage + outputs[:, 0]
        )

    def _shuffled(self, count: int, size: int) -> np.ndarray:
        """[M, size]: the numbers below `count` in a new order for each epoch, cut into equal minibatches."""
        order = np.concatenate([self.random.permutation(count) for _ in range(self._settings.epochs)])
        return np.resize(order, (max(1, round(len(order) / size)), size))

    def _shuffled_steps(self, rollout: Rollout) -> tuple[Tensor, _Minibatches]:
        """Each minibatch's real steps [M, B], and the minibatches."""
        self._feed.load(self._real_steps(rollout, rollout.observations))
        steps = self._tensor(self._shuffled(int(rollout.real.sum()), self._settings.minibatch))
        return steps, ((minibatch, ()) for minibatch in self._feed.minibatches(steps))

    def _shuffled_sequences(self, rollout: Rollout) -> tuple[Tensor, _Minibatches]:
        """As `_shuffled_steps`, but from whole copies, so that the memory is trained through time."""
        horizon, copy_count = rollout.real.shape
        copies = self._shuffled(copy_count, max(1, self._settings.minibatch // horizon))
        rows = (copies[:, :, None] + copy_count * np.arange(horizon)).reshape(len(copies), -1)
        real = rollout.real.ravel()
        # Compiled code has one size, so a few real steps count twice in place of those that only reset.
        trained = np.stack([np.resize(np.flatnonzero(real[own]), len(own)) for own in rows])
        steps = (real.cumsum() - 1)[np.take_along_axis(rows, trained, 1)]
        starts = np.vstack([np.zeros(copy_count, bool), ~rollout.real[:-1]]).T
        columns = map(self._tensor, (rollout.first_hidden[0][copies], starts[copies], trained))
        self._feed.load(self._tensor(rollout.observations[:-1]).flatten(0, 1))
        minibatches = self._feed.minibatches(self._tensor(rows))
        return self._tensor(steps), zip(minibatches, zip(*columns, strict=True), strict=True)

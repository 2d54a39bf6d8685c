"""Sampling straight into arrays, with no Python object for a step or an episode."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor

from sidelong.accelerate.compiler import Function, compiled
from sidelong.accelerate.repeats import row_hashes
from sidelong.learners.exploration import NoveltyTracker
from sidelong.models.distributions import Distribution
from sidelong.models.model import Model, State, Step
from sidelong.streams.environments.vector import VectorEnv


@dataclass
class Rollout:
    """T steps of N copies, each field [T, N, ...]. The first two have a row T too, to bootstrap from."""

    observations: np.ndarray
    outputs: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    ended: np.ndarray
    timeouts: np.ndarray
    own_rewards: np.ndarray
    own_ended: np.ndarray
    """As `Step` has them."""
    real: np.ndarray
    """False for the row after an episode's end, which holds its last observation and only resets."""
    novel: np.ndarray
    """Whether the step led to an observation that is new to its episode."""
    first_hidden: np.ndarray
    """[1, N, S]: the model's hidden state before the first row."""

    @classmethod
    def beside(cls, rollouts: Sequence["Rollout"]) -> "Rollout":
        if len(rollouts) == 1:
            return rollouts[0]
        return cls(*(np.concatenate([getattr(r, f.name) for r in rollouts], 1) for f in fields(cls)))

    def of_copies(self, copies: np.ndarray) -> "Rollout":
        return Rollout(*(getattr(self, field.name)[:, copies] for field in fields(self)))


class Sampler:
    """Plays a policy in a batch of environments.

    Args:
        forward: How the model is run. By default, `model.step`.
    """

    def __init__(
        self,
        model: Model,
        distribution: Distribution,
        horizon: int,
        compile: bool,
        forward: Step | None = None,
    ) -> None:
        self._model, self._distribution, self._horizon = model, distribution, horizon
        self._compile, self._forward = compile, forward or model.step
        self._device = next(model.parameters()).device
        self._act: Function | None = None
        self._environments: VectorEnv | None = None

    def restart(self, environments: VectorEnv, seed: int) -> np.ndarray:
        """Begin new episodes in these environments, and return their first observations."""
        self.close()
        self._environments, self._random = environments, torch.Generator().manual_seed(seed)
        self._latest = environments.reset()
        copies = len(self._latest)
        self._ended, self._own_ended = np.zeros(copies, bool), np.zeros(copies, bool)
        self._novelty = NoveltyTracker(copies)
        self._hidden = torch.zeros(copies, self._model.state_size, device=self._device)
        return self._latest

    def close(self) -> None:
        if self._environments:
            self._environments.close()
        self._environments = None

    def _decide(self, observations: Tensor, noise: Tensor, *hidden: Tensor) -> Sequence[Tensor]:
        """The outputs, the actions and, for a recurrent model, its next hidden state."""
        outputs, after = self._forward(observations, State(*hidden) if hidden else None)
        actions = self._distribution.pick(self._distribution.parameters(outputs), noise)
        return (outputs, actions) if after is None else (outputs, actions, after)

    def _forgetting(self, hidden: Tensor, resets: np.ndarray) -> Tensor:
        return hidden.masked_fill(torch.from_numpy(resets).to(self._device)[:, None], 0)

    @torch.no_grad()
    def sample(self, track_novelty: bool) -> Rollout:
        assert self._environments, "restart the sampler first"
        self._model.eval()
        device, horizon = self._device, self._horizon
        observations = np.empty((horizon + 1, *self._latest.shape), self._latest.dtype)
        observations[0] = self._latest
        rows = torch.from_numpy(observations).unbind()
        noise = self._distribution.noise(*observations.shape[:2], generator=self._random).to(device).unbind()
        first_hidden, hidden = self._hidden, [self._hidden] if self._model.state_size else []
        if self._act is None:
            example = (rows[0].to(device), noise[0], *hidden)
            self._act = compiled(self._decide, example) if self._compile else self._decide
        act, step_all, on_cpu = self._act, self._environments.step, device.type == "cpu"
        all_outputs, steps, resets = [], [], self._ended
        for t in range(horizon):
            outputs, chosen, *hidden = act(rows[t] if on_cpu else rows[t].to(device), noise[t], *hidden)
            actions = (chosen if on_cpu else chosen.cpu()).numpy()
            step = step_all(actions)
            observations[t + 1] = step.observations
            if hidden:
                hidden = [self._forgetting(hidden[0], resets)]
            resets = step.ended
            all_outputs.append(outputs)
            steps.append((actions, step.rewards, step.ended, step.timeouts, step.own_rewards, step.own_ended))
        all_outputs.append(act(rows[-1].to(device), noise[-1], *hidden)[0])

        actions, rewards, ended, timeouts, own_rewards, own_ended = map(np.array, zip(*steps, strict=True))
        real = ~np.vstack([self._ended, ended[:-1]])
        self._latest, self._ended, self._own_ended = observations[-1], ended[-1], own_ended[-1]
        self._hidden = hidden[0] if hidden else self._hidden
        novel = np.zeros_like(real)
        if track_novelty:
            hashes = row_hashes(observations.reshape(-1, *observations.shape[2:]))
            novel = self._novelty.novel(hashes.reshape(observations.shape[:2]), real)
        return Rollout(
            observations,
            torch.stack(all_outputs).cpu().numpy(),
            actions,
            rewards.astype(np.float32),
            ended,
            timeouts,
            own_rewards,
            own_ended,
            real,
            novel,
            first_hidden.cpu().numpy()[None],
        )

    @torch.no_grad()
    def play_out(self, copies: int, step_limit: int) -> np.ndarray:
        """Play the open episodes of the first so many copies to their ends, with no learning.

        Returns what more each earned, or NaN where none was open. Restart the sampler afterwards.
        """
        assert self._environments, "restart the sampler first"
        earned = np.where(self._own_ended[:copies], np.nan, 0.0)
        playing = np.flatnonzero(~self._own_ended[:copies])
        observations, resets, hidden = self._latest[playing], self._ended[playing], self._hidden[playing]
        for _ in range(step_limit):
            if not len(playing):
                break
            noise = self._distribution.noise(len(playing), generator=self._random).to(self._device)
            inputs = torch.from_numpy(observations).to(self._device)
            _, actions, *after = self._decide(inputs, noise, *([hidden] if self._model.state_size else []))
            step = self._environments.step(actions.cpu().numpy(), playing)
            earned[playing] += step.own_rewards
            going = ~step.own_ended
            if after:
                hidden = self._forgetting(after[0], resets)[going]
            playing, observations, resets = playing[going], step.observations[going], step.ended[going]
        return earned

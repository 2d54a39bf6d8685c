"""A whole agent as an RLModule. `RLModule.from_checkpoint` finds this class by its import path."""

import copy
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from ray.rllib.core import Columns
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor, nn

from sidelong.agent import storage
from sidelong.agent.agent import Agent
from sidelong.agent.routing import Routed, Router
from sidelong.agent.structure import manifest
from sidelong.learners.rllib.module import gym_spaces
from sidelong.models.model import Frozen, State, step_each
from sidelong.streams.environments.actions import UNBOUNDED

_UNTIED = "untied"
"""Marks a state in which each expert has its own weights. In an export's, they share as the agent's do."""
_RECURRENT_SEQUENCE = 16
"""Over how many steps RLlib backpropagates through a memory. Routing needs no gradient through time."""


class AgentModule(TorchRLModule, ValueFunctionAPI):
    """Takes observations [B, ...] or, as RLlib gives them to stateful modules, [B, T, ...].

    Training it changes the experts that are followed, and neither the others nor the identifiers.
    """

    def setup(self) -> None:
        self.router = Router(_untied(storage.untrained(self.model_config["manifest"], "this RLModule")))

    @property
    def normalize_actions(self) -> bool:
        """The value of RLlib's setting that it expects. If false, it acts in the action's own units."""
        return self.model_config.get("normalize_actions", False)

    def get_initial_state(self) -> dict[str, np.ndarray]:
        return {"evidence": np.zeros(self.router.state_size, np.float32)}

    def _forward(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        steps = [routed for _, _, routed in self._unroll(batch)]
        logits = self._stack(batch, [self._for_action_space(routed.logits) for routed in steps])
        tasks = self._stack(batch, [self.router.task_of(routed.expert) for routed in steps])
        state = {"evidence": steps[-1].state}
        return {Columns.ACTION_DIST_INPUTS: logits, "task": tasks, Columns.STATE_OUT: state}

    def compute_values(self, batch: dict[str, Any], embeddings: Any = None) -> Tensor:
        """At each step, the value that the followed expert gives."""
        models, values = [expert.model for expert in self.router.experts], []
        for observations, state, routed in self._unroll(batch):
            outputs, _ = step_each(models, observations, State(self.router.split_state(state).hidden))
            of_each_expert = torch.stack([own[:, 0] for own in outputs], 1)
            values.append(of_each_expert.gather(1, routed.expert[:, None])[:, 0])
        return self._stack(batch, values)

    def _has_time(self, batch: dict[str, Any]) -> bool:
        return batch[Columns.OBS].ndim == len(self.router.agent.inputs.shape) + 2

    def _unroll(self, batch: dict[str, Any]) -> Iterator[tuple[Tensor, Tensor, Routed]]:
        """For each step in time: its observations, the state before it, and the router's answer."""
        sequences = batch[Columns.OBS]
        start = torch.zeros(len(sequences), self.router.state_size, device=sequences.device)
        state = batch.get(Columns.STATE_IN, {"evidence": start})["evidence"]
        for observations in sequences.unbind(1) if self._has_time(batch) else [sequences]:
            routed = self.router.act(observations, state)
            yield observations, state, routed
            state = routed.state

    def _stack(self, batch: dict[str, Any], steps: list[Tensor]) -> Tensor:
        return torch.stack(steps, 1) if self._has_time(batch) else steps[0]

    def _for_action_space(self, logits: Tensor) -> Tensor:
        """RLlib stretches actions from −1 to 1 over the environment's limits. This undoes that beforehand."""
        space = self.action_space
        if isinstance(space, spaces.Discrete):
            return logits[:, : space.n]
        if not (self.normalize_actions and space.is_bounded()):
            return logits
        low, high = logits.new_tensor(space.low.ravel()), logits.new_tensor(space.high.ravel())
        centre, half = (low + high) / 2, (high - low) / 2
        mean, log_std = logits.chunk(2, 1)
        return torch.cat([(mean - centre) / half, log_std - half.log()], 1)

    def train(self, mode: bool = True) -> Self:
        """The agent learns as it acts: with its posterior's means, and with its statistics fixed."""
        return self

    def get_state(self, *_: Any, **__: Any) -> dict[str, np.ndarray]:
        return _arrays(self.router.agent) | {_UNTIED: np.ones(1)}

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        tensors = {name: torch.tensor(array) for name, array in state.items() if name != _UNTIED}
        if _UNTIED not in state:
            exported = storage.restore(self.model_config["manifest"], tensors, "this RLModule")
            tensors = storage.state(_untied(exported))
        storage.update(self.router.agent, tensors)
        self.router = Router(self.router.agent)

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        self.router = Router(self.router.agent)
        return self


def _frozen_parts(module: nn.Module) -> dict[int, nn.Module]:
    return {id(part): part for part in module.modules() if isinstance(part, Frozen)}


def _frozen_weights(module: nn.Module) -> set[int]:
    return {id(weight) for part in _frozen_parts(module).values() for weight in part.parameters()}


def _untied(agent: Agent) -> Agent:
    """Give each expert its own copy of its weights, so that training one changes no other.

    An expert that others are built on, such as side-tuning's first, can then learn again. They keep the
    frozen original.
    """
    frozen_anywhere = _frozen_weights(agent)
    for expert in agent.pool:
        original = expert.model
        frozen_for_others = frozen_anywhere - _frozen_weights(original)
        expert.model = copy.deepcopy(original, _frozen_parts(original))
        for name, weight in original.named_parameters():
            if id(weight) in frozen_for_others:
                expert.model.get_parameter(name).requires_grad_(True)
    return agent


def _arrays(agent: Agent) -> dict[str, np.ndarray]:
    return {name: tensor.cpu().numpy().copy() for name, tensor in storage.state(agent).items()}


def _can_normalise(agent: Agent) -> bool:
    """Whether RLlib's default stretching of actions works here: it needs floats with a finite range."""
    adapter = agent.stages[-1].adapter
    if adapter is None or adapter.box is None:
        return True
    low, high = adapter.box.limits
    has_range = (low > -UNBOUNDED) & (low < high) & (high < UNBOUNDED)
    return bool(has_range.all()) and np.dtype(adapter.box.dtype).kind == "f"


def save_rl_module(agent: Agent, path: Path) -> None:
    # Every RLModule's constructor warns of an argument that it passes to itself.
    logging.getLogger("ray").setLevel(logging.ERROR)
    observations, actions = gym_spaces(agent.shape)
    recurrent = any(expert.model.state_size for expert in agent.pool)
    config = {
        "manifest": manifest(agent),
        "max_seq_len": _RECURRENT_SEQUENCE if recurrent else 1,
        "normalize_actions": _can_normalise(agent),
    }
    module = AgentModule(observation_space=observations, action_space=actions, model_config=config)
    module.save_to_path(path, state=_arrays(agent))

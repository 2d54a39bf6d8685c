"""A whole agent as an RLModule. `RLModule.from_checkpoint` finds this class by its import path."""

import logging
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from ray.rllib.core import Columns
from ray.rllib.core.rl_module.torch import TorchRLModule

from sidelong.agent import storage
from sidelong.agent.agent import Agent
from sidelong.agent.routing import Router
from sidelong.agent.structure import manifest
from sidelong.learners.rllib.module import gym_spaces


class AgentModule(TorchRLModule):
    """Takes observations [B, ...] or, as RLlib gives them to stateful modules, [B, T, ...]."""

    def setup(self) -> None:
        self.router = Router(storage.untrained(self.model_config["manifest"], "this RLModule"))

    def get_initial_state(self) -> dict[str, np.ndarray]:
        return {"evidence": np.zeros(self.router.state_size, np.float32)}

    def _forward(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        observations = batch[Columns.OBS]
        timed = observations.ndim == len(self.router.agent.inputs.shape) + 2
        start = torch.zeros(len(observations), self.router.state_size, device=observations.device)
        state, steps = batch.get(Columns.STATE_IN, {"evidence": start})["evidence"], []
        for step in observations.unbind(1) if timed else [observations]:
            logits, expert, _known, state = self.router.act(step, state)
            steps.append((logits, self.router.task_of(expert)))
        logits, task = (torch.stack(column, 1) if timed else column[0] for column in zip(*steps, strict=True))
        return {Columns.ACTION_DIST_INPUTS: logits, "task": task, Columns.STATE_OUT: {"evidence": state}}

    def get_state(self, *_: Any, **__: Any) -> dict[str, np.ndarray]:
        return {name: tensor.cpu().numpy() for name, tensor in storage.state(self.router.agent).items()}

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        tensors = {name: torch.tensor(array) for name, array in state.items()}
        storage.update(self.router.agent, storage.with_current_names(self.model_config["manifest"], tensors))
        self.router = Router(self.router.agent)

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        self.router = Router(self.router.agent)
        return self


def save_rl_module(agent: Agent, path: Path) -> None:
    # Every RLModule's constructor warns of an argument that it passes to itself.
    logging.getLogger("ray").setLevel(logging.ERROR)
    observations, actions = gym_spaces(agent.shape)
    config = {"manifest": manifest(agent), "max_seq_len": 1}
    module = AgentModule(observation_space=observations, action_space=actions, model_config=config)
    module.router = Router(agent)
    module.save_to_path(path)

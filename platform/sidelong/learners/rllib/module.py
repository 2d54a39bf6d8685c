"""The RLModule that is trained, by Sidelong's PPO and by RLlib's own algorithms alike."""

import copy
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from ray.rllib.core import Columns
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor

from sidelong.models.distributions import distribution
from sidelong.models.model import Model, State, Step
from sidelong.shapes import Shape

EPISODE_STARTS = "episode_starts"
"""An optional column [B, T], for sequences that run on from one episode into the next."""


def gym_spaces(shape: Shape) -> tuple[spaces.Space, spaces.Space]:
    inputs = shape.inputs
    if inputs.kind == "vector":
        observations = spaces.Box(-np.inf, np.inf, inputs.shape, np.float32)
    else:
        observations = spaces.Box(0, 255, inputs.shape, np.uint8)
    if shape.kind == "discrete":
        return observations, spaces.Discrete(shape.size)
    centre, half = np.array(shape.bounds, np.float32).T
    return observations, spaces.Box(centre - half, centre + half)


class ExpertModule(TorchRLModule, ValueFunctionAPI):
    """One expert; under side-tuning, a frozen base blended with a side network.

    Its `model_config` holds a `model` to start as a copy of, the agent's `shape`, and the `allowed` actions.
    A recurrent one takes observations [B, T, ...], as RLlib gives them to every stateful module.
    """

    def setup(self) -> None:
        self.adopt(copy.deepcopy(self.model_config["model"]))

    def adopt(self, model: Model) -> None:
        """Hold this model in place of a copy, so that a method's penalty and hooks act on what is trained."""
        self.model = model
        device = next(model.parameters()).device
        self.distribution = distribution(self.model_config["shape"], self.model_config["allowed"], device)

    def get_initial_state(self) -> dict[str, np.ndarray]:
        size = self.model.state_size
        return {"hidden": np.zeros(size, np.float32)} if size else {}

    def _forward(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        observations = batch[Columns.OBS]
        if not self.model.state_size:
            outputs = self.model(observations)
            return {
                Columns.ACTION_DIST_INPUTS: self.distribution.parameters(outputs),
                Columns.EMBEDDINGS: outputs,
            }
        steps = observations.shape[:2]
        starts = batch.get(EPISODE_STARTS, torch.zeros(steps, dtype=torch.bool, device=observations.device))
        outputs, hidden = self.model.step(
            observations.flatten(0, 1), State(batch[Columns.STATE_IN]["hidden"], starts)
        )
        return {
            Columns.ACTION_DIST_INPUTS: self.distribution.parameters(outputs).unflatten(0, steps),
            Columns.EMBEDDINGS: outputs.unflatten(0, steps),
            Columns.STATE_OUT: {"hidden": hidden},
        }

    def compute_values(self, batch: dict[str, Any], embeddings: Any = None) -> Tensor:
        outputs = self._forward(batch)[Columns.EMBEDDINGS] if embeddings is None else embeddings
        return outputs[..., 0]


def module_spec(
    model: Model, shape: Shape, allowed: tuple[int, ...], kind: type = ExpertModule
) -> RLModuleSpec:
    config = {"model": model, "shape": shape, "allowed": allowed}
    return RLModuleSpec(kind, *gym_spaces(shape), model_config=config)


def as_step(forward: Any) -> Step:
    """One of an `ExpertModule`'s forward passes, with the signature of `Model.step`."""

    def step(inputs: Tensor, state: State | None) -> tuple[Tensor, Tensor | None]:
        if state is None:
            return forward({Columns.OBS: inputs})[Columns.EMBEDDINGS], None
        sequences = inputs.unflatten(0, (len(state.hidden), -1))
        batch = {Columns.OBS: sequences, Columns.STATE_IN: {"hidden": state.hidden}}
        result = forward(batch if state.starts is None else batch | {EPISODE_STARTS: state.starts})
        return result[Columns.EMBEDDINGS].flatten(0, 1), result[Columns.STATE_OUT]["hidden"]

    return step

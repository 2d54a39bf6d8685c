"""Someone else's policy as the frozen base: a torch module or an RLlib checkpoint.

It is described by plain data, from which its structure is built again without the original files.
Descriptions of format 1 lack the keys that are read with `get`, and those default to what it did.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sidelong.catalog import imported, trusted
from sidelong.errors import SidelongError
from sidelong.models.distributions import Gaussian, squash, unsquash
from sidelong.shapes import Shape

_LIBRARIES = ("torch.nn:", "torch.nn.", "ray.rllib.")
"""Besides the user's own classes, a description may name those in these packages."""


class Policy(nn.Module):
    """A user's policy with Sidelong's outputs: the value, or zero, and then the policy's own."""

    def __init__(self, description: dict[str, Any], shape: Shape) -> None:
        super().__init__()
        self.description, self.shape = description, shape
        self.gives: str = description.get("outputs", "stochastic")
        if self.gives == "q-values" and shape.policy != "q-values":
            raise SidelongError("it gives DQN's action values, so it needs `algorithm: rllib-dqn`.")
        self.model: Any
        if "rllib" in description:
            self.model = _rl_module(description, shape)
        else:
            self.model = _subclass(description["policy"], nn.Module)(**description["options"])

    def forward(self, raw: Tensor) -> Tensor:
        result = self._ask_rl_module(raw.float()) if "rllib" in self.description else self.model(raw.float())
        logits, value = result if isinstance(result, tuple) else (result, result[:, :1] * 0)
        if self.shape.kind == "continuous":
            logits = self._gaussian_outputs(*logits.chunk(2, 1))
        return torch.cat([value.reshape(-1, 1), logits], 1)

    def _ask_rl_module(self, observations: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        batch = {"obs": self._through_connectors(observations)}
        if self.gives != "q-values":
            return self.model.forward_inference(batch)["action_dist_inputs"]
        q_values = self.model.compute_q_values(batch)["qf_preds"]
        value = q_values.mean(1, keepdim=True)
        return q_values - value, value

    def _through_connectors(self, observations: Tensor) -> Tensor:
        """The agent's inputs as RLlib gave them to the module in training."""
        inputs = self.shape.inputs
        if statistics := self.description.get("filter"):
            shift, divisor = (observations.new_tensor(statistics[name]) for name in ("shift", "divisor"))
            observations = ((observations.flatten(1) - shift) / divisor).view_as(observations)
            if statistics["clip"]:
                observations = observations.clamp(-statistics["clip"], statistics["clip"])
        # A picture's axes may have been reordered, so it is reshaped only if RLlib flattened the same shape.
        if inputs.kind == "vector" or list(inputs.shape) == self.description.get("flattens"):
            return observations.flatten(1).unflatten(1, self.description["observations"])
        return observations

    def _gaussian_outputs(self, mean: Tensor, log_std: Tensor) -> Tensor:
        """The outputs [B, 2N] that stand for the policy's actions, under the agent's own distribution."""
        if self.gives == "squashed":
            mean, log_std = squash(mean, log_std)
        limits = self.description.get("action_limits")
        if limits and self.description["normalize_actions"]:  # RLlib stretched −1 to 1 over the limits.
            low, high = mean.new_tensor(limits)
            stretch = ((high - low) / 2).clamp(min=torch.finfo(mean.dtype).tiny)
            mean, log_std = (low + high) / 2 + stretch * mean, log_std + stretch.log()
        centre, half = mean.new_tensor(self.shape.bounds).T
        mean, log_std = (mean - centre) / half, log_std - half.log()
        if self.shape.policy == "squashed":
            mean, log_std = unsquash(mean, log_std)
        return torch.cat([mean, log_std - Gaussian.LOG_STD_OFFSET], 1)


def _subclass(path: str, parent: type) -> Any:
    """The class that a description names. An agent's file may come from anyone, so nothing else is called."""
    found = imported(path) if path.startswith(_LIBRARIES) else trusted(path)
    if not (isinstance(found, type) and issubclass(found, parent)):
        raise SidelongError(f"{path} is not a subclass of {parent.__module__}.{parent.__name__}")
    return found


def _rl_module(description: dict[str, Any], shape: Shape) -> nn.Module:
    from gymnasium import spaces
    from ray.rllib.core.models.catalog import Catalog
    from ray.rllib.core.rl_module.torch import TorchRLModule

    size = description["actions"]
    kind = description.get("action_kind", shape.kind)
    if kind != shape.kind:
        raise SidelongError(f"its actions are {kind}, and the tasks' are {shape.kind}.")
    actions: spaces.Space = spaces.Discrete(size)
    if shape.kind == "continuous":
        low, high = np.array(description.get("action_limits") or [[-1] * size, [1] * size], np.float32)
        actions = spaces.Box(low, high)
    arguments = {
        "observation_space": spaces.Box(-torch.inf, torch.inf, tuple(description["observations"])),
        "action_space": actions,
        "model_config": description["options"],
    }
    if description["catalog"]:
        arguments["catalog_class"] = _subclass(description["catalog"], Catalog)
    if description.get("inference_only"):
        arguments["inference_only"] = True
    return _subclass(description["rllib"], TorchRLModule)(**arguments)

"""Someone else's policy as the frozen base: a torch module or an RLlib checkpoint.

It is described by plain data, from which its structure is built again without the original files.
"""

from typing import Any

import torch
from torch import Tensor, nn

from sidelong.catalog import imported
from sidelong.errors import SidelongError
from sidelong.shapes import Shape


class Policy(nn.Module):
    """A user's policy with Sidelong's outputs: the value, or zero, and then the policy's own."""

    def __init__(self, description: dict[str, Any], shape: Shape) -> None:
        super().__init__()
        self.rllib = "rllib" in description
        self.model: Any
        if self.rllib:
            self.model = _rl_module(description, shape)
        else:
            self.model = _module_class(description["policy"])(**description["options"])
        self.bounds = shape.bounds

    def forward(self, raw: Tensor) -> Tensor:
        if self.rllib:
            result = self.model.forward_inference({"obs": raw.float()})["action_dist_inputs"]
        else:
            result = self.model(raw.float())
        logits, value = result if isinstance(result, tuple) else (result, result[:, :1] * 0)
        if self.bounds:
            centre, half = logits.new_tensor(self.bounds).T
            mean, log_std = logits.chunk(2, 1)
            logits = torch.cat([(mean - centre) / half, log_std - half.log() + 0.5], 1)
        return torch.cat([value.reshape(-1, 1), logits], 1)


def _module_class(path: str) -> Any:
    found = imported(path)
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise SidelongError(f"{path} is not a subclass of torch.nn.Module")
    return found


def _rl_module(description: dict[str, Any], shape: Shape) -> nn.Module:
    from gymnasium import spaces

    actions = description["actions"]
    return _module_class(description["rllib"])(
        observation_space=spaces.Box(-torch.inf, torch.inf, tuple(description["observations"])),
        action_space=spaces.Box(-1, 1, (actions,)) if shape.bounds else spaces.Discrete(actions),
        model_config=description["options"],
        **({"catalog_class": imported(description["catalog"])} if description["catalog"] else {}),
    )

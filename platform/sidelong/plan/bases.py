"""Reading the pretrained base that an experiment names, and checking that it fits the tasks."""

from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from sidelong.agent.storage import encode
from sidelong.config.parts import Base
from sidelong.errors import SidelongError, cause
from sidelong.models.backbone import Backbone
from sidelong.models.network import blank
from sidelong.models.pretrained_policy import Policy
from sidelong.models.weights import stored
from sidelong.plan.rllib_base import is_critic, read_checkpoint
from sidelong.shapes import Shape


def read_base(base: Base, shape: Shape, folder: Path) -> bytes:
    """The base's description and weights, encoded as `storage.encode` does."""
    if shape.acts != bool(base.policy or base.rllib):
        raise SidelongError("base: policy and rllib are for environments; timm and torchvision for images.")
    try:
        weights = _state_dict(folder / Path(base.weights).expanduser()) if base.weights else None
        description = base.model_dump(include={"timm", "torchvision", "size"}, exclude_none=True)
        if base.rllib:
            description, weights = read_checkpoint(folder / Path(base.rllib).expanduser())
        elif base.policy:
            description = {"policy": base.policy, "options": base.options}
            if weights is None:
                raise ValueError("a policy needs `weights`")
        module = Policy(description, shape) if shape.acts else Backbone(description, shape, not weights)
        if weights is not None:
            missing = module.model.load_state_dict(weights, strict=bool(base.policy)).missing_keys
            if missing := [name for name in missing if not (base.rllib and is_critic(name))]:
                raise ValueError(f"its weights lack {', '.join(missing[:3])}")
    except Exception as error:  # Users' classes and files can fail in any way.
        raise SidelongError(f"base: cannot be loaded: {cause(error)}") from error
    _check_fit(module.eval(), shape)
    return encode(stored(module), description)


def _check_fit(module: torch.nn.Module, shape: Shape) -> None:
    try:
        outputs = module(blank(shape.inputs)).shape[1]
    except Exception as error:
        raise SidelongError(f"base: does not take the tasks' {shape.inputs}: {cause(error)}") from error
    if shape.acts and outputs != shape.outputs:
        raise SidelongError(f"base: gives {outputs - 1} outputs, and the tasks need {shape.outputs - 1}.")


def _state_dict(path: Path) -> dict[str, Tensor]:
    if path.suffix == ".safetensors":
        return safetensors.torch.load_file(path)
    return torch.load(path, map_location="cpu", weights_only=True)

"""Reading the base that an experiment names, and checking that it fits its weights and the tasks."""

import re
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from sidelong.agent.storage import encode
from sidelong.config.parts import Base
from sidelong.errors import SidelongError, cause
from sidelong.models.backbone import EDGES, Backbone
from sidelong.models.image_models import describe_model, published_weights
from sidelong.models.inputs import blank
from sidelong.models.pretrained_policy import Policy
from sidelong.models.weights import stored
from sidelong.plan.rllib_base import read_checkpoint
from sidelong.shapes import Shape

Description = dict[str, Any]
_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model")
"""Where training scripts keep the weights, beside the optimiser's state."""
_WRAPPERS = ("module.", "_orig_mod.", "model.")
"""What DataParallel, torch.compile and Lightning put before each name."""


def read_base(base: Base, shape: Shape, folder: Path) -> bytes:
    """The base's description and weights, encoded as `storage.encode` does."""
    if shape.acts != bool(base.policy or base.rllib):
        raise SidelongError(
            "base: policy and rllib are for environments; edges, timm and torchvision for images."
        )
    try:
        description, module = (_read_policy if shape.acts else _read_backbone)(base, shape, folder)
    except Exception as error:  # Users' classes and files can fail in any way.
        raise SidelongError(f"base: cannot be loaded: {cause(error)}") from error
    _check_fit(module.eval(), shape)
    return encode(stored(module), description)


def _read_policy(base: Base, shape: Shape, folder: Path) -> tuple[Description, nn.Module]:
    weights: Mapping[str, Tensor]
    if base.rllib:
        description, weights = read_checkpoint(folder / Path(base.rllib).expanduser())
    elif base.weights:
        description = {"policy": base.policy, "options": base.options}
        weights = _state_dict(folder / Path(base.weights).expanduser())
    else:
        raise SidelongError("a policy needs `weights`")
    policy = Policy(description, shape)
    _load(policy.model, weights)
    return description, policy


def _read_backbone(base: Base, shape: Shape, folder: Path) -> tuple[Description, nn.Module]:
    if not base.is_image_model:
        return EDGES, Backbone(EDGES, shape)
    described = describe_model(base, folder)
    description = described.model_dump(mode="json", exclude_none=True)
    backbone = Backbone(description, shape)
    if base.weights:
        weights = _state_dict(folder / Path(base.weights).expanduser())
    else:
        weights = published_weights(base, described, folder)
    # torchvision's published DenseNet files call a layer norm.1 where its code has norm1.
    weights = {
        re.sub(r"(denselayer\d+\.[a-z]+)\.([12])\.", r"\1\2.", name): weights[name] for name in weights
    }
    _load(backbone.model, weights, backbone.heads)
    return description, backbone


def _state_dict(path: Path) -> Mapping[str, Tensor]:
    if path.suffix == ".safetensors":
        return safetensors.torch.load_file(path)
    saved = torch.load(path, map_location="cpu", weights_only=True)
    return next((saved[key] for key in _CHECKPOINT_KEYS if isinstance(saved.get(key), Mapping)), saved)


def _unwrapped(weights: Mapping[str, Tensor], model: nn.Module) -> Mapping[str, Tensor]:
    own = model.state_dict().keys()
    for prefix in _WRAPPERS:
        if weights and all(name.startswith(prefix) for name in weights) and not own & weights.keys():
            return _unwrapped({name.removeprefix(prefix): weights[name] for name in weights}, model)
    return weights


def _load(model: nn.Module, weights: Mapping[str, Tensor], heads: tuple[str, ...] = ()) -> None:
    """Give the model exactly these weights. Only those of `heads` may be missing or left over."""
    state: Any = OrderedDict(_unwrapped(weights, model))
    # MNASNet refuses weights with no version, which safetensors drops. With none for its layers, torch
    # accepts their older names, as in torchvision's published files.
    state._metadata = getattr(weights, "_metadata", {"": {"version": model._version}})
    missing, left_over = model.load_state_dict(state, strict=False)
    spare = tuple(f"{head}." for head in heads)
    for names, fault in ((missing, "lack"), (left_over, "have layers that it has not, such as")):
        if names := [name for name in names if not name.startswith(spare)]:
            raise SidelongError(f"the weights are of another network: they {fault} {', '.join(names[:3])}")


@torch.no_grad()
def _check_fit(module: nn.Module, shape: Shape) -> None:
    try:
        outputs = module(blank(shape.inputs))
    except Exception as error:
        raise SidelongError(f"base: does not take the tasks' {shape.inputs}: {cause(error)}") from error
    if shape.acts:
        if outputs.shape[1] != shape.outputs:
            raise SidelongError(
                f"base: gives {outputs.shape[1] - 1} outputs, and the tasks need {shape.outputs - 1}."
            )
    elif outputs.ndim != 2:
        raise SidelongError("base: gives a map for each image, not one vector; choose a model that pools.")
    elif not outputs.isfinite().all():
        raise SidelongError("base: its weights give NaN or infinity.")

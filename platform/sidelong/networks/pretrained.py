"""Other people's networks as the frozen base: image models, torch policies and RLlib modules.

A base is described by plain data, from which its structure is built again without the original files.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from sidelong.catalog import imported
from sidelong.errors import SidelongError
from sidelong.networks.bottoms import Floats
from sidelong.shapes import Shape


class Backbone(nn.Module):
    """Raw images -> an ImageNet model's features [B, F], centred and scaled to unit variance."""

    mean: Tensor
    std: Tensor

    def __init__(self, description: dict[str, Any], shape: Shape, download: bool = False) -> None:
        super().__init__()
        self.floats, self.size = Floats(shape.inputs), description["size"]
        statistics = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
        if "timm" in description:
            create = imported("timm:create_model")
            self.model = create(description["timm"], pretrained=download, num_classes=0)
            statistics |= self.model.pretrained_cfg
        else:
            create = imported("torchvision.models:get_model")
            self.model = create(description["torchvision"], weights="DEFAULT" if download else None)
            last = [name for name, layer in self.model.named_modules() if isinstance(layer, nn.Linear)][-1]
            self.model.set_submodule(last, nn.Identity())
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(statistics[name]).view(3, 1, 1), persistent=False)

    def forward(self, raw: Tensor) -> Tensor:
        images = functional.interpolate(self.floats(raw), (self.size, self.size), mode="bilinear")
        features = self.model((images - self.mean) / self.std)
        return functional.layer_norm(features, features.shape[1:])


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


def pretrained_base(description: dict[str, Any], shape: Shape) -> nn.Module:
    return Policy(description, shape) if shape.acts else Backbone(description, shape)

"""A pretrained image model as the frozen base.

A base is described by plain data, from which its structure is built again without the original files.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from sidelong.catalog import imported
from sidelong.models.encoders import Floats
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

"""The frozen base of a classifier: a pretrained image model, or the fixed edge features.

A base is described by plain data, from which its structure is built again with no file or download.
"""

import math
from typing import Any

import torch
from pydantic import TypeAdapter, ValidationError
from torch import Tensor, nn
from torch.nn import functional

from sidelong.errors import SidelongError
from sidelong.models.edges import Edges
from sidelong.models.image_models import ImageModel, Side, build_format_1
from sidelong.models.inputs import Floats
from sidelong.shapes import Shape

EDGES = {"name": "edges"}


def _resampling(before: int, after: int, interpolation: str) -> Tensor:
    """The matrix [after, before] that resizes one axis as Pillow does. ONNX then computes it exactly."""
    identity = torch.eye(before)[None, None]
    return functional.interpolate(identity, (after, before), mode=interpolation, antialias=True)[0, 0]


class _Standardise(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


class _Resize(nn.Module):
    rows: Tensor
    columns: Tensor

    def __init__(self, before: tuple[int, ...], after: tuple[int, int], interpolation: str) -> None:
        super().__init__()
        self.register_buffer("rows", _resampling(before[0], after[0], interpolation), persistent=False)
        self.register_buffer("columns", _resampling(before[1], after[1], interpolation).T, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return (self.rows @ images @ self.columns).clamp(0, 1)  # Bicubic resampling overshoots.


class _GroupChannels(nn.Module):
    """[B, C, H, W] -> [B x groups, taken, H, W]. The last channel is repeated to fill the last group.

    So a model of colour sees a grey image as colour, and an image of many bands three at a time.
    """

    channels: Tensor

    def __init__(self, given: int, taken: int) -> None:
        super().__init__()
        self.taken, self.groups = taken, math.ceil(given / taken)
        channels = torch.arange(self.groups * taken).clamp(max=given - 1)
        self.register_buffer("channels", channels, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return images.index_select(1, self.channels).reshape(-1, self.taken, *images.shape[2:])


class Backbone(nn.Module):
    """Raw images -> features [B, F] with a mean square of 1. A pretrained model's are also centred.

    Attributes:
        model: The network that holds the weights.
        heads: The names of the layers that its library's weights have and it has not.
    """

    model: nn.Module

    def __init__(self, description: dict[str, Any], shape: Shape) -> None:
        super().__init__()
        self.floats, self.preprocess = Floats(shape.inputs), nn.Sequential()
        self.heads: tuple[str, ...] = ()
        self.groups = 1
        try:
            if description == EDGES:
                self.model = Edges(*shape.inputs.shape[:2])
            elif "mean" in description:
                self._build(ImageModel.model_validate(description), shape.inputs.shape)
            else:
                self._build_format_1(description)
        except ValidationError as error:
            raise SidelongError(f"the base's description is not valid: {error.errors()[0]['msg']}") from error

    def _build(self, described: ImageModel, pixels: tuple[int, ...]) -> None:
        self.model, self.heads = described.build()
        grouping = _GroupChannels(pixels[2] if len(pixels) > 2 else 1, len(described.mean))
        self.groups = grouping.groups
        if pixels[:2] != described.size:
            self.preprocess.append(_Resize(pixels, described.size, described.interpolation))
        self.preprocess.extend([grouping, _Standardise(described.mean, described.std)])

    def _build_format_1(self, description: dict[str, Any]) -> None:
        """Agents of format 1 learned from features made this way, whatever their model was trained on."""
        size = TypeAdapter(Side).validate_python(description.get("size"))
        self.model, mean, std = build_format_1(description)
        self.preprocess.extend([nn.Upsample((size, size), mode="bilinear"), _Standardise(mean, std)])

    def forward(self, raw: Tensor) -> Tensor:
        features = self.model(self.preprocess(self.floats(raw)))
        if isinstance(self.model, Edges):
            return features * math.sqrt(features.shape[1])
        features = functional.layer_norm(features, features.shape[1:])
        return features.unflatten(0, (-1, self.groups)).flatten(1, 2)

"""Settings that choose a network, an identifier or a pretrained base."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, field_validator

from sidelong import catalog
from sidelong.config.values import AnyCase, Count, Section

LARGEST_BASE_SIZE = 2048


class Named(Section):
    known: ClassVar[dict[str, Any]]

    name: str
    """A built-in name or `module:Name`. The name alone may stand for the whole section."""
    options: dict[str, Any] = {}
    """Keyword arguments for it."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @field_validator("name")
    @classmethod
    def _spelling(cls, name: str) -> str:
        return catalog.canonical(name, cls.known)


class NetworkChoice(Named):
    known = catalog.NETWORKS

    hidden: list[Count] | None = None
    """Hidden layers of the head: [64] for policies; for images, one as wide as the encoder."""


class IdentifierChoice(Named):
    known = catalog.IDENTIFIERS


class Base(Section):
    """What to use as the frozen base. Give one of the first five keys."""

    name: Annotated[Literal["edges"], AnyCase] | None = None
    """Images: `edges`, the identifier's fixed features. The name alone may stand for the whole section."""
    timm: str | None = None
    """Images: a timm model, such as `resnet18.a1_in1k`."""
    torchvision: str | None = None
    """Images: a torchvision model, such as `resnet18` or `resnet50.IMAGENET1K_V1`."""
    policy: str | None = None
    """RL: `module:Class` of a torch module from float observations to logits, or to (logits, value)."""
    rllib: str | None = None
    """RL: the folder of an RLlib checkpoint. It holds pickle, so use only your own."""
    weights: str | None = None
    """A state dict (.pt or .safetensors). `policy` needs one; an image model is downloaded without."""
    options: dict[str, Any] = {}
    """Keyword arguments of the `policy` class or the image model."""
    size: Annotated[Count, Field(le=LARGEST_BASE_SIZE)] | None = None
    """Images are resized to this height and width for the image model. By default, the model's own."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @property
    def is_image_model(self) -> bool:
        return bool(self.timm or self.torchvision)

    def model_post_init(self, _: Any) -> None:
        if sum(map(bool, (self.name, self.timm, self.torchvision, self.policy, self.rllib))) != 1:
            raise ValueError("give `edges`, or exactly one of timm, torchvision, policy and rllib")
        if self.size and not self.is_image_model:
            raise ValueError("size would have no effect: it is for timm and torchvision")
        if (self.weights or self.options) and not (self.is_image_model or self.policy):
            raise ValueError(
                "weights and options would have no effect: they are for timm, torchvision and policy"
            )

"""timm's and torchvision's models: describing one as plain data, and building it from that alone."""

import warnings
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from torch import Tensor, nn

from sidelong.config.parts import LARGEST_BASE_SIZE, Base
from sidelong.errors import SidelongError, cause, suggestion

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_AUXILIARY_HEADS = ("AuxLogits", "aux1", "aux2")
_LOADER_OPTIONS = ("pretrained", "weights", "checkpoint", "cache", "progress")
_INCEPTION_OPTIONS = {"transform_input": True, "aux_logits": False, "init_weights": False}
_TORCHVISION_OPTIONS = {"inception_v3": _INCEPTION_OPTIONS, "googlenet": _INCEPTION_OPTIONS}
_TIMM_OPTIONS = {"fbnetc_100": {"bn_eps": 1e-3}}
"""What each library changes in these models only when it downloads their weights."""

Side = Annotated[int, Field(ge=1, le=LARGEST_BASE_SIZE)]


class ImageModel(BaseModel):
    """A model in its library's own registry, and the inputs that its weights were trained on."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    timm: str | None = None
    torchvision: str | None = None
    options: dict[str, Any] = {}
    size: tuple[Side, Side]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: Literal["bilinear", "bicubic"]

    @field_validator("options")
    @classmethod
    def _structure_only(cls, options: dict[str, Any]) -> dict[str, Any]:
        """A description may come from anyone's file, so it can name nothing to fetch, read or call."""
        for key, value in options.items():
            if key.startswith(_LOADER_OPTIONS) or not _is_plain(value):
                raise ValueError(f"{key} is not an option of the model's structure")
        return options

    def build(self) -> tuple[nn.Module, tuple[str, ...]]:
        """The untrained model without its heads, and the names of the layers that were left out."""
        if self.timm:
            model = _timm().create_model(_registered(self.timm), **(self.options | {"num_classes": 0}))
            heads = _timm_heads(model)
        else:
            model = _torchvision_builder(self.torchvision or "")(**self.options)
            heads = (_remove_last(model, (nn.Linear, nn.Conv2d)),)
        return model, (*heads, *_AUXILIARY_HEADS)


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    if isinstance(value, str):
        return value == "" or value.isidentifier()
    return value is None or isinstance(value, int | float)


def _timm_heads(model: Any) -> tuple[str, ...]:
    """timm names a head's last layer, but may leave out the whole block around it."""
    named = model.pretrained_cfg.get("classifier") or ()
    classifiers = (named,) if isinstance(named, str) else tuple(named)
    emptied = [name for name, layer in model.named_modules() if isinstance(layer, nn.Identity)]
    blocks = [name for name in emptied if any(each.startswith(f"{name}.") for each in classifiers)]
    return (*classifiers, *blocks)


def _remove_last(model: nn.Module, kinds: tuple[type[nn.Module], ...]) -> str:
    """Replace the last layer of these kinds with the identity, and return its name."""
    name = [name for name, layer in model.named_modules() if isinstance(layer, kinds)][-1]
    model.set_submodule(name, nn.Identity())
    return name


def _timm() -> ModuleType:
    try:
        import timm
    except ImportError as error:
        raise SidelongError("a timm base needs timm: pip install timm") from error
    return timm


def _registered(name: str) -> str:
    """timm would read a name such as hf-hub:owner/model from the network."""
    timm = _timm()
    if ":" in name or not timm.is_model(name):
        raise SidelongError(f"timm has no model {name!r}.{suggestion(name, timm.list_models())}")
    return name


def _torchvision_builder(name: str) -> Any:
    """Only classifiers: a detection or segmentation model downloads its backbone as it is built."""
    from torchvision import models

    known = models.list_models(models) + models.list_models(models.quantization)
    if name.lower() not in known:
        raise SidelongError(f"torchvision has no classifier {name!r}.{suggestion(name, known)}")
    return models.get_model_builder(name)


def describe_model(base: Base, folder: Path) -> ImageModel:
    """The model that an experiment in this folder names. A name on the Hugging Face hub is looked up."""
    try:
        return _describe_timm(base, folder) if base.timm else _describe_torchvision(base)
    except ValidationError as error:
        raise SidelongError(f"base: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from error
    except Exception as error:  # Each library has its own errors for a name that it cannot find.
        raise SidelongError(f"base: {cause(error)}") from error


def _timm_source(name: str, folder: Path) -> str:
    source, location = _timm().models.parse_model_name(name)
    return f"local-dir:{folder / Path(location).expanduser()}" if source == "local-dir" else name


def _describe_timm(base: Base, folder: Path) -> ImageModel:
    timm = _timm()
    from timm.models._hub import load_model_config_from_hf, load_model_config_from_path

    source, name = timm.models.parse_model_name(_timm_source(base.timm or "", folder))
    if source:
        load = load_model_config_from_hf if source == "hf-hub" else load_model_config_from_path
        config, name, options = load(name)
        options = {key: value for key, value in options.items() if key != "num_classes"}
        options.setdefault("in_chans", config.get("input_size", (3,))[0])
    else:
        registered = timm.models.get_pretrained_cfg(_registered(name))
        config, options = (registered.to_dict() if registered else {}), {}
    inputs = timm.data.resolve_data_config(pretrained_cfg=config or {"input_size": (3, 224, 224)})
    size = (base.size, base.size) if base.size else inputs["input_size"][1:]
    if config.get("fixed_input_size"):
        options["img_size"] = list(size)
    return ImageModel(
        timm=name,
        options=_TIMM_OPTIONS.get(name.partition(".")[0], {}) | options | base.options,
        size=size,
        mean=inputs["mean"],
        std=inputs["std"],
        interpolation="bilinear" if inputs["interpolation"] == "bilinear" else "bicubic",
    )


def _torchvision_weights(base: Base) -> Any:
    """Those that the name gives after a dot; else those whose file `weights` is; else the default."""
    from torchvision import models

    name, _, tag = (base.torchvision or "").partition(".")
    published = models.get_model_weights(_torchvision_builder(name))
    if not tag:
        file_name = Path(base.weights or "").name
        return next((each for each in published if each.url.endswith(f"/{file_name}")), published.DEFAULT)
    if tag.upper() not in published.__members__:
        raise SidelongError(f"{name} has no weights {tag!r}. Choose from {', '.join(published.__members__)}.")
    return published[tag.upper()]


def _describe_torchvision(base: Base) -> ImageModel:
    name = (base.torchvision or "").partition(".")[0].lower()
    transforms = _torchvision_weights(base).transforms()
    side = base.size or transforms.crop_size[0]
    options: dict[str, Any] = dict(_TORCHVISION_OPTIONS.get(name, {}))
    if name.startswith("vit_"):
        options["image_size"] = side
    elif name.startswith("maxvit_"):
        options["input_size"] = [side, side]
    return ImageModel(
        torchvision=name,
        options=options | base.options,
        size=(side, side),
        mean=transforms.mean,
        std=transforms.std,
        interpolation=transforms.interpolation.value,
    )


def published_weights(base: Base, described: ImageModel, folder: Path) -> dict[str, Tensor]:
    """Downloads the model's weights, unless its library has them in its cache."""
    if not base.timm:
        return _torchvision_weights(base).get_state_dict(check_hash=True, weights_only=True)
    options = described.options | {"num_classes": 0}
    return _timm().create_model(_timm_source(base.timm, folder), pretrained=True, **options).state_dict()


def build_format_1(description: dict[str, Any]) -> tuple[nn.Module, tuple[float, ...], tuple[float, ...]]:
    """The model, mean and std of a description that has only a name and a size."""
    if "timm" in description:
        model = _timm().create_model(_without_download(description["timm"]), num_classes=0)
        config = model.pretrained_cfg
        return model, config.get("mean", IMAGENET_MEAN), config.get("std", IMAGENET_STD)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # Of Inception's initial weights.
        model = _torchvision_builder(description["torchvision"])()
    _remove_last(model, (nn.Linear,))
    return model, IMAGENET_MEAN, IMAGENET_STD


def _without_download(name: str) -> str:
    """A timm name that stands for the same model and needs no network."""
    timm = _timm()
    source, location = timm.models.parse_model_name(name)
    if source != "hf-hub":
        return name
    from huggingface_hub import try_to_load_from_cache

    repository, _, revision = location.partition("@")
    cached = try_to_load_from_cache(repository, "config.json", revision=revision or None)
    if isinstance(cached, str):
        return f"local-dir:{Path(cached).parent}"
    if repository.startswith("timm/"):
        return _registered(repository.removeprefix("timm/"))
    raise SidelongError(
        f"the agent's base is {name}, and opening an agent downloads nothing. If you trust it, fetch its "
        f"settings first: hf download {repository} config.json"
    )

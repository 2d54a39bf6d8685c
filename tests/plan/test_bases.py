import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from PIL import Image
from torch.nn import functional

from sidelong import SidelongError
from sidelong.agent import storage
from sidelong.agent.identifiers.subspace import Subspace
from sidelong.config.parts import Base
from sidelong.export.onnx import to_onnx
from sidelong.models.backbone import Backbone
from sidelong.models.image_models import describe_model
from sidelong.models.weights import assign
from sidelong.plan.bases import read_base
from sidelong.shapes import Inputs, Shape
from sidelong.streams.images.datasets import digits
from support import plan, train

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
HALVES = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)
RAW = torch.randint(256, (2, 40, 50, 3), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)


@pytest.fixture(autouse=True)
def _no_downloads(monkeypatch):
    monkeypatch.setattr("socket.getaddrinfo", lambda host, *_, **__: pytest.fail(f"it looked up {host}"))


def shape_of(raw):
    return Shape(Inputs("image", tuple(raw.shape[1:])), "classes", 2)


def rebuilt(weights, raw=RAW, **base):
    """The base as a worker or a loaded agent has it: from the stored bytes alone."""
    if weights is not None:
        torch.save(weights, "weights.pt")
        base["weights"] = "weights.pt"
    tensors, description = storage.decode(read_base(Base(**base), shape_of(raw), Path()))
    backbone = Backbone(description, shape_of(raw))
    assign(backbone, tensors)
    return backbone.eval().requires_grad_(False)


def calibrated(model, size):
    """With its initial batch statistics, a deep untrained network gives all images the same features."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.cat([preprocessed(size, "bilinear", IMAGENET), torch.randn(2, 3, size, size)]))
    return model.eval().requires_grad_(False)


def preprocessed(size, interpolation, statistics):
    """By Pillow, which the models were trained with, but without its rounding to bytes."""
    resample = Image.Resampling[interpolation.upper()]
    planes = (RAW.permute(0, 3, 1, 2).flatten(0, 1) / 255).numpy()
    resized = np.stack(
        [np.asarray(Image.fromarray(plane).resize((size, size), resample)) for plane in planes]
    )
    images = torch.from_numpy(resized).unflatten(0, (-1, 3)).clamp(0, 1)
    return torchvision.transforms.functional.normalize(images, *statistics)


def assert_features(backbone, expected, raw=RAW):
    expected = functional.layer_norm(expected, expected.shape[1:])
    assert (expected[0] - expected[1]).abs().max() > 0.05
    torch.testing.assert_close(backbone(raw), expected, atol=5e-3, rtol=5e-3)


@pytest.mark.parametrize(
    ("name", "head", "size", "interpolation", "options"),
    [
        ("squeezenet1_1", "classifier.1", 32, "bilinear", {}),
        ("efficientnet_b0", "classifier.1", 64, "bicubic", {}),
        ("googlenet", "fc", 64, "bilinear", {"transform_input": True, "init_weights": False}),
    ],
)
def test_a_torchvision_model_gives_what_its_head_would_take(name, head, size, interpolation, options):
    model, taken = calibrated(torchvision.models.get_model(name, **options), size), []
    model.get_submodule(head).register_forward_pre_hook(lambda _, inputs: taken.append(inputs[0]))
    model(preprocessed(size, interpolation, IMAGENET))
    features = taken[0].mean((2, 3)) if taken[0].ndim == 4 else taken[0]
    assert_features(rebuilt(model.state_dict(), torchvision=name, size=size), features)


def test_a_timm_model_gets_its_own_size_and_statistics():
    model = timm.create_model("test_vit").eval().requires_grad_(False)
    features = model.forward_head(
        model.forward_features(preprocessed(160, "bicubic", HALVES)), pre_logits=True
    )
    assert_features(rebuilt(model.state_dict(), timm="test_vit"), features)


@pytest.mark.parametrize(
    ("base", "size", "mean", "options"),
    [
        ({"torchvision": "efficientnet_v2_l"}, 480, 0.5, {}),
        ({"torchvision": "inception_v3"}, 299, 0.485, {"transform_input": True, "aux_logits": False}),
        ({"torchvision": "vit_h_14"}, 518, 0.485, {"image_size": 518}),
        ({"torchvision": "vit_b_16.imagenet1k_swag_e2e_v1"}, 384, 0.485, {"image_size": 384}),
        ({"torchvision": "vit_b_16", "weights": "my/vit_b_16_swag-9ac1b537.pth"}, 384, 0.485, {}),
        ({"timm": "vit_base_patch16_384"}, 384, 0.5, {"img_size": [384, 384]}),
        ({"timm": "vit_tiny_patch16_224", "size": 64}, 64, 0.5, {"img_size": [64, 64]}),
    ],
)
def test_the_description_has_the_preprocessing_of_the_very_weights(base, size, mean, options):
    described = describe_model(Base(**base), Path())
    assert (described.size, described.mean[0]) == ((size, size), mean)
    assert options.items() <= described.options.items()


@pytest.mark.parametrize("library", ["timm", "torchvision"])
@pytest.mark.parametrize(
    ("blocks", "fault"), [([2, 3, 2, 2], "have layers.*layer2.2"), ([2, 1, 2, 2], "lack layer2.1")]
)
def test_weights_of_a_deeper_or_shallower_network_are_refused(library, blocks, fault):
    other = torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, blocks)
    with pytest.raises(SidelongError, match=f"weights are of another network: they {fault}"):
        rebuilt(other.state_dict(), **{library: "resnet18"})


@pytest.mark.parametrize(
    "as_saved",
    [
        lambda weights: {name: tensor for name, tensor in weights.items() if not name.startswith("fc.")},
        lambda weights: weights | {"fc.weight": torch.zeros(7, 96), "fc.1.bias": torch.zeros(3)},
        lambda weights: {name: tensor for name, tensor in weights.items() if "num_batches" not in name},
        lambda weights: {"epoch": 3, "state_dict": {f"module.{name}": weights[name] for name in weights}},
    ],
    ids=["no head", "another head", "old batch norm", "a training checkpoint"],
)
def test_weights_as_people_save_them_are_accepted(as_saved):
    model = timm.create_model("test_resnet")
    backbone = rebuilt(as_saved(dict(model.state_dict())), timm="test_resnet", size=32)
    assert torch.equal(backbone.model.layer4[0].conv1.weight, model.layer4[0].conv1.weight)


def test_a_head_of_several_layers_is_not_taken_for_another_network():
    model = timm.create_model("efficientvit_m0")
    assert rebuilt(model.state_dict(), timm="efficientvit_m0")(RAW).shape == (2, model.num_features)


def test_grey_images_are_seen_as_colour_and_no_band_is_lost():
    weights = calibrated(timm.create_model("test_resnet"), 32).state_dict()

    def features(raw):
        return rebuilt(weights, raw, timm="test_resnet", size=32)(raw)

    grey = RAW[..., 0].flip(1)
    as_colour = features(torch.stack([grey] * 3, 3))
    torch.testing.assert_close(features(grey), as_colour, atol=1e-3, rtol=0)
    four_bands = features(torch.cat([RAW, grey[..., None]], 3))
    torch.testing.assert_close(four_bands, torch.cat([features(RAW), as_colour], 1), atol=1e-3, rtol=0)


def test_a_model_from_a_folder_is_rebuilt_without_the_folder():
    model = calibrated(timm.create_model("test_resnet", num_classes=0, global_pool="max"), 48)
    inputs = {"input_size": [3, 48, 48], "mean": HALVES[0], "std": HALVES[1], "interpolation": "bilinear"}
    config = {"architecture": "test_resnet", "model_args": {"global_pool": "max"}, "pretrained_cfg": inputs}
    Path("mine").mkdir()
    Path("mine/config.json").write_text(json.dumps(config | {"num_classes": 0}))
    safetensors.torch.save_model(model, "mine/model.safetensors")
    _, description = storage.decode(read_base(Base(timm="local-dir:mine"), shape_of(RAW), Path()))
    assert "mine" not in json.dumps(description)
    assert_features(rebuilt(None, timm="local-dir:mine"), model(preprocessed(48, "bilinear", HALVES)))


@pytest.mark.parametrize(
    ("description", "statistics"),
    [
        ({"torchvision": "resnet18", "size": 32}, IMAGENET),
        ({"timm": "test_vit", "size": 160}, HALVES),
        ({"timm": "hf-hub:timm/test_vit.r160_in1k", "size": 160}, HALVES),
    ],
)
def test_a_description_of_format_1_gives_the_features_that_it_gave(description, statistics):
    backbone, size = Backbone(description, shape_of(RAW)).eval(), description["size"]
    images = functional.interpolate((RAW / 255).permute(0, 3, 1, 2), (size, size), mode="bilinear")
    features = backbone.model(torchvision.transforms.functional.normalize(images, *statistics))
    assert torch.equal(backbone(RAW), functional.layer_norm(features, features.shape[1:]))
    assert backbone.state_dict().keys() == {f"model.{name}" for name in backbone.model.state_dict()}


INPUTS = {"size": [32, 32], "mean": HALVES[0], "std": HALVES[1], "interpolation": "bilinear"}


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ({"timm": "hf-hub:someone/model", "size": 32}, "downloads nothing"),
        ({"torchvision": "fcn_resnet50", "size": 32}, "no classifier"),
        ({"torchvision": "resnet18", "size": 10**6}, "not valid"),
        (INPUTS | {"timm": "hf-hub:someone/model"}, "timm has no model"),
        (INPUTS | {"timm": "resnet18", "options": {"pretrained": True}}, "pretrained is not an option"),
        (INPUTS | {"timm": "resnet18", "options": {"checkpoint_path": "x"}}, "is not an option"),
        (INPUTS | {"torchvision": "resnet18", "options": {"weights": "DEFAULT"}}, "weights is not an option"),
    ],
)
def test_a_description_cannot_ask_for_a_download_or_a_file(description, message):
    with pytest.raises(SidelongError, match=message):
        Backbone(description, shape_of(RAW))


def test_the_edge_base_gives_the_identifiers_features():
    own = Subspace(shape_of(RAW).inputs).describe(RAW)
    torch.testing.assert_close(functional.normalize(rebuilt(None, name="edges")(RAW)), own)


@pytest.mark.parametrize("method", ["streaming-lda", "replay", "bayesian-pruning"])
def test_methods_learn_from_edges(method):
    document = {"tasks": {"split": 2}, "base": "Edges", "method": method}
    if method != "streaming-lda":
        document |= {
            "steps": 4000,
            "train": {"batch": 64},
            "network": {"name": "mlp", "options": {"width": 64}},
        }
    assert train(document).score("inferred" if method == "bayesian-pruning" else "none") > 0.9


@pytest.mark.parametrize("base", ["edges", {"timm": "test_resnet", "weights": "weights.pt", "size": 32}])
def test_a_base_gives_the_same_answers_in_onnx(base):
    torch.save(calibrated(timm.create_model("test_resnet"), 32).state_dict(), "weights.pt")
    agent, images = (
        train({"tasks": "digits", "base": base, "method": "streaming-lda"}).agent,
        digits()["x"][:7],
    )
    session = onnxruntime.InferenceSession(to_onnx(agent.agent).SerializeToString())
    (logits,) = session.run(["logits"], {"image": images})
    np.testing.assert_allclose(logits, agent.classify(images).logits, rtol=1e-3, atol=0.05)


@pytest.mark.parametrize(
    "base", [{"name": "edges", "size": 32}, {"name": "edges", "weights": "x.pt"}, {"rllib": "x", "size": 32}]
)
def test_a_setting_that_the_base_would_ignore_is_refused(base):
    with pytest.raises(SidelongError, match="would have no effect"):
        plan({"tasks": "digits", "base": base})

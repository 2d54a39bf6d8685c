import pytest
import torch
from torch import nn
from torch.nn import functional

from sidelong.models.blend import Blend
from sidelong.models.distributions import Categorical, Gaussian
from sidelong.models.grid import GridConv, OneHotLayer
from sidelong.models.network import Network
from sidelong.shapes import Inputs, Shape

GRID = Inputs("grid", (7, 7, 3))
SHAPE = Shape(GRID, "discrete", 7)


@pytest.fixture
def grids():
    return torch.stack([torch.randint(count, (9, 7, 7)) for count in (11, 6, 3)], 3).byte()


def test_alpha_zero_gives_the_base_and_one_the_side(grids):
    base, side = Network(SHAPE), Network(SHAPE)
    assert torch.equal(Blend([base], side, 0.0)(grids), base(grids))
    assert torch.equal(Blend([base], side, 1.0)(grids), side(grids))
    torch.testing.assert_close(Blend([base], side, 0.25)(grids), 0.75 * base(grids) + 0.25 * side(grids))


def test_a_blend_over_several_starts_at_their_mean_and_pads_narrow_ones(grids):
    narrow, wide, side = Network(Shape(GRID, "discrete", 3)), Network(SHAPE), Network(SHAPE)
    expected = (functional.pad(narrow(grids), (0, 4)) + wide(grids)) / 4 + side(grids) / 2
    torch.testing.assert_close(Blend([narrow, wide], side, None)(grids), expected)


def test_a_frozen_base_never_enters_training_mode():
    base = nn.BatchNorm1d(3)
    Blend([base], Network(SHAPE), None).train()
    assert not base.training


def test_grid_conv_is_the_usual_convolutional_network(grids):
    ours = GridConv(GRID, 16)
    x = grids.float().permute(0, 3, 1, 2)
    for layer in (ours.first, ours.second, ours.third):
        kernel = layer.weight.view(layer.out_features, 2, 2, -1).permute(0, 3, 1, 2)
        x = functional.conv2d(x, kernel, layer.bias).relu()
        x = functional.max_pool2d(x, 2) if layer is ours.first else x
    assert_same_function(ours, ours(grids), x.flatten(1))


def test_one_hot_layer_is_a_dense_layer_on_one_hot_cells(grids):
    ours = OneHotLayer(GRID, 8)
    codes = [functional.one_hot(grids[..., i].long(), count) for i, count in enumerate((11, 6, 3))]
    assert_same_function(
        ours, ours(grids), (torch.cat(codes, 3).flatten(1).float() @ ours.weight + ours.bias).tanh()
    )


def assert_same_function(module, ours, expected):
    torch.testing.assert_close(ours, expected)
    weights = list(module.parameters())
    gradients = (torch.autograd.grad(outputs.square().sum(), weights) for outputs in (ours, expected))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_categorical_samples_follow_the_softmax_and_avoid_excluded_actions():
    choices = Categorical(Shape(GRID, "discrete", 3), [0, 1])
    parameters = choices.parameters(torch.tensor([[0.0, 1.0, 0.0, 50.0]]))
    counts = choices.pick(parameters, choices.noise(20_000)).bincount(minlength=3) / 20_000
    assert counts.tolist() == pytest.approx([0.731, 0.269, 0], abs=0.01)


def test_gaussian_divergence_matches_torch():
    choices, first, second = (
        Gaussian(Shape(GRID, "continuous", 2, ((0, 2), (1, 0.5)))),
        torch.randn(5, 5),
        torch.randn(5, 5),
    )
    p, q = (
        torch.distributions.Normal(x[:, :2], x[:, 2:].exp()) for x in map(choices.parameters, (first, second))
    )
    torch.testing.assert_close(
        choices.divergence(choices.parameters(first), second), torch.distributions.kl_divergence(p, q).sum(1)
    )

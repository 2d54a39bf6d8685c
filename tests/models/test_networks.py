import pytest
import torch
from torch import nn
from torch.nn import functional

from sidelong.models.blend import Blend
from sidelong.models.distributions import Categorical, Gaussian
from sidelong.models.grid import GridConv, OneHotLayer
from sidelong.models.inputs import Selection
from sidelong.models.model import Model, State
from sidelong.models.network import new_network
from sidelong.models.normaliser import update_statistics
from sidelong.shapes import Inputs, Part, Shape

GRID = Inputs("grid", (7, 7, 3))
SHAPE = Shape(GRID, "discrete", 7)


@pytest.fixture
def grids():
    return torch.stack([torch.randint(count, (9, 7, 7)) for count in (11, 6, 3)], 3).byte()


def test_alpha_zero_gives_the_base_and_one_the_side(grids):
    base, side = new_network(SHAPE), new_network(SHAPE)
    assert torch.equal(Blend([base], side, 0.0)(grids), base(grids))
    assert torch.equal(Blend([base], side, 1.0)(grids), side(grids))
    torch.testing.assert_close(Blend([base], side, 0.25)(grids), 0.75 * base(grids) + 0.25 * side(grids))


def test_a_blend_over_several_starts_at_their_mean_and_pads_narrow_ones(grids):
    narrow, wide, side = new_network(Shape(GRID, "discrete", 3)), new_network(SHAPE), new_network(SHAPE)
    expected = (functional.pad(narrow(grids), (0, 4)) + wide(grids)) / 4 + side(grids) / 2
    torch.testing.assert_close(Blend([narrow, wide], side, None)(grids), expected)


def test_a_frozen_base_never_enters_training_mode():
    base = nn.BatchNorm1d(3)
    Blend([base], new_network(SHAPE), None).train()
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


def test_a_recurrent_model_gives_the_same_outputs_step_by_step_and_by_sequence(grids):
    model = Blend([new_network(SHAPE, memory=True)], new_network(SHAPE, memory=True), 0.5)
    starts = torch.tensor([[False, False, False], [False, True, False], [True, False, True]])
    hidden = first = torch.randn(3, model.state_size)
    stepped = []
    for t in range(3):
        outputs, hidden = model.step(grids[t::3], State(hidden * ~starts[:, t, None]))
        stepped.append(outputs)
    outputs, last = model.step(grids, State(first, starts))
    torch.testing.assert_close(outputs, torch.stack(stepped, 1).flatten(0, 1))
    torch.testing.assert_close(last, hidden)
    assert not torch.allclose(outputs, model(grids))


def test_a_normaliser_keeps_the_statistics_of_all_it_was_shown_and_a_frozen_one_keeps_its_own():
    shape = Shape(Inputs("vector", (2,)), "discrete", 2, normalised=True)
    base, side = new_network(shape), new_network(shape)
    model, values = Blend([base], side, 0.5), torch.randn(50, 2) * torch.tensor([1.0, 30]) + 100
    for part in values.split(16):
        update_statistics(model, part)
    model.train()(values * 9)
    learning, frozen = (network.encoder.to_floats[1] for network in (side, base))
    expected = (values.mean(0), values.var(0, correction=0))
    torch.testing.assert_close((learning.mean, learning.variance), expected, rtol=1e-4, atol=1e-4)
    assert frozen.count == 0


def test_each_part_of_a_structured_observation_reaches_its_own_encoder(grids):
    parts = (
        Part("goal", 2),
        Part("image", 147, 1, "grid", (7, 7, 3)),
        Part("map", 12, 5, "image", (3, 2, 2), True),
    )
    inputs, picture = Inputs("vector", (161,), parts), torch.randint(6, (9, 3, 2, 2))
    packed = torch.cat([torch.randn(9, 2), grids.flatten(1), picture.flatten(1)], 1)
    assert torch.equal(Selection(inputs, [parts[1]])(packed), grids)
    assert torch.equal(Selection(inputs, [parts[2]])(packed), (picture.permute(0, 2, 3, 1) * 51).byte())
    network = new_network(Shape(inputs, "discrete", 3))
    assert any(isinstance(module, OneHotLayer) for module in network.modules())
    for column in (0, 2, 160):
        changed = packed.clone()
        changed[:, column] = (changed[:, column] + 1) % 2
        assert not torch.equal(network(changed), network(packed))


def test_a_model_that_defines_nothing_says_what_to_define():
    with pytest.raises(NotImplementedError, match="`forward` or `step`"):
        Model()(torch.zeros(1, 1))

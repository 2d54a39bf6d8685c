"""DQN's and SAC's outputs, as the parameters that every policy gives."""

import pytest
import torch

from sidelong.models.distributions import distribution
from sidelong.shapes import Inputs, Shape

VECTOR = Inputs("vector", (3,))


def test_sampling_action_values_takes_the_best_allowed_action():
    choices = distribution(Shape(VECTOR, "discrete", 4, policy="q-values"), range(3))
    outputs = torch.tensor([[50.0, 0.50, 0.51, -3.0, 9.0]]).expand(1000, -1)
    logits = choices.parameters(outputs)
    assert set(choices.act(logits, choices.noise(1000)).tolist()) == {1}
    assert (logits.exp() / logits.exp().sum(1, keepdim=True))[0].tolist() == pytest.approx([0, 1, 0, 0])
    q_values = choices.q_values(outputs)[0]
    assert float(q_values[:3].mean()) == pytest.approx(50)
    assert q_values[3] == -torch.inf


def test_action_values_give_ewc_and_replay_a_gradient():
    choices = distribution(Shape(VECTOR, "discrete", 2, policy="q-values"), range(2))
    outputs = torch.tensor([[5.0, 0.0, 0.1]], requires_grad=True)
    target = choices.parameters(outputs.detach())
    for loss in (-choices.log_prob(outputs, target.argmax(1)), choices.divergence(target, outputs)):
        (gradient,) = torch.autograd.grad(loss.sum(), outputs)
        assert gradient[0].tolist() == pytest.approx([0, 0.475, -0.475], abs=1e-3)


@pytest.mark.parametrize("mean", [-1.0, 0.0, 0.5])
def test_a_squashed_policy_acts_in_the_actions_units_as_its_tanh_would(mean):
    choices = distribution(Shape(VECTOR, "continuous", 1, ((10.0, 2.0),), policy="squashed"), ())
    outputs = torch.tensor([[0.0, mean, -1.0]]).expand(20_000, -1)
    centre, log_std = choices.moments(outputs)
    exact = 10 + 2 * (centre + log_std.exp() * choices.noise(20_000)).tanh()
    acted = choices.act(choices.parameters(outputs), choices.noise(20_000))
    assert float(acted.median()) == pytest.approx(float(exact.median()), abs=0.02)
    assert float(acted.std()) == pytest.approx(float(exact.std()), rel=0.06)

"""Each accelerator gives the plain loop's outputs and gradients."""

import pytest
import torch
from torch import nn

from sidelong.accelerate.feeds import Feed, Precomputing, SkippingRepeats, fastest_feed
from sidelong.config.bayes import Bayes
from sidelong.config.parts import NetworkChoice
from sidelong.learners import image_lesson
from sidelong.learners.rllib import tuned_ppo
from sidelong.models.blend import Blend
from sidelong.models.network import beside_columns, new_network, over_frozen_encoder
from sidelong.models.variational import Variational
from sidelong.models.weights import stored, trainable
from sidelong.shapes import Inputs, Shape
from support import DIGITS, EMPTY, TINY_RL, UNLOCK, train

SHAPE = Shape(Inputs("grid", (7, 7, 3)), "discrete", 7)
MODELS = {
    "conv": lambda: new_network(SHAPE, NetworkChoice(name="conv")),
    "blend": lambda: Blend([new_network(SHAPE), new_network(SHAPE)], new_network(SHAPE), None),
    "columns": lambda: beside_columns(new_network(SHAPE), [new_network(SHAPE)]),
    "variational head": lambda: Variational(over_frozen_encoder(new_network(SHAPE), SHAPE), Bayes()),
}
FEEDS = {
    "precomputing": Precomputing,
    "skipping repeats": lambda model: SkippingRepeats(Feed()),
    "both": lambda model: fastest_feed(model, inputs_repeat=True),
}


@pytest.mark.parametrize("make_feed", FEEDS.values(), ids=FEEDS)
@pytest.mark.parametrize("make_model", MODELS.values(), ids=MODELS)
def test_outputs_and_gradients_equal_the_plain_feeds(make_model, make_feed):
    model, views = make_model(), torch.randint(3, (6, 7, 7, 3), dtype=torch.uint8)
    inputs, rows, others = views[torch.randint(6, (40,))], torch.randint(40, (2, 16)), views.flip(1)
    model.before_step()

    def results(feed):
        feed.load(inputs)
        for minibatch in feed.minibatches(rows):
            with feed.run(model.train(), minibatch) as (seen, outputs):
                loss = outputs.square().sum() + model(others).sum()  # As a penalty may.
            yield seen, outputs, torch.autograd.grad(loss, list(trainable(model).values()))

    torch.testing.assert_close(list(results(make_feed(model))), list(results(Feed())), rtol=1e-4, atol=1e-4)


def test_a_frozen_base_runs_once_and_a_repeated_input_once():
    model, sizes = MODELS["blend"](), {"base": [], "side": []}
    feed = fastest_feed(model, inputs_repeat=True)
    feed.load(torch.arange(40, dtype=torch.uint8).remainder(3).view(-1, 1, 1, 1).expand(-1, 7, 7, 3))
    for name, network in (("base", model.frozen[0].inner), ("side", model.side)):
        network.head.register_forward_hook(lambda _, __, outputs, name=name: sizes[name].append(len(outputs)))
    for minibatch in feed.minibatches(torch.arange(40).view(2, 20)):
        with feed.run(model, minibatch):
            pass
    assert sizes == {"base": [], "side": [3, 3]}


@pytest.mark.parametrize("layer", [nn.BatchNorm1d(1), nn.Dropout()], ids=str)
def test_repeats_are_kept_where_equal_inputs_do_not_act_as_one(layer):
    assert not isinstance(fastest_feed(nn.Sequential(layer), inputs_repeat=True), SkippingRepeats)


@pytest.mark.parametrize(
    ("learner", "document"),
    [
        (tuned_ppo, TINY_RL | {"tasks": [EMPTY, UNLOCK], "steps": 256, "side": {"defer": False}}),
        (image_lesson, DIGITS | {"steps": 512, "train": {"batch": 64, "dropout": 0}}),
    ],
    ids=["rl", "images"],
)
def test_a_whole_run_learns_what_the_plain_loop_learns(learner, document, local_ray, monkeypatch):
    fast = stored(train(document).learned.experts[1])
    monkeypatch.setattr(learner, "fastest_feed", lambda *_, **__: Feed())
    torch.testing.assert_close(fast, stored(train(document).learned.experts[1]), rtol=1e-2, atol=1e-3)

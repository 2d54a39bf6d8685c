"""The defaults hold however hard the experts are pruned. Plain Bayes by Backprop is the control."""

import pytest
import torch

from sidelong import SidelongError
from support import DIGITS, EMPTY, TINY_RL, plan, train

METHOD = {"method": "bayesian-pruning"}
PLAIN = {"bayes": {"distil": 0, "initial_std": 0.003}}


def scores_by_ratio(document, ratios, task=None):
    """The last stage's score for each pruning ratio, on one task or averaged over all."""
    scores = train(document | {"sweep": {"prune": ratios}}).results.scores
    last = scores[scores.stage == scores.stage.max()]
    if task:
        last = last[last.task == task]
    return last.groupby("variant", sort=False).score.mean().tolist()


def test_a_small_classifier_with_few_images_holds_at_every_ratio():
    document = DIGITS | METHOD | {"evaluation": {"routings": ["oracle"]}}
    whole, half, most, nearly_all = scores_by_ratio(document, [0, 0.5, 0.9, 0.95])
    assert min(whole, half) > 0.96
    assert min(most, nearly_all) > 0.92
    assert scores_by_ratio(document | PLAIN, [0.95])[0] < 0.8


def test_a_policy_still_balances_when_nearly_all_of_its_side_network_is_pruned(local_ray):
    document = METHOD | {
        "tasks": [{"env": "CartPole-v1", "steps": 2048}, {"env": "CartPole-v1", "name": "pole"}],
        "steps": 60_000,
        "evaluation": {"episodes": 16, "routings": ["oracle"]},
    }
    assert scores_by_ratio(document, [0.95], "pole")[0] > 195  # The classic bar. Chance is about 20.
    assert scores_by_ratio(document | PLAIN, [0.95], "pole")[0] < 100


def test_the_pruned_copy_of_a_recurrent_policy_has_its_memory(local_ray):
    """Run outside its sequences, the copy would have a hidden state of zero and never use these weights."""
    document = TINY_RL | METHOD | {"tasks": [EMPTY, "MiniGrid-LavaGapS5-v0"], "memory": True}
    # With no prior and no noise to speak of, only the copy moves σ.
    still = {"kl_weight": 0, "initial_std": 1e-12}
    moved = {}
    for distil in (0, 100):
        side = train(document | {"bayes": still | {"distil": distil}}).learned.experts[1]
        log_std = side.log_stds[side.names.index("side.encoder.cell.weight_hh")].detach()
        moved[distil] = float(log_std.std())
    assert moved[0] < 1e-5
    assert moved[100] > 1e-4


def test_a_sweep_trains_once_and_removes_exactly_the_share_asked_for():
    document = DIGITS | METHOD | {"steps": 512, "sweep": {"prune": [0.3, 0.93]}}
    first, second = plan(document)[1]
    assert [keys.learn for keys in first.stages] == [keys.learn for keys in second.stages]
    head = train(document).agent.agent.experts[1]
    removed = torch.cat([mean.flatten() for mean in head.means]) == 0
    assert removed.sum() == round(0.93 * len(removed))


@pytest.mark.parametrize(
    ("bayes", "key"),
    [
        ({"distil": 0, "distil_up_to": 0.9}, "distil_up_to"),
        ({"kl_weight": 0, "prior_std": 1}, "prior_std"),
        ({"kl_weight": 0, "prior": "mixture"}, "prior"),
    ],
)
def test_a_setting_of_a_loss_that_is_switched_off_is_refused(bayes, key):
    with pytest.raises(SidelongError, match=f"bayes.{key}: would have no effect"):
        plan(DIGITS | METHOD | {"bayes": bayes})

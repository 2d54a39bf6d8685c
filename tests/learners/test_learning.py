import numpy as np
import pytest
import torch

from sidelong.config.environments import Environment
from sidelong.models.weights import stored
from sidelong.streams.environments.making import make
from support import DOORKEY, EMPTY, TINY_RL, UNLOCK, same_weights, train

pytestmark = pytest.mark.usefixtures("local_ray")


def test_side_tuning_learns_two_tasks_and_tells_them_apart():
    tasks = [{"env": EMPTY, "steps": 40_000}, {"env": DOORKEY, "steps": 100_000}]
    trained = train({"tasks": tasks, "evaluation": {"episodes": 30}})
    assert trained.score("inferred", 0) > 0.9
    assert trained.score("inferred", 1) > 0.9
    assert trained.score("none", 1, stage=1) < 0.5
    assert trained.results.stages.steps_to_threshold.notna().all()
    unknown = trained.results.measures.query("measure == 'unknown' and stage == 1").value.tolist()
    assert unknown[0] < 0.1
    assert unknown[1] > 0.9


def test_the_same_seed_gives_the_same_agent_and_another_seed_does_not():
    first, again, other = (train(TINY_RL | {"tasks": [EMPTY, UNLOCK], "seeds": [seed]}) for seed in (3, 3, 4))
    assert first.data == again.data
    assert first.results.scores.equals(again.results.scores)
    assert not same_weights(first.learned, other.learned)


def test_evaluating_during_a_stage_does_not_change_what_is_learned():
    plain = train(TINY_RL | {"tasks": [EMPTY, UNLOCK]})
    watched = train(TINY_RL | {"tasks": [EMPTY, UNLOCK]}, overrides={"evaluation.every": 200})
    assert same_weights(plain.learned, watched.learned)
    assert watched.results.timeline.groupby(["stage", "task"]).size().min() >= 2


@pytest.mark.parametrize(
    "side",
    [
        {"init": "zero"},
        {"init": "copy"},
        {"init": "distil", "network": "conv"},
        {"blend": "features"},
        {"over": "all"},
        {"alpha": 0.05},
    ],
    ids=str,
)
def test_the_base_stays_bit_identical(side):
    short, long = (
        train(TINY_RL | {"tasks": [EMPTY, UNLOCK, DOORKEY][:count], "side": side}).learned for count in (1, 3)
    )
    assert same_weights(short.experts[0], long.experts[0])
    assert (long.experts[2].readings()["alpha"] == pytest.approx(0.05)) == ("alpha" in side)


def test_deferring_changes_nothing_on_the_sides_own_task_and_levels_it_elsewhere():
    document = TINY_RL | {"tasks": [EMPTY, UNLOCK], "steps": 4000}
    plain, deferring = (
        train(document | {"side": {"defer": defer}}).learned.experts[1].side for defer in (False, True)
    )
    unlock, empty = (
        torch.tensor(np.array([make(Environment(env=name)).reset(seed=s)[0] for s in range(8)]))
        for name in (UNLOCK, EMPTY)
    )
    assert torch.equal(plain(unlock), deferring(unlock))
    assert deferring(empty)[:, 1:].std(1).mean() < plain(empty)[:, 1:].std(1).mean() / 3


def test_remote_env_runners_sample_with_the_current_weights():
    trained = train(
        {"tasks": [EMPTY], "steps": 30_000, "resources": {"env_runners": 2}, "evaluation": {"episodes": 10}}
    )
    assert trained.results.curves.query("name == 'return'").value.iloc[-1] > 0.8


def test_pruned_side_networks_keep_the_base_whole():
    trained = train(TINY_RL | {"tasks": [EMPTY, UNLOCK], "method": "bayesian-pruning", "prune": 0.75})
    base, side = trained.agent.agent.experts
    assert same_weights(base, trained.learned.experts[0])
    zeros = torch.cat([mean.flatten() for mean in side.means]) == 0
    assert zeros.sum() == round(0.75 * len(zeros))
    assert all(name.startswith("side.") for name in side.names)
    assert stored(side).keys() == stored(trained.learned.experts[1]).keys()

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

from sidelong.config.environments import Environment
from sidelong.export.onnx import to_onnx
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


DELAYED = """
import gymnasium as gym, numpy as np

class Delayed(gym.Env):
    # A cue is shown at the first step, and asked for at the fourth. After it, `mark` shows the task.
    observation_space, action_space = gym.spaces.Box(-1, 1, (3,)), gym.spaces.Discrete(2)

    def __init__(self, mark=1):
        self.mark = mark

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return np.float32([2 * self.cue - 1, 0, 0]), {}

    def step(self, action):
        self.time += 1
        right, over = action == (self.cue if self.mark > 0 else 1 - self.cue), self.time == 4
        return np.float32([0, self.time / 4, self.mark]), float(right and over), over, False, {}
"""


def test_a_memory_solves_what_cannot_be_solved_without_and_an_expert_that_takes_over_has_its_own():
    Path("delayed.py").write_text(DELAYED)
    tasks = [{"env": "delayed:Delayed", "kwargs": {"mark": mark}} for mark in (1, -1)]
    ppo = {"envs": 32, "horizon": 8, "minibatch": 64, "lr": 0.005}
    document = {"tasks": tasks, "method": "scratch", "steps": 5000, "ppo": ppo}
    trained = train(document | {"memory": True})
    assert min(trained.score("inferred", task) for task in (0, 1)) > 0.95
    assert train(document | {"tasks": tasks[:1]}).score("inferred") < 0.7

    agent, session = trained.agent, onnxruntime.InferenceSession(to_onnx(trained.learned).SerializeToString())
    state, graph_state = None, np.zeros((2, agent.router.state_size), np.float32)
    for step in ([[1, 0, 0], [-1, 0, 0]], *([[0, time / 4, -1]] * 2 for time in (1, 2, 3))):
        decision = agent.act(np.float32(step), state, greedy=True)
        logits, _, graph_state = session.run(None, {"obs": np.float32(step), "state": graph_state})
        state = decision.state
    np.testing.assert_allclose(logits, decision.logits, atol=1e-4)
    assert (decision.choice.tolist(), decision.task.tolist()) == ([0, 1], [1, 1])


@pytest.mark.parametrize(
    "method",
    ["side-tuning", "bayesian-pruning", "packnet", "progressive", "feature-extraction", "l2", "joint"],
)
def test_other_methods_train_a_memory(method):
    document = TINY_RL | {"tasks": [EMPTY, UNLOCK], "steps": 128, "method": method, "memory": True}
    agent, view = train(document).agent, make(Environment(env=EMPTY)).reset(seed=0)[0]
    first = agent.act(view)
    assert not np.allclose(agent.act(view, first.state).logits, first.logits)


def test_joint_training_uses_remote_env_runners_and_counts_only_its_own_task():
    document = TINY_RL | {"tasks": [EMPTY, UNLOCK], "method": "joint"}
    local, remote = train(document), train(document | {"resources": {"env_runners": 1}})
    assert not same_weights(local.learned, remote.learned)
    assert remote.results.stages.steps.between(512, 512 + 128).all()

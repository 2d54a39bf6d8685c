from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sidelong import SidelongError
from sidelong.config.environments import Environment
from sidelong.streams.environments.making import make, shape_of
from support import EMPTY, TINY_RL, plan, train

SPACES = {
    "vector": (spaces.Box(-1, 1, (2, 3), np.float64), "vector [6]"),
    "discrete": (spaces.Discrete(5), "vector [5]"),
    "image": (spaces.Box(0, 255, (12, 12, 3), np.uint8), "image [12, 12, 3]"),
    "frames": (spaces.Box(0, 255, (4, 12, 12), np.uint8), "image [12, 12, 4]"),
    "dict": (
        spaces.Dict(map=spaces.Box(0, 255, (4, 4), np.uint8), at=spaces.Discrete(3), hint=spaces.Text(5)),
        "vector [19] of at, map",
    ),
}


class Random(gym.Env):
    def __init__(self, kind, actions=2):
        self.observation_space, self.action_space = SPACES[kind][0], spaces.Discrete(actions, start=-1)

    def reset(self, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.observation_space.sample(), 1.0, action == 0, False, {}


gym.register("Random-v0", Random, max_episode_steps=5)


@pytest.mark.parametrize("kind", SPACES)
def test_every_kind_of_observation_trains_with_growing_action_counts(kind, local_ray):
    tasks = [{"env": "Random-v0", "kwargs": {"kind": kind, "actions": count}} for count in (2, 4, 2)]
    trained = train(TINY_RL | {"tasks": tasks, "steps": 200})
    assert str(trained.learned.inputs) == SPACES[kind][1]
    assert len(trained.agent.tasks) == 2
    assert trained.results.scores.score.between(1, 5).all()


def test_the_mission_never_reaches_the_agent():
    observation, _ = make(Environment(env="MiniGrid-Fetch-5x5-N2-v0")).reset(seed=0)
    assert (observation.shape, observation.dtype) == ((7, 7, 3), np.uint8)


def test_wrappers_are_applied():
    task = Environment(
        env=EMPTY,
        wrappers=[{"name": "minigrid.wrappers:RGBImgPartialObsWrapper", "kwargs": {"tile_size": 4}}],
    )
    assert str(shape_of(task).inputs) == "image [28, 28, 3]"


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        (["MiniGrid-Unlok-v0"], "Did you mean 'MiniGrid-Unlock-v0'"),
        ([EMPTY, "CartPole-v1"], r"cannot share a base: inputs are grid \[7, 7, 3\] against vector \[4\]"),
        ([{"env": "Pendulum-v1", "kwargs": {"gravity": 2}}], "does not work: TypeError"),
        (["gymnasium.wrappers.utils:RunningMeanStd"], "must be a subclass of gymnasium.Env"),
        (["nowhere:Thing"], "No module named 'nowhere'"),
        ([{"env": EMPTY, "name": "a"}, {"env": "MiniGrid-Unlock-v0", "name": "a"}], "two different tasks"),
    ],
)
def test_bad_tasks_are_refused_before_training(tasks, message):
    with pytest.raises(SidelongError, match=message):
        plan({"tasks": tasks})
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Mine-v0", "write mine:Class or mine:Id"),
        ("./envs/mine.py:Mine", "Name its module: envs.mine:Mine"),
        ("mazes:Mazee", "mazes neither defines nor registers 'Mazee'. Did you mean 'Maze'?"),
    ],
)
def test_a_misnamed_environment_gets_the_name_that_was_meant(name, message):
    Path("mazes.py").write_text("class Maze: ...")
    with pytest.raises(SidelongError) as refusal:
        plan({"tasks": [{"env": name}]})
    assert message in str(refusal.value)

"""EnvPool is used only where it is the same environment as the minigrid package's."""

import envpool
import gymnasium as gym
import numpy as np
import pytest
from minigrid.core.grid import Grid
from scipy import stats

from sidelong.config.environments import Environment
from sidelong.streams.environments.vector import FAITHFUL, Pool, backend_for

LAYOUTS = 600


def layout_features(grid, position, direction):
    """The agent's place and heading, and the count, mean place and colour of each kind of object."""
    features = [*position, direction, position[0] * 31 + position[1]]
    for kind in range(2, 10):
        x, y = np.nonzero(grid[..., 0] == kind)
        offsets = np.abs(x - position[0]) + np.abs(y - position[1])
        features += [len(x), x.sum(), y.sum(), (x * y).sum(), grid[x, y, 1].sum(), offsets.min(initial=99)]
    return features


def grid_of(state):
    return np.array(state.grid, np.uint8).reshape(state.width, state.height, 3)


def layouts_differ(name):
    pool = envpool.make_gymnasium(name, num_envs=LAYOUTS, num_threads=1, seed=0)
    pool.reset()
    theirs = np.array([layout_features(grid_of(s), s.agent_pos, s.agent_dir) for s in pool.debug_states()])
    reference, ours = gym.make(name).unwrapped, []
    for seed in range(LAYOUTS):
        reference.reset(seed=seed)
        ours.append(layout_features(reference.grid.encode(), reference.agent_pos, reference.agent_dir))
    return stats.ks_2samp(np.array(ours), theirs, method="asymp").pvalue.min() < 1e-5


@pytest.mark.parametrize("name", sorted(FAITHFUL))
def test_layouts_have_the_same_distribution(name):
    assert not layouts_differ(name)


def test_the_layout_test_catches_a_known_difference():
    assert layouts_differ("MiniGrid-ObstructedMaze-Full-v0")


def mirror(name, state):
    """The reference environment, put in EnvPool's layout."""
    env = gym.make(name).unwrapped
    env.reset(seed=0)
    env.grid, _ = Grid.decode(grid_of(state))
    env.agent_pos, env.agent_dir = tuple(state.agent_pos), state.agent_dir
    if "Unlock" in name:
        env.door = env.obj = env.grid.get(*state.target_pos)
    assert env.max_steps == state.max_steps
    return env


@pytest.mark.parametrize("name", sorted(FAITHFUL))
def test_steps_match(name):
    pool, random = Pool(Environment(env=name), [7]), np.random.default_rng(0)
    observation, ended = pool.reset(), [True]
    for _ in range(1500):
        if ended[0]:
            env = mirror(name, pool.pool.debug_states()[0])
            assert (observation[0] == env.gen_obs()["image"]).all()
        action = random.choice(7, 1, p=[0.14, 0.14, 0.36, 0.14, 0.04, 0.16, 0.02])
        observation, reward, ended, timeout, *_ = pool.step(action)
        expected, expected_reward, terminated, truncated, _ = env.step(action[0])
        assert (observation[0] == expected["image"]).all()
        assert reward[0] == pytest.approx(expected_reward, abs=1e-6)
        assert (ended[0], timeout[0]) == (terminated or truncated, truncated and not terminated)
        if ended[0]:
            observation = pool.step(action)[0]


def test_success_on_the_last_step_is_an_end_and_not_a_timeout():
    pool = Pool(Environment(env="MiniGrid-Empty-5x5-v0"), [0])
    pool.reset()
    for action in [6] * 95 + [2, 2, 1, 2, 2]:
        _, reward, ended, timeout, *_ = pool.step(np.array([action]))
    assert (reward[0], ended[0], timeout[0]) == (pytest.approx(0.1), True, False)


def test_other_environments_use_gymnasium():
    assert backend_for(Environment(env="MiniGrid-Unlock-v0")) == "envpool"
    assert backend_for(Environment(env="MiniGrid-MultiRoom-N2-S4-v0")) == "gymnasium"
    assert backend_for(Environment(env="MiniGrid-Unlock-v0", kwargs={"max_steps": 9})) == "gymnasium"

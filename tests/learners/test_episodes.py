"""The return curve and `steps_to_threshold` favour neither short episodes nor long ones."""

from pathlib import Path

import numpy as np
import pytest

from sidelong.learners.episodes import EpisodeLog, OpenEpisodes
from support import records, train

ENVIRONMENTS = """
import gymnasium as gym, numpy as np

class Coin(gym.Env):
    '''Whatever the agent does, three episodes in five are won at once. The others drag on and pay nothing.'''

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, chance=0.6, prize=1.0, quick=2, slow=200):
        self.chance, self.prize, self.quick, self.slow = chance, prize, quick, slow

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.wins, self.time = self.np_random.random() < self.chance, 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        over = self.time == (self.quick if self.wins else self.slow)
        return np.zeros(1, np.float32), self.prize * (over and self.wins), over, False, {}
"""


def log_of(starts, returns):
    log = EpisodeLog()
    log.add(np.array(starts)[::-1], np.array(returns)[::-1])
    return log


def test_the_curve_is_the_mean_of_the_last_hundred_episodes_to_begin():
    log = log_of([0, 0, *range(10, 1500, 10)], [0, 1, *[0] * 49, *[1] * 100])
    assert log.mean_return(np.array([0, 15, 1000, 1490])).tolist() == pytest.approx([0.5, 1 / 3, 0.51, 1])
    assert log.first_pass(0.9) == (0.9, 1400)  # The 91st success.
    assert log.first_pass(1) == (1, None)


def test_an_early_pass_counts_only_if_it_holds():
    assert log_of(range(200), [1] * 5 + [0] * 195).first_pass(None) == (0.9, None)
    assert log_of(range(200), [1] * 200).first_pass(None) == (0.9, 0)
    assert log_of(range(200), [0] + [1] * 199).first_pass(None) == (0.9, 10)


def test_open_episodes_add_up_across_rollouts():
    episodes, no, yes = OpenEpisodes(2, steps=0), False, True
    first = episodes.advance(np.array([[1, 10], [2, 20]]), np.array([[yes, no], [no, no]]), np.array([2, 3]))
    second = episodes.advance(
        np.array([[4, 40], [8, 80]]), np.array([[no, yes], [yes, no]]), np.array([5, 6])
    )
    assert [array.tolist() for array in (*first, *second)] == [[0], [1], [0, 2], [70, 14]]
    assert (episodes.starts.tolist(), episodes.earned.tolist()) == ([6, 5], [0, 80])


def learn(change, **kwargs):
    Path("coin.py").write_text(ENVIRONMENTS)
    tasks = [{"env": "coin:Coin", "kwargs": kwargs}]
    ppo = {"envs": 128, "horizon": 16, "epochs": 1}
    trained = train(
        {"tasks": tasks, "steps": 12_000, "ppo": ppo, "evaluation": {"episodes": 2}} | change, "run"
    )
    return records("run")[0], trained.results.curves.query("name == 'return'")


@pytest.mark.parametrize("change", [{}, {"checkpoint_steps": 3000}], ids=["whole", "with restarts"])
def test_wins_that_end_first_do_not_pass_for_a_solved_task(change, local_ray):
    record, curve = learn(change)
    assert (record["threshold"], record["steps_to_threshold"]) == (0.9, None)
    assert curve.steps.tolist() == [steps for steps, _ in record["curve"]]
    assert curve.steps.iloc[0] == 0
    assert curve.value.between(0.45, 0.75).all()


def test_a_policy_that_starts_good_passes_at_once_however_long_its_episodes_are(local_ray):
    record, curve = learn({"threshold": 400}, chance=1, prize=500, quick=300)
    assert (record["steps_to_threshold"], record["episodes"]) == (0, 128)
    assert (curve.value == 500).all()


def test_the_default_threshold_is_only_for_returns_from_0_to_1(local_ray):
    record, _ = learn({"steps": 2000}, prize=20)
    assert (record["threshold"], record["steps_to_threshold"]) == (None, None)

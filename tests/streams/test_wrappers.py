"""Wrappers change what the learner sees and is paid, but not the return that is reported."""

import sys
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import SyncVectorEnv

from sidelong import SidelongError
from sidelong.config.environments import Environment
from sidelong.config.variant import Settings
from sidelong.streams.environments.curriculum import curriculum
from sidelong.streams.environments.making import describe, make
from sidelong.streams.environments.vector import Step, open_environments
from support import EMPTY

NORMALISE = "gymnasium.wrappers:NormalizeObservation"


class Game(gym.Env):
    """Pays 2 for each of its 12 steps, and shows the time. A life is lost every fourth step."""

    observation_space = spaces.Box(0, 1000, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=12):
        self.length, self.shown = length, np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.shown[0] = 0
        return self.shown, {"note": None}

    def step(self, action):
        self.time += 1
        self.shown[0] = self.time
        notes = (1, "text", [1] * self.time, {"inner": 0.5})
        info = {"note": notes[self.np_random.integers(4)], "died": self.time % 4 == 0}
        return self.shown, 2, self.time == self.length, False, info


class RestartingLives(gym.Wrapper):
    """Ends an episode with each life. A reset restarts the game, as in AtariPreprocessing."""

    def step(self, action):
        observation, reward, self.over, truncated, info = self.env.step(action)
        return observation, reward, self.over or info["died"], truncated, info


class Lives(RestartingLives):
    """Plays on after a lost life, with one idle step."""

    over = True

    def reset(self, **options):
        return self.env.reset(**options) if self.over else (self.env.step(0)[0], {})


class Shortened(gym.Wrapper):
    def reset(self, **options):
        self.env.length = 3
        return self.env.reset(**options)


class Negated(gym.RewardWrapper):
    def __init__(self, env=None):
        super().__init__(env or Game())

    def reward(self, reward):
        return -reward


class InArrays(Game):
    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, np.array([reward]), np.array([terminated]), np.bool_(truncated), info


class TwoObjectives(Game):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, np.array([reward, 5.0]), *rest


class Weighted(gym.RewardWrapper):
    def reward(self, reward):
        return reward @ [1, 0]


class Diverging(Game):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, np.nan if self.time == 3 else reward, *rest


class Distant(Game):
    def reset(self, **options):
        return super().reset(**options)[0] + 100, {}


class Holder(Game):
    def __init__(self):
        super().__init__()
        self.inner = wrappers.NormalizeObservation(Game())


class OwnNormaliser(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.obs_rms = wrappers.utils.RunningMeanStd()


class Console(Game):
    _frameskip = 4
    ale = SimpleNamespace(getInt={"max_num_frames_per_episode": 108_000}.get)


def prepared():
    env = wrappers.NormalizeReward(wrappers.NormalizeObservation(Game()))
    return wrappers.TransformReward(env, lambda reward: np.clip(reward, -10, 10))


def clipped():
    env = wrappers.NormalizeObservation(Game())
    return wrappers.TransformObservation(env, lambda seen: seen.clip(-10, 10), None)


def frozen():
    env = wrappers.NormalizeObservation(Game())
    env.obs_rms.mean[:], env.update_running_mean = 5, False
    return env


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.setitem(sys.modules, "mine", sys.modules[__name__])


def standard(name, **kwargs):
    return {"name": f"gymnasium.wrappers:{name}", "kwargs": kwargs}


def game(*wrappers, **kwargs):
    return {"env": "mine:Game", "wrappers": list(wrappers), "kwargs": kwargs}


def tasks(*entries):
    return curriculum(Settings.model_validate({"tasks": list(entries)})).tasks


def played(entry, steps=60, scoring=False):
    """One copy's steps, each field [T, ...]."""
    batch = open_environments([(tasks(entry)[0], 1)], [0], scoring)
    batch.reset()
    history = [batch.step(np.zeros(1, int), np.arange(1)) for _ in range(steps)]
    return Step(*map(np.concatenate, zip(*history, strict=True)))


def returns(rewards, ended):
    return {float(episode.sum()) for episode in np.split(rewards, np.flatnonzero(ended) + 1)[:-1]}


@pytest.mark.parametrize("scoring", [False, True])
@pytest.mark.parametrize(
    ("entry", "own"),
    [
        (game(), 24),
        (game(standard("NormalizeReward")), 24),
        (
            game(
                standard("ClipReward", min_reward=-1, max_reward=1), standard("MaxAndSkipObservation", skip=5)
            ),
            24,
        ),
        (game("mine:Negated", "mine:Lives"), 24),
        (game(standard("TimeLimit", max_episode_steps=5)), 10),
        (game("mine:Shortened"), 6),
        ({"env": "mine:prepared"}, 24),
        ({"env": "mine:Negated"}, -24),
        ({"env": "mine:InArrays"}, 24),
        ({"env": "mine:TwoObjectives", "wrappers": ["mine:Weighted"]}, 24),
    ],
)
def test_the_return_is_the_environments_own(entry, own, scoring):
    steps = played(entry, scoring=scoring)
    assert returns(steps.own_rewards, steps.own_ended) == {own}
    assert steps.ended[steps.own_ended].all()


@pytest.mark.parametrize("order", [1, -1])
def test_a_time_limit_starts_a_new_game_on_either_side_of_a_life_wrapper(order):
    steps = played(game(*["mine:Lives", standard("TimeLimit", max_episode_steps=3)][::order]))
    assert steps.observations.max() <= 4
    assert (steps.own_ended == steps.ended).all()
    assert steps.own_ended.sum() >= 15


def test_the_learner_is_still_paid_and_stopped_by_the_wrappers():
    steps = played(game("mine:Negated", "mine:Lives"))
    assert returns(steps.rewards, steps.ended) == {-8, -6}
    assert not steps.timeouts.any()


def test_a_wrapper_that_restarts_the_game_is_obeyed_in_training_but_does_not_cut_a_score_short():
    training, scoring = (played(game("mine:RestartingLives"), scoring=flag) for flag in (False, True))
    assert training.observations[:7, 0].tolist() == [1, 2, 3, 4, 0, 1, 2]
    assert returns(training.own_rewards, training.own_ended) == {8}
    assert returns(scoring.own_rewards, scoring.own_ended) == {24}


def test_a_time_limit_ends_a_scored_episode_though_each_life_restarts_it():
    steps = played(
        game("mine:RestartingLives", standard("TimeLimit", max_episode_steps=9), length=999), 40, True
    )
    assert returns(steps.own_rewards, steps.own_ended) == {18}


def test_rllib_gets_the_same_steps_with_the_own_return_in_info():
    env = make(Environment.model_validate(game("mine:Negated", "mine:Lives")))
    env.reset(seed=0)
    infos = []
    while not (infos and infos[-1]["own_ended"]):
        *_, terminated, _, info = env.step(0)
        infos.append(info)
        if terminated:
            env.reset()
    assert {tuple(info) for info in infos} == {("own_reward", "own_ended")}
    assert sum(info["own_reward"] for info in infos) == 24


def test_a_reward_that_is_not_a_finite_number_is_refused():
    with pytest.raises(SidelongError, match="a reward must be one number"):
        tasks("mine:TwoObjectives")
    with pytest.raises(SidelongError, match="Diverging paid a reward that is infinite or NaN"):
        played("mine:Diverging")


def test_info_of_any_kind_is_ignored_and_reused_arrays_are_copied():
    batch = open_environments([(tasks(game())[0], 4)], list(range(4)))
    seen = [batch.reset()] + [batch.step(np.zeros(4, int)).observations for _ in range(5)]
    assert np.array(seen)[..., 0].tolist() == [[time] * 4 for time in range(6)]


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_copies_follow_the_same_paths_as_in_gymnasiums_vector_environment(name):
    (task,), seeds, random = tasks(name), [5, 1, 9], np.random.default_rng(0)
    ours, theirs = open_environments([(task, 3)], seeds), SyncVectorEnv([lambda: gym.make(name)] * 3)
    np.testing.assert_array_equal(ours.reset(), theirs.reset(seed=seeds)[0])
    for _ in range(210):
        actions = random.integers(2, size=3) if name == "CartPole-v1" else np.float32(random.random((3, 1)))
        step, (observations, rewards, terminated, truncated, _) = ours.step(actions), theirs.step(actions)
        expected = (observations, rewards, terminated | truncated, truncated & ~terminated)
        np.testing.assert_equal(step[:4], expected)


@pytest.mark.parametrize("copies", [[0, 1], [4, 0, 3]])
def test_some_copies_step_and_reset_as_they_do_among_all(copies):
    short = {"env": EMPTY, "kwargs": {"max_steps": 7}}
    first, second = tasks("MiniGrid-LavaGapS5-v0", short)
    assert (first.backend, second.backend) == ("envpool", "gymnasium")
    whole, part = (open_environments([(first, 3), (second, 2)], list(range(5))) for _ in range(2))
    whole.reset(), part.reset()
    random, ends = np.random.default_rng(0), np.zeros(len(copies))
    for _ in range(120):
        actions = random.integers(3, size=5)
        expected, step = whole.step(actions), part.step(actions[copies], np.array(copies))
        np.testing.assert_equal(list(step), [column[copies] for column in expected])
        ends += step.ended
    assert ends.all()


def test_scored_copies_meet_each_of_a_reseed_wrappers_layouts():
    reseed = {"name": "minigrid.wrappers:ReseedWrapper", "kwargs": {"seeds": [1, 2, 3]}}
    (task,) = tasks({"env": "MiniGrid-DoorKey-8x8-v0", "wrappers": [reseed]})
    with pytest.warns(UserWarning, match="ignored"):
        starts = open_environments([(task, 6)], list(range(6)), scoring=True).reset()
    assert len(np.unique(starts, axis=0)) == 3


@pytest.mark.parametrize(
    "entry",
    [
        game(NORMALISE),
        game(NORMALISE, standard("NormalizeReward"), standard("FrameStackObservation", stack_size=2)),
        {"env": "mine:prepared"},
    ],
)
def test_running_statistics_are_left_to_the_networks(entry):
    assert describe(Environment.model_validate(entry)).shape.normalised
    assert played(entry, 3).observations[:, -1].tolist() == [1, 2, 3]


def test_frozen_statistics_stay_in_the_environment():
    assert not describe(Environment(env="mine:frozen")).shape.normalised
    assert played("mine:frozen", 3).observations[:, 0] == pytest.approx([-4, -3, -2])


def test_large_observations_are_normalised_unless_the_agent_has_learned_to_read_them_raw():
    def planned(entry, **others):
        return curriculum(Settings.model_validate({"tasks": [entry]} | others))

    large = planned("mine:Distant")
    assert large.shape.normalised
    assert "Distant" in large.notes[0]
    assert not planned("mine:Distant", start_from="agent").shape.normalised
    assert not planned(game()).shape.normalised


def test_one_normalised_task_normalises_the_curriculum():
    assert curriculum(Settings.model_validate({"tasks": [game(), game(NORMALISE), game()]})).shape.normalised


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("mine:clipped", "Put NormalizeObservation after TransformObservation, or remove"),
        (
            {"env": "CartPole-v1", "wrappers": [NORMALISE, standard("TimeAwareObservation")]},
            "Put NormalizeObservation after TimeAwareObservation",
        ),
        ("mine:Holder", "Holder normalises observations by running statistics"),
        (game("mine:OwnNormaliser"), "OwnNormaliser normalises observations by running statistics"),
    ],
)
def test_statistics_that_the_networks_cannot_take_over_are_refused(entry, message):
    with pytest.raises(SidelongError, match=message):
        tasks(entry)


@pytest.mark.parametrize(
    ("entry", "limit"),
    [
        (game(), None),
        (game(standard("TimeLimit", max_episode_steps=20_000)), 20_000),
        ("CartPole-v1", 500),
        ({"env": "CartPole-v1", "kwargs": {"max_episode_steps": -1}}, None),
        ({"env": "CartPole-v1", "wrappers": [standard("TimeLimit", max_episode_steps=50)]}, 50),
        (EMPTY, 100),
        ("BabyAI-GoToLocal-v0", 64),
        ("mine:Console", 27_000),
    ],
)
def test_a_task_knows_the_time_limit_that_its_environment_declares(entry, limit):
    assert tasks(entry)[0].step_limit == limit


def test_a_tasks_name_and_budget_are_no_part_of_its_source():
    first, second = tasks(EMPTY, {"env": EMPTY.lower(), "name": "again", "steps": 64})
    assert (first.source, first.adapter) == (second.source, second.adapter)
    assert second.name == "again"

"""An agent is trained and scored on an awkward environment, and then plays that environment by itself."""

import sys

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

from sidelong.config.environments import Environment
from sidelong.export.onnx import to_onnx
from sidelong.export.play import play
from sidelong.streams.environments.making import describe, open_episodes
from support import EMPTY, TINY_RL, train

pytestmark = pytest.mark.usefixtures("local_ray")
LEARNING = {
    "steps": 4096,
    "ppo": {"envs": 16, "horizon": 16, "minibatch": 64},
    "evaluation": {"episodes": 16},
}
MOST = float(np.finfo(np.float32).max)


class Signal(gym.Env):
    """Shows eight signals, close together. Repeating one pays 1."""

    observation_space = spaces.Box(0, 1000, (1,))
    action_space = spaces.Discrete(2, start=3)

    def __init__(self, length=8, offset=20):
        self.length, self.offset = length, offset

    def observe(self):
        return np.float32([self.offset + self.signal / 100])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.signal = 0, self.np_random.integers(2)
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = self.pay(action)
        self.time, self.signal = self.time + 1, self.np_random.integers(2)
        return self.observe(), reward, self.time == self.length, False, {"path": [0] * self.time}

    def pay(self, action):
        return float(action == 3 + self.signal)


class Panel(Signal):
    """The signal is a light in a small map, whose channels come first."""

    observation_space = spaces.Dict(
        lights=spaces.Box(0, 1, (2, 4, 4), np.uint8),
        robot=spaces.Tuple((spaces.Discrete(2, start=7), spaces.Box(0, 1, (1,)))),
        hint=spaces.Text(4),
    )

    def observe(self):
        lights = np.zeros((2, 4, 4), np.uint8)
        lights[self.signal] = 1
        return {"lights": lights, "robot": (8, np.float32([0.5])), "hint": "look"}


class Steady(Signal):
    def pay(self, action):
        return 1.0


class Motors(Steady):
    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float64)
    action_space = spaces.Box(np.float32([-MOST, 2, 5, -1]), np.float32([MOST, 2, np.inf, 3]))

    def observe(self):
        return np.array([self.signal, np.inf if self.signal else 1.0, -1e300])


class Gears(Motors):
    action_space = spaces.Box(100, 200, (2, 2), np.uint8)


class Lives(gym.Wrapper):
    """Pays a hundredfold, and restarts the game after every third step."""

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, 100 * reward, terminated or self.env.time % 3 == 0, truncated, info


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.setitem(sys.modules, "mine", sys.modules[__name__])


def mean_return(act, env, episodes=10):
    total = 0.0
    for seed in range(episodes):
        (observation, _), ended = env.reset(seed=seed), False
        while not ended:
            observation, reward, ended, *_ = env.step(act(observation))
            total += reward
    return total / episodes


def session_of(agent):
    return onnxruntime.InferenceSession(to_onnx(agent.agent).SerializeToString())


def onnx_logits(session, inputs):
    state = np.zeros((len(inputs), session.get_inputs()[1].shape[1]), np.float32)
    return session.run(["logits"], {"obs": inputs, "state": state})[0]


def test_running_statistics_travel_with_the_agent_and_returns_are_not_normalised():
    wrappers = ["gymnasium.wrappers:NormalizeObservation", "gymnasium.wrappers:NormalizeReward"]
    trained = train(LEARNING | {"tasks": [{"env": "mine:Signal", "wrappers": wrappers}]})
    agent, session = trained.agent, session_of(trained.agent)
    assert 7.5 < trained.score("inferred") <= 8  # Guessing earns 4.
    assert mean_return(lambda seen: agent.act(seen).choice[0], Signal()) > 7.5
    assert mean_return(lambda seen: 3 + onnx_logits(session, seen[None]).argmax(), Signal()) == 8
    (episode,) = play(agent, Environment(env="mine:Signal", wrappers=wrappers), 1, 0, film=False)
    assert episode.total in (7, 8)


def test_large_observations_are_learned_from_with_no_wrapper():
    trained = train(LEARNING | {"tasks": [{"env": "mine:Signal", "kwargs": {"offset": 500}}]})
    assert trained.score("inferred") > 7.5


def test_the_saved_agent_reads_a_structured_observation_and_batches_of_them():
    agent = train(LEARNING | {"tasks": ["mine:Panel"]}).agent
    assert mean_return(lambda seen: agent.act(seen, greedy=True).choice[0], Panel()) == 8
    copies = gym.vector.SyncVectorEnv([Panel] * 5)
    choices = agent.act(copies.reset(seed=0)[0], greedy=True).choice
    assert choices.tolist() == [3 + copy.signal for copy in copies.envs]


@pytest.mark.parametrize("env", [Motors, Gears])
def test_extreme_bounds_and_observations_train_without_nan_and_give_legal_actions(env):
    trained = train(TINY_RL | {"tasks": [f"mine:{env.__name__}"]})
    agent = trained.agent
    assert trained.score("inferred") == 8
    assert all(weight.isfinite().all() for weight in trained.learned.state_dict().values())
    assert np.isfinite(agent.act(env().reset(seed=0)[0]).logits).all()
    assert mean_return(lambda seen: agent.act(seen).choice[0], env(), 2) == 8  # It checks each action.


def test_a_whole_game_is_scored_and_played_beneath_a_life_wrapper():
    entry = {"env": "mine:Steady", "wrappers": ["mine:Lives"]}
    trained = train(TINY_RL | {"tasks": [entry]})
    assert set(trained.results.scores.score) == {8}
    (episode,) = play(trained.agent, Environment.model_validate(entry), 1, 0, film=False)
    assert (episode.total, episode.finished) == (8, True)


def test_only_an_environment_with_no_time_limit_is_cut_off(monkeypatch):
    endless = {"env": "mine:Steady", "name": "endless", "kwargs": {"length": -1}}
    limit = {"name": "gymnasium.wrappers:TimeLimit", "kwargs": {"max_episode_steps": 50}}
    limited = endless | {"name": "limited", "wrappers": [limit]}
    trained = train(TINY_RL | {"tasks": [endless, limited], "evaluation": {"episodes": 2, "max_steps": 30}})
    assert [trained.score("oracle", task) for task in (0, 1)] == [30, 50]
    monkeypatch.setattr("sidelong.export.play.MAX_STEPS", 30)
    cut, whole = (
        next(play(trained.agent, Environment.model_validate(entry), 1, 0, film=False))
        for entry in (endless, limited)
    )
    assert (cut.total, whole.total) == (30, 50)
    assert ("cut off" in str(cut), "cut off" in str(whole)) == (True, False)


@pytest.mark.parametrize(
    "name",
    [
        "OneHotPartialObsWrapper",
        "FullyObsWrapper",
        "SymbolicObsWrapper",
        "DirectionObsWrapper",
        "DictObservationSpaceWrapper",
        "FlatObsWrapper",
    ],
)
def test_an_agent_trains_under_a_minigrid_wrapper_and_acts_on_its_observations(name):
    entry = {"env": EMPTY, "kwargs": {"max_steps": 20}, "wrappers": [f"minigrid.wrappers:{name}"]}
    agent = train(TINY_RL | {"tasks": [entry], "steps": 256}).agent
    source = Environment.model_validate(entry)
    env = open_episodes(source).env
    env.reset(seed=0)
    seen = [env.step(action)[0] for action in (2, 2, 0)]  # It ends above the goal, facing up.
    logits = agent.act(seen).logits
    assert np.isfinite(logits).all()
    assert len(np.unique(logits, axis=0)) > 1
    if name == "DictObservationSpaceWrapper":
        inputs = describe(source).adapter.observations(seen)
        np.testing.assert_allclose(onnx_logits(session_of(agent), inputs), logits, atol=1e-4)

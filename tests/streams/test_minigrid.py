"""Each of MiniGrid's observation wrappers is read as what it is."""

import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from minigrid.envs import EmptyEnv

from sidelong import SidelongError
from sidelong.config.environments import Environment
from sidelong.config.variant import Settings
from sidelong.shapes import CODES, FULL_VIEW_CODES, Inputs, Part
from sidelong.streams.environments.curriculum import curriculum
from sidelong.streams.environments.making import describe, make, open_episodes, shape_of
from support import EMPTY, plan

LARGE = "MiniGrid-Empty-16x16-v0"


def wrapper(name, **kwargs):
    module = "gymnasium.wrappers" if name.endswith("Observation") else "minigrid.wrappers"
    return {"name": name if ":" in name else f"{module}:{name}", "kwargs": kwargs}


def task(env, *wrappers):
    return {"env": env, "wrappers": [wrapper(name) if isinstance(name, str) else name for name in wrappers]}


class Battery(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = spaces.Dict({**env.observation_space, "battery": spaces.Box(0, 1, (1,))})

    def observation(self, observation):
        return observation | {"battery": np.float32([0.25])}


class Undeclared(EmptyEnv):
    def gen_obs(self):
        return super().gen_obs() | {"battery": 0.25}


class ChannelsFirst(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = spaces.Box(0, 255, (3, 7, 7), np.uint8)

    def observation(self, observation):
        return observation["image"].transpose(2, 0, 1)


class Drawn(gym.ObservationWrapper):
    """Pixels in the very space that held codes."""

    def observation(self, observation):
        return observation | {"image": self.unwrapped.get_frame(tile_size=1, agent_pov=True)}


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.setitem(sys.modules, "mine", sys.modules[__name__])


VIEW = Part("image", 147, kind="grid", shape=(7, 7, 3))
COMPASS = Part("direction", 4)


def vector(*parts):
    return Inputs("vector", (sum(part.length for part in parts),), parts)


READINGS = {
    "plain": (task(EMPTY), Inputs("grid", (7, 7, 3))),
    "image": (task(EMPTY, "ImgObsWrapper"), Inputs("grid", (7, 7, 3))),
    "wide view": (task(EMPTY, wrapper("ViewSizeWrapper", agent_view_size=9)), Inputs("grid", (9, 9, 3))),
    "one-hot": (task(EMPTY, "OneHotPartialObsWrapper"), Inputs("grid", (7, 7, 20), codes=(2,) * 20)),
    "full": (task(EMPTY, "FullyObsWrapper"), Inputs("grid", (5, 5, 3), codes=FULL_VIEW_CODES)),
    "full, oblong": (
        task("MiniGrid-DistShift1-v0", "FullyObsWrapper", "ImgObsWrapper"),
        Inputs("grid", (9, 7, 3), codes=FULL_VIEW_CODES),
    ),
    "symbolic": (task(EMPTY, "SymbolicObsWrapper"), Inputs("grid", (5, 5, 3), codes=(5, 5, 11))),
    "small pixels": (
        task(LARGE, wrapper("RGBImgPartialObsWrapper", tile_size=2)),
        Inputs("image", (14, 14, 3)),
    ),
    "whole pixels": (task(EMPTY, wrapper("RGBImgObsWrapper", tile_size=1)), Inputs("image", (5, 5, 3))),
    "direction": (task(EMPTY, "DirectionObsWrapper"), vector(COMPASS, Part("goal_direction", 1), VIEW)),
    "words": (
        task(EMPTY, wrapper("DictObservationSpaceWrapper", max_words_in_mission=6)),
        vector(COMPASS, VIEW, Part("mission", 6 * 52, kind="mission")),
    ),
    "flattened words": (
        task(EMPTY, wrapper("DictObservationSpaceWrapper", max_words_in_mission=6), "FlattenObservation"),
        vector(COMPASS, VIEW, Part("mission", 6 * 52, kind="mission")),
    ),
    "letters": (task(EMPTY, "FlatObsWrapper"), vector(VIEW, Part("mission", 28 * 96, kind="mission"))),
    "stacked": (
        task(EMPTY, "ImgObsWrapper", wrapper("FrameStackObservation", stack_size=2)),
        Inputs("grid", (14, 7, 3)),
    ),
    "added": (task(EMPTY, "mine:Battery"), vector(Part("battery", 1), COMPASS, VIEW)),
    "undeclared": (task("mine:Undeclared"), vector(Part("battery", 1), COMPASS, VIEW)),
    "channels first": (task(EMPTY, "mine:ChannelsFirst"), Inputs("grid", (7, 7, 3), codes=CODES)),
    "drawn": (task(EMPTY, "mine:Drawn"), Inputs("image", (7, 7, 3))),
}


@pytest.mark.parametrize("name", READINGS)
def test_the_agent_reads_what_the_wrappers_made(name):
    entry, inputs = READINGS[name]
    source = Environment.model_validate(entry)
    description, env, bare = describe(source), make(source), open_episodes(source).env
    assert description.shape.inputs == inputs
    env.reset(seed=0), bare.reset(seed=0)
    for action in (2, 2, 0, 0, 0, 0):  # To above the goal, where its slope is infinite, and round.
        seen, raw = env.step(action)[0], bare.step(action)[0]
        assert env.observation_space.contains(seen)
        assert np.isfinite(seen).all()
        assert inputs.kind != "grid" or (seen < inputs.codes).all()
        np.testing.assert_array_equal(description.adapter.observations(raw), seen[None], strict=True)


def test_added_entries_reach_the_agent():
    for name in ("added", "undeclared"):
        assert make(Environment.model_validate(READINGS[name][0])).reset(seed=0)[0][0] == 0.25


def test_each_of_several_stacked_missions_is_known_as_one():
    stacked = task(EMPTY, "FlatObsWrapper", wrapper("FrameStackObservation", stack_size=2))
    parts = shape_of(Environment.model_validate(stacked)).inputs.parts
    assert [part.kind for part in parts] == ["grid", "mission", "grid", "mission"]
    assert len({part.key for part in parts}) == 4


def test_a_view_is_the_same_grid_on_maps_of_any_size():
    wide = wrapper("ViewSizeWrapper", agent_view_size=9)
    learned = curriculum(Settings.model_validate({"tasks": [task(EMPTY, wide), task(LARGE, wide)]}))
    assert learned.shape.inputs == Inputs("grid", (9, 9, 3))


def test_wrappers_that_would_fail_in_mid_training_are_refused():
    with pytest.raises(SidelongError, match="only the agent's partial view"):
        shape_of(Environment.model_validate(task(EMPTY, "FullyObsWrapper", "OneHotPartialObsWrapper")))


def test_a_view_and_a_whole_map_of_one_size_cannot_share_a_base():
    with pytest.raises(SidelongError, match=r"\[11, 6, 3\] codes against \[11, 6, 4\]"):
        plan({"tasks": [EMPTY, task("MiniGrid-LavaGapS7-v0", "FullyObsWrapper")]})

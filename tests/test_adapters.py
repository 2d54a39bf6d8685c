import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from pydantic import TypeAdapter

from sidelong import SidelongError
from sidelong.adapters import Adapter
from sidelong.shapes import FULL_VIEW_CODES, Inputs, Part, Shape
from sidelong.streams.environments.actions import describe_actions
from sidelong.streams.environments.observations import describe_observations


def pixels(*shape, high=255):
    return spaces.Box(0, high, shape, np.uint8)


VECTORS = {
    "box": spaces.Box(-1, 1, (2, 3), np.float64),
    "scalar": spaces.Box(-1, 1, ()),
    "bool": spaces.Box(0, 1, (4, 4, 2), bool),
    "discrete": spaces.Discrete(5, start=-2),
    "multi-discrete": spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [-1, 5]]),
    "multi-binary": spaces.MultiBinary((2, 2)),
    "tuple": spaces.Tuple((spaces.Discrete(4), spaces.Discrete(3), spaces.Discrete(2))),
    "dict": spaces.Dict({"level": spaces.Box(0, 1, (1,)), "cue": spaces.Discrete(3), "map": pixels(2, 5, 5)}),
    "nested": spaces.Dict(
        {
            "arm": spaces.Tuple((spaces.Box(-1, 1, (2,)), spaces.Dict(z=spaces.Discrete(2), a=pixels(4, 4)))),
            "goal": spaces.MultiDiscrete([2, 3]),
        }
    ),
    "tuple of dicts": spaces.Tuple([spaces.Dict({"at": spaces.Discrete(3)})] * 3),
}


def described(observations, actions=None):
    """The shape and the adapter, which has been through its stored form."""
    observations.seed(0)
    layout = describe_observations(observations, [observations.sample()])
    shape, adapter = describe_actions(actions or spaces.Discrete(2), *layout)
    text = json.dumps(TypeAdapter(Adapter).dump_python(adapter, mode="json"), allow_nan=False)
    assert TypeAdapter(Adapter).validate_json(text) == adapter
    return shape, TypeAdapter(Adapter).validate_python(json.loads(text))


def batched(space, observations):
    return concatenate(space, observations, create_empty_array(space, len(observations)))


@pytest.mark.parametrize("count", [1, 2, 3, 5])
@pytest.mark.parametrize("name", VECTORS)
def test_every_form_of_an_observation_is_flattened_as_gymnasium_does(name, count):
    space = VECTORS[name]
    _, adapter = described(space)
    observations = [space.sample() for _ in range(count)]
    expected = np.float32([spaces.flatten(space, observation) for observation in observations])
    for batch in (observations, batched(space, observations), expected, expected.tolist()):
        np.testing.assert_array_equal(adapter.observations(batch), expected, strict=True)
    for one in (observations[0], expected[0]):
        np.testing.assert_array_equal(adapter.observations(one), expected[:1], strict=True)
    stacked = adapter.stack([adapter.arrays(observation) for observation in observations])
    np.testing.assert_array_equal(stacked, expected, strict=True)


@pytest.mark.parametrize(
    ("shape", "channels_last"),
    [
        ((9, 8), lambda image: image),
        ((9, 8, 3), lambda image: image),
        ((4, 9, 8), lambda frames: np.dstack(frames)),
        ((2, 9, 8, 3), lambda frames: np.dstack(frames)),
        ((2, 3, 9, 8), lambda frames: np.dstack(np.concatenate(frames))),
    ],
)
def test_pictures_and_stacks_of_them_get_their_channels_last(shape, channels_last):
    space = pixels(*shape)
    learned, adapter = described(space)
    picture = space.sample()
    expected = channels_last(picture)[None]
    assert learned.inputs == Inputs("image", expected.shape[1:])
    for raw in (picture, [picture], picture.astype(int), expected, expected[0]):
        np.testing.assert_array_equal(adapter.observations(raw), expected, strict=True)


def test_each_picture_in_a_structure_is_a_part_with_its_own_scale():
    space = spaces.Dict(
        robot=spaces.Dict(eye=pixels(3, 6, 6), note=spaces.Text(4), arm=spaces.Box(-1, 1, (2,))),
        map=pixels(4, 4, high=5),
    )
    assert described(space)[0].inputs.parts == (
        Part("map", 16, 5.0, "image", (4, 4)),
        Part("robot/eye", 108, 255.0, "image", (3, 6, 6), channels_first=True),
        Part("robot/arm", 2),
    )
    assert described(pixels(4, 4, high=1))[0].inputs.parts == (Part("observation", 16, 1.0, "image", (4, 4)),)


@pytest.mark.parametrize(
    ("name", "raw"),
    [
        ("box", np.zeros((3, 2))),
        ("box", {"a": 1}),
        ("box", "text"),
        ("box", None),
        ("box", [[1, 2], [3]]),
        ("discrete", 3),
        ("discrete", -3),
        ("tuple", (1, 1)),
        ("tuple", np.zeros((4, 3), int)),
        ("dict", {"cue": 1, "level": [0.5]}),
        ("dict", {"cue": [1, 2], "level": [0.5], "map": np.zeros((2, 5, 5), np.uint8)}),
        ("dict", np.zeros(7)),
        ("dict", []),
    ],
)
def test_what_is_not_an_observation_does_not_fit(name, raw):
    assert described(VECTORS[name])[1].observations(raw) is None


@pytest.mark.parametrize("picture", [np.zeros((2, 5, 5)), np.full((2, 5, 5), 256), np.full((2, 5, 5), -1)])
def test_pixels_must_be_raw_integers(picture):
    with pytest.raises(SidelongError, match="raw integers from 0 to 255"):
        described(pixels(2, 5, 5))[1].observations(picture)
    with pytest.raises(SidelongError, match="raw integers from 0 to 255"):
        described(VECTORS["dict"])[1].observations({"cue": 0, "level": [0.5], "map": picture})


def test_observations_are_finite_and_so_are_their_squares():
    _, adapter = described(spaces.Box(-np.inf, np.inf, (5,), np.float64))
    inputs = adapter.observations([np.inf, -1e300, np.nan, 1.7e9, 0.25])
    np.testing.assert_array_equal(inputs, np.float32([[1e12, -1e12, 0, 1.7e9, 0.25]]))


MOST = float(np.finfo(np.float32).max)


@pytest.mark.parametrize(
    ("space", "bounds"),
    [
        (spaces.Box(-2, 2, (2, 1)), (0, 2)),
        (spaces.Box(0, 1, (), np.float64), (0.5, 0.5)),
        (spaces.Box(-MOST, MOST, (1,)), (0, 1)),
        (spaces.Box(-1e300, 1e300, (1,), np.float64), (0, 1)),
        (spaces.Box(-6e4, 6e4, (1,), np.float16), (0, 6e4)),
        (spaces.Box(-np.inf, np.inf, (1,)), (0, 1)),
        (spaces.Box(0, np.inf, (1,)), (0, 1)),
        (spaces.Box(5, MOST, (1,)), (6, 1)),
        (spaces.Box(-np.inf, -5, (1,)), (-6, 1)),
        (spaces.Box(3, 3, (1,)), (3, 1)),
        (spaces.Box(100, 200, (1,), np.uint8), (150, 50)),
        (spaces.Box(-100, 100, (1,), np.int8), (0, 100)),
        (spaces.Box(-np.inf, np.inf, (1,), np.int64), (0, 1)),
        (spaces.Box(0, 1, (3,), bool), (0.5, 0.5)),
    ],
)
def test_continuous_actions_are_legal_and_have_a_finite_scale(space, bounds):
    shape, adapter = described(spaces.Discrete(2), space)
    assert set(shape.bounds) == {bounds}
    choices = np.float32([-1e5, -0.6, 0.4, 150.7, 1e5]).repeat(shape.size).reshape(5, -1)
    actions = adapter.actions(choices)
    assert actions.dtype == space.dtype
    assert all(space.contains(actions[row, ...]) for row in range(5))


def test_actions_are_the_nearest_legal_ones():
    _, whole = described(spaces.Discrete(2), spaces.Box(-3, 3, (2,), np.int32))
    assert whole.actions(np.float32([[0.9, -1.6], [7, -0.4]])).tolist() == [[1, -2], [3, 0]]
    _, offset = described(spaces.Discrete(2), spaces.Discrete(3, start=-1))
    assert offset.actions(np.arange(3)).tolist() == [-1, 0, 1]


def test_an_adapter_needs_no_environment_and_no_torch():
    code = "import sys, sidelong.adapters; assert not {'torch', 'gymnasium', 'minigrid'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)


def format_1(kind, shape, parts=(), bounds=()):
    inputs = {"kind": kind, "shape": shape, "parts": parts}
    stored = {"inputs": inputs, "kind": "continuous" if bounds else "discrete", "size": len(bounds) or 2}
    return TypeAdapter(Shape).validate_json(json.dumps(stored | {"bounds": bounds}))


DICT_PARTS = [["cue", 3, 1.0], ["level", 1, 1.0], ["map", 50, 255.0]]
FORMAT_1 = [
    (VECTORS["box"], format_1("vector", [6])),
    (VECTORS["dict"], format_1("vector", [54], DICT_PARTS)),
    (spaces.Tuple((spaces.Box(0, 1, (2,)), pixels(3, 3))), format_1("vector", [11])),
    (spaces.Dict(view=pixels(4, 9, 8), hint=spaces.Text(3)), format_1("image", [9, 8, 4])),
    (
        spaces.Dict(
            {"a": spaces.Dict({"x": spaces.Box(0, 1, (2,)), "y": pixels(3, 3)}), "b": spaces.Discrete(2)}
        ),
        format_1("vector", [13], [["a", 11, 1.0], ["b", 2, 1.0]]),
    ),
]


@pytest.mark.parametrize(("space", "stored"), FORMAT_1)
def test_an_agent_of_format_1_plays_its_environment_and_can_be_taught_more_on_it(space, stored):
    shape, adapter = described(space)
    assert stored.mismatch(shape) is None
    observations = [space.sample() for _ in range(3)]
    expected = adapter.observations(observations)
    for raw in (observations, batched(space, observations), expected):
        np.testing.assert_array_equal(Adapter.of_shape(stored).observations(raw), expected, strict=True)
    np.testing.assert_array_equal(Adapter.of_shape(stored).observations(observations[0]), expected[:1])


def test_an_agent_of_format_1_does_not_guess_at_integers():
    adapter = Adapter.of_shape(format_1("vector", [4]))
    assert adapter.observations(2).tolist() == [[0, 0, 1, 0]]
    assert adapter.observations(np.array([1, 0])) is None  # A batch of two, or one MultiDiscrete([2, 2]).


def test_an_agent_of_format_1_clips_only_where_it_knows_of_bounds():
    uneven = spaces.Box(0.1, 0.7, (1,))
    bounds = [[0.0, 2.0], [0.0, 1.0], *described(spaces.Discrete(2), uneven)[0].bounds]
    actions = Adapter.of_shape(format_1("vector", [1], bounds=bounds)).actions(
        np.float32([[9] * 3, [-9] * 3])
    )
    assert actions[:, :2].tolist() == [[2, 9], [-2, -9]]
    assert all(uneven.contains(action[2:]) for action in actions)


def test_only_a_real_difference_is_a_mismatch():
    grid = format_1("grid", [7, 7, 3])
    assert grid.mismatch(replace(grid, normalised=True, policy="q-values", size=7)) is None
    assert grid.mismatch(replace(grid, inputs=replace(grid.inputs, codes=FULL_VIEW_CODES))) is None
    assert "codes" in grid.mismatch(replace(grid, inputs=replace(grid.inputs, codes=(7, 7, 11))))
    other_keys = format_1("vector", [54], [["hint", 3, 1.0], *DICT_PARTS[1:]])
    assert "of hint, level, map against" in other_keys.mismatch(described(VECTORS["dict"])[0])
    wide, tall = (described(spaces.Dict(a=pixels(*sides), b=pixels(2, 2)))[0] for sides in ((2, 8), (8, 2)))
    assert "(2, 8)" in wide.mismatch(tall)

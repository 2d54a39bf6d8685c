"""What a MiniGrid environment's observations hold, told by the wrappers that made them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import FlattenObservation

from sidelong.errors import SidelongError
from sidelong.shapes import FULL_VIEW_CODES
from sidelong.streams.environments.wrappers import layers

STEEPEST = 50.0
"""DirectionObsWrapper's slope is infinite when the goal is straight above or below. It is clipped to this."""


@dataclass(frozen=True)
class View:
    """The `image` entry, as the last of MiniGrid's own layers to set it left it."""

    space: Any
    codes: tuple[int, ...]
    """How many codes each channel has. Pixels have none."""
    symbolic: bool = False
    """Whether an empty cell holds −1, which is read as 0."""
    mission_length: int = 0
    """How many numbers FlatObsWrapper puts after the flattened view."""
    flattened: spaces.Dict | None = None
    """The Dict, with an encoded mission in it, that FlattenObservation turned into one array."""

    def holds_codes(self, pictures: np.ndarray) -> bool:
        """Whether pictures [..., C] are still codes, as a user's wrapper or subclass may have drawn them."""
        fits = bool(self.codes) and pictures.shape[-1] == len(self.codes) and pictures.dtype.kind in "iu"
        return fits and bool((pictures < self.codes).all() and (pictures >= -self.symbolic).all())


def view_of(env: gym.Env) -> View | None:
    """None for an environment that is not MiniGrid's, or that has no `image`."""
    from minigrid import wrappers
    from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX, STATE_TO_IDX
    from minigrid.minigrid_env import MiniGridEnv

    bare = env.unwrapped
    if not isinstance(bare, MiniGridEnv):
        return None
    # Users add objects and colours of their own to these tables.
    objects, colours, states = (
        max(table.values()) + 1 for table in (OBJECT_TO_IDX, COLOR_TO_IDX, STATE_TO_IDX)
    )
    partial, full = (objects, colours, states), (objects, colours, max(states, FULL_VIEW_CODES[2]))
    usual_shape = (bare.agent_view_size, bare.agent_view_size, 3)

    view = None
    for layer in layers(env):
        space = _image_space(layer)
        if isinstance(layer, wrappers.RGBImgObsWrapper | wrappers.RGBImgPartialObsWrapper):
            view = View(space, ())
        elif isinstance(layer, wrappers.ViewSizeWrapper):
            view = View(space, partial)
        elif isinstance(layer, wrappers.FullyObsWrapper):
            view = View(space, full)
        elif isinstance(layer, wrappers.SymbolicObsWrapper):
            view = View(space, (bare.width, bare.height, objects), symbolic=True)
        elif isinstance(layer, wrappers.OneHotPartialObsWrapper):
            if view and view.codes != partial:  # It would fail when the agent first faced up.
                raise SidelongError(
                    "OneHotPartialObsWrapper can encode only the agent's partial view. "
                    "Remove it: networks one-hot encode a grid's codes themselves."
                )
            view = View(space, (2,) * space.shape[-1])
        elif view and isinstance(layer, wrappers.FlatObsWrapper):
            view = replace(view, mission_length=layer.numCharCodes * layer.maxStrLen)
        elif view and isinstance(layer, FlattenObservation):
            beneath = layer.env.observation_space
            if isinstance(beneath, spaces.Dict) and "mission" in beneath.spaces:
                view = replace(view, flattened=beneath)
        elif view is None and space is not None:
            view = View(space, partial if space.shape == usual_shape else full)
    return view


def _image_space(env: gym.Env) -> Any:
    space = env.observation_space
    if isinstance(space, spaces.Dict):
        return space.spaces.get("image")
    return space if isinstance(space, spaces.Box) else None


def visible_entries(space: spaces.Dict, samples: Sequence[Mapping[str, Any]]) -> dict[str, gym.Space]:
    """The entries of a MiniGrid Dict that the agent sees, whether or not the space declares them.

    A view with nothing added to it is a grid or an image by itself, without the built-in compass.
    """
    entries = dict(space.spaces)
    for key, value in samples[0].items():
        is_numeric = isinstance(value, np.ndarray | np.number | float | int | list | tuple)
        is_steady = all(key in sample and np.shape(sample[key]) == np.shape(value) for sample in samples)
        if key not in entries and is_numeric and is_steady and np.asarray(value).dtype.kind in "biuf":
            entries[key] = spaces.Box(-np.inf, np.inf, np.shape(value))
    entries = {key: entry for key, entry in entries.items() if not is_text(entry)}
    if entries.keys() == {"image", "direction"} and entries["direction"] == spaces.Discrete(4):
        del entries["direction"]
    return entries


def is_text(space: gym.Space) -> bool:
    """Text never reaches the agent: MiniGrid's mission would give the task away."""
    from minigrid.core.mission import MissionSpace

    return isinstance(space, spaces.Text | MissionSpace)

"""Wrappers that change the physics of an environment which has no argument for it."""

from typing import Any

import gymnasium as gym


class PoleLength(gym.Wrapper):
    """CartPole with another pole. `length` is half of it in metres, and is 0.5 in the original."""

    def __init__(self, env: gym.Env, length: float) -> None:
        super().__init__(env)
        cart: Any = env.unwrapped
        cart.length, cart.polemass_length = length, cart.masspole * length

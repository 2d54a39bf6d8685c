"""An environment of one's own: walk to the lit end of a corridor."""

import gymnasium as gym
import numpy as np


class Corridor(gym.Env):
    def __init__(self, goal: str = "left", length: int = 9) -> None:
        self.goal, self.length = 0 if goal == "left" else length - 1, length
        self.observation_space = gym.spaces.Box(0, 1, (2,), np.float32)
        self.action_space = gym.spaces.Discrete(2)

    def _observe(self) -> np.ndarray:
        return np.array([self.place, self.goal], np.float32) / (self.length - 1)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = int(self.np_random.integers(2, self.length - 2)), 0
        return self._observe(), {}

    def step(self, action):
        self.place, self.time = int(np.clip(self.place + 2 * action - 1, 0, self.length - 1)), self.time + 1
        arrived = self.place == self.goal
        return self._observe(), arrived * (1 - self.time / 100), arrived, self.time >= 20, {}

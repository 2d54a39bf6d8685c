"""The work that every contender does."""

import time
from collections.abc import Callable

ENV = "MiniGrid-Unlock-v0"
ENVS, HORIZON, EPOCHS, MINIBATCH = 16, 128, 4, 256
ROLLOUT = ENVS * HORIZON
LR, GAMMA, LAMBDA, CLIP, ENTROPY, VALUE_WEIGHT, GRAD_CLIP = 1e-3, 0.99, 0.95, 0.2, 0.01, 0.5, 0.5
THRESHOLD = 0.9
BATCH = 256

Figures = dict[str, float]


def throughput(step: Callable[[], object], size: int, seconds: float) -> Figures:
    """Units a second over a period, after a first step that may compile."""
    step()
    ready, count = time.time(), 0
    while time.time() - ready < seconds:
        step()
        count += size
    return {"rate": count / (time.time() - ready), "ready": ready}

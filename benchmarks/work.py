"""The work that every contender does."""

import math
import time
from collections.abc import Callable, Sequence

ENV = "MiniGrid-Unlock-v0"
ENVS, HORIZON, EPOCHS, MINIBATCH = 16, 128, 4, 256
ROLLOUT = ENVS * HORIZON
LR, GAMMA, LAMBDA, CLIP, ENTROPY, VALUE_WEIGHT, GRAD_CLIP = 1e-3, 0.99, 0.95, 0.2, 0.01, 0.5, 0.5
LEVELS = (0.1, 0.5, 0.9)
"""The returns at which learning curves are compared. The last is the threshold."""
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


def milestones(curve: Sequence[tuple[float, int, float]]) -> Figures:
    """From (seconds, steps, mean return) points: the steps to each level, and the seconds to the last."""
    firsts = [next((p for p in curve if p[2] > level), (math.inf, math.inf)) for level in LEVELS]
    steps = {f"steps to {level}": point[1] for level, point in zip(LEVELS, firsts, strict=True)}
    return steps | {"seconds": firsts[-1][0]}

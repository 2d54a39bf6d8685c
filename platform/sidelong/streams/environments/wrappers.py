"""What the wrappers around an environment mean for its observations, its rewards and its time limit."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import AtariPreprocessing, NormalizeObservation, NormalizeReward, TimeLimit

from sidelong.errors import SidelongError

_MARK = -1234.5
"""An observation that any clipping, scaling or noise would change."""


def layers(env: gym.Env) -> list[gym.Env]:
    """The bare environment, and then each wrapper from the innermost out."""
    return [*layers(env.env), env] if isinstance(env, gym.Wrapper) else [env]


def own_layer(env: gym.Env, named: object) -> gym.Env:
    """The layer whose rewards and episodes are reported: all that lies beneath the first training aid.

    Args:
        env: What the task's `env` made, without its `wrappers`.
        named: The class or function that `env` names. A wrapper that is itself the task is no aid.
    """
    from minigrid.wrappers import ActionBonus, NoDeath, PositionBonus

    aids = (gym.RewardWrapper, NormalizeReward, AtariPreprocessing, ActionBonus, PositionBonus, NoDeath)
    for beneath, layer in itertools.pairwise(layers(env)):
        # Stable-Baselines3, CleanRL and RLlib each have a wrapper of this name.
        is_aid = isinstance(layer, aids) or type(layer).__name__ == "EpisodicLifeEnv"
        is_the_task = type(layer) is named and not isinstance(layer, NormalizeReward)
        if is_aid and not is_the_task:
            return beneath
    return env


def step_limit(env: gym.Env) -> int | None:
    """The most steps that the current episode can take, if the environment declares that."""
    from minigrid.minigrid_env import MiniGridEnv

    bare: Any = env.unwrapped
    limits = [layer._max_episode_steps for layer in layers(env) if isinstance(layer, TimeLimit)]
    if not limits and bare.spec:
        limits.append(bare.spec.max_episode_steps)
    if isinstance(bare, MiniGridEnv):
        limits.append(bare.max_steps)
    if hasattr(bare, "ale"):
        fewest_frames_a_step = np.min(getattr(bare, "_frameskip", 1))
        limits.append(math.ceil(bare.ale.getInt("max_num_frames_per_episode") / fewest_frames_a_step))
    return min((int(limit) for limit in limits if limit), default=None)


def stagger_fixed_seeds(copies: Sequence[gym.Env]) -> None:
    """Start each copy at another of ReseedWrapper's seeds, or all would be scored on its first layout."""
    from minigrid.wrappers import ReseedWrapper

    for number, copy in enumerate(copies):
        for layer in layers(copy):
            if isinstance(layer, ReseedWrapper):
                layer.seed_idx = (layer.seed_idx + number) % len(layer.seeds)


def normalisers(env: gym.Env) -> list[Any]:
    """The wrappers whose statistics keep changing. One that the user has frozen is a fixed function."""
    return [
        layer
        for layer in layers(env)
        if isinstance(layer, NormalizeObservation) and layer.update_running_mean
    ]


def bypass_normalisers(env: gym.Env) -> None:
    """Let observations through untouched, because the agent's networks keep these statistics instead.

    In a wrapper they would start afresh in evaluation, and be missing from the saved agent.
    """
    for layer in normalisers(env):
        layer.observation = lambda observation: observation
        layer.observation_space = layer.env.observation_space


def check_normalisers(env: gym.Env) -> None:
    """Refuse statistics that the networks cannot take over. This resets and steps the environment."""
    for layer in layers(env):
        name = type(layer).__name__
        inner = [value for value in vars(layer).values() if isinstance(value, gym.Env)]
        hides_one = layer is env.unwrapped and any(map(normalisers, inner))
        is_another_kind = "obs_rms" in vars(layer) and not isinstance(layer, NormalizeObservation)
        if hides_one or is_another_kind:
            raise SidelongError(
                f"{name} normalises observations by running statistics, which evaluation and the saved "
                "agent would lack. Remove that, and list gymnasium.wrappers:NormalizeObservation last "
                "under `wrappers`."
            )
    for normaliser in normalisers(env):
        _check_nothing_alters(normaliser, env)


def _check_nothing_alters(normaliser: Any, env: gym.Env) -> None:
    """Networks normalise last. That is the same only if later wrappers at most stack or rearrange."""
    bypass = normaliser.observation
    normaliser.observation = lambda observation: np.full(np.shape(observation), _MARK, np.float32)
    chain = layers(env)
    for layer in chain[chain.index(normaliser) + 1 :]:
        observations = [layer.reset(seed=0)[0], layer.step(plain_action(layer.action_space))[0]]
        if not all(isinstance(seen, np.ndarray) and (seen == _MARK).all() for seen in observations):
            name = type(layer).__name__
            raise SidelongError(
                f"{name} changes observations after NormalizeObservation, whose work the agent does "
                f"itself, last of all. Put NormalizeObservation after {name}, or remove {name} if it "
                "only clips what was normalised."
            )
    normaliser.observation = bypass


def plain_action(space: gym.Space) -> Any:
    """A legal action for a trial step. Sampling one would overflow where bounds are huge."""
    if isinstance(space, gym.spaces.Box):
        return np.asarray(np.zeros_like(space.low).clip(space.low, space.high))
    return int(space.start) if isinstance(space, gym.spaces.Discrete) else space.sample()

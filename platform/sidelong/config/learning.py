"""Settings of the two learners and of evaluation."""

from typing import Annotated, Any, Literal

from pydantic import Field

from sidelong.config.values import AnyCase, Count, Fraction, Positive, Ratio, Section, Weight

Routing = Annotated[Literal["none", "oracle", "batch", "inferred"], AnyCase]


class PPO(Section):
    envs: Annotated[Count, Field(le=4096)] = 64
    """Copies of the environment, stepped together."""
    horizon: Annotated[Count, Field(ge=2, le=100_000)] = 32
    """Steps of each copy between updates."""
    epochs: Count = 4
    """Passes over each rollout."""
    minibatch: Annotated[Count, Field(ge=2)] = 512
    """Steps in one gradient."""
    lr: Positive = 2e-3
    """Adam's learning rate."""
    anneal: Fraction = 0.25
    """The last share of the budget, over which the learning rate and entropy bonus fall to zero."""
    gamma: Fraction = 0.98
    """The discount."""
    gae_lambda: Fraction = 0.95
    """λ of generalised advantage estimation."""
    clip: Positive = 0.2
    """How far the probability ratio may move from 1."""
    entropy: Weight = 0.003
    """Weight of the entropy bonus."""
    value_weight: Weight = 0.5
    """Weight of the value loss."""
    grad_clip: Positive = 0.5
    """Largest norm of a gradient."""
    advantage_floor: Weight = 0.05
    """Added to the advantages' standard deviation, so that noise is not amplified. Plain PPO: 0."""
    novelty: Weight = 0.007
    """MiniGrid: bonus for a view new to the episode. It fades as returns rise. Plain PPO: 0."""
    barrier: Weight = 0.012
    """Keeps rarely useful discrete actions from dying out. It fades as returns near 1. Plain PPO: 0."""

    def model_post_init(self, _: Any) -> None:
        if self.minibatch > self.envs * self.horizon:
            raise ValueError(
                f"minibatch ({self.minibatch}) is larger than envs x horizon ({self.envs * self.horizon})"
            )


class Train(Section):
    epochs: Count | None = None
    """Passes over a task's images, unless `steps` is set. By default 6, or 300 batches if that is more."""
    batch: Count = 256
    """Images in one gradient."""
    lr: Positive = 3e-3
    """Adam's learning rate, which falls linearly to zero."""
    dropout: Ratio = 0.1
    """Dropout on what the trainable layers take in: pixels, or a frozen encoder's features."""
    smoothing: Ratio = 0.1
    """Label smoothing."""


class Evaluation(Section):
    episodes: Annotated[Count, Field(le=100_000)] = 100
    """RL: episodes for each task."""
    greedy: bool = False
    """RL: take the likeliest action instead of sampling."""
    max_steps: Count = 10_000
    """RL: where an episode with no time limit of its own is cut off."""
    cut_at: Count | None = None
    """RL: cut every scored episode off here, even if the environment's own limit is longer."""
    every: Count | None = None
    """Also score every task at this interval of steps during a stage, with routing `none`."""
    routings: Annotated[list[Routing], Field(min_length=1)] | None = None
    """Report only these. By default, all that the method has."""
    split: Annotated[Literal["test", "validation"], AnyCase] = "test"
    """`validation` scores on other layouts, or on a sixth of the training images, held out."""

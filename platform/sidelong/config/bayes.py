"""Settings of variational weights."""

from typing import Annotated, Literal

from pydantic import Field

from sidelong.config.values import AnyCase, Positive, Ratio, Section, Weight


class Bayes(Section):
    prior: Annotated[Literal["gaussian", "mixture"], AnyCase] = "gaussian"
    """One Gaussian, or an even scale mixture of a wide and a narrow one."""
    prior_std: Positive = 0.1
    """Standard deviation of the prior, or of its wide part."""
    narrow_std: Positive = 0.0025
    """Standard deviation of the mixture's narrow part."""
    initial_std: Positive | None = None
    """Where each weight's σ starts. By default 0.003, or a third of its layer's typical weight if less."""
    kl_weight: Weight = 0.001
    """Weight of the KL divergence for each training sample. The exact ELBO has 1."""
    distil: Weight = 0.2
    """Weight of the loss that makes pruned copies of the expert act like it. Plain Bayes by Backprop: 0."""
    distil_up_to: Annotated[Ratio, Field(gt=0)] = 0.95
    """The largest share of weights that those copies lack: the largest `prune` that training prepares for."""

"""Settings of variational weights."""

from typing import Annotated, Literal

from sidelong.config.values import AnyCase, Positive, Section, Weight


class Bayes(Section):
    prior: Annotated[Literal["gaussian", "mixture"], AnyCase] = "gaussian"
    """One Gaussian, or an even scale mixture of a wide and a narrow one."""
    prior_std: Positive = 0.1
    """Standard deviation of the prior, or of its wide part."""
    narrow_std: Positive = 0.0025
    """Standard deviation of the mixture's narrow part."""
    initial_std: Positive = 0.003
    """Where each weight's σ starts."""
    kl_weight: Weight = 0.001
    """Weight of the KL divergence for each training sample. The exact ELBO has 1."""

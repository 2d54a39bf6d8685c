"""An expert as pruning would leave it, in a form that can be trained."""

from collections.abc import Sequence

import torch
from torch import Tensor

from sidelong.models.model import State
from sidelong.models.pruning import prunable, snr
from sidelong.models.variational import Variational
from sidelong.models.weights import call_with

SAMPLED_WEIGHTS = 4096
"""How many weights the threshold is estimated from. Ranking them all would take longer than a step."""
SHARE_AT_LARGEST_RATIO = 1 / 3
"""Of the steps. The sparsest copy has the most to learn."""


def draw_ratio(largest: float) -> float:
    """A pruning ratio: often the largest, and otherwise one whose share of kept weights is log-uniform."""
    depth = min(1.0, float(torch.rand(())) / (1 - SHARE_AT_LARGEST_RATIO))
    return 1 - (1 - largest) ** depth


def masked(mean: Tensor, log_std: Tensor, threshold: Tensor) -> Tensor:
    """μ where the SNR reaches the threshold, and 0 elsewhere.

    The mask has no gradient, so −log σ takes the one that it would have (a straight-through estimate).
    Thus a weight that would help gains SNR and comes back, and one that is not missed gives way.
    """
    # Inductor is slow with boolean masks.
    removed = (threshold * log_std.exp() - mean.abs()).detach().sign().relu()
    return mean * (1 - removed) - mean.detach() * (log_std - log_std.detach())


class PrunedCopy:
    """Shares the expert's weights, and lacks those of least SNR: a new share of them at each step."""

    def __init__(self, expert: Variational, largest_ratio: float, spare: Sequence[str] = ()) -> None:
        self._expert, self._largest_ratio, self._spare = expert, largest_ratio, spare
        self._layers = list(prunable(expert, spare).values())
        self._weight_count = sum(layer.mean.numel() for layer in self._layers)
        self._threshold = expert.prior.new_zeros(())

    @torch.no_grad()
    def before_step(self) -> None:
        scores = self._sampled_scores()
        rank = max(1, round(draw_ratio(self._largest_ratio) * len(scores)))
        self._threshold.copy_(scores.kthvalue(rank).values)

    def _sampled_scores(self) -> Tensor:
        means, log_stds = [], []
        for mean, log_std in self._layers:
            count = round(SAMPLED_WEIGHTS * mean.numel() / self._weight_count)
            places = torch.randint(mean.numel(), (count,)).to(mean.device)
            means.append(mean.take(places))
            log_stds.append(log_std.take(places))
        return snr(torch.cat(means), torch.cat(log_stds))

    def step(self, inputs: Tensor, state: State | None) -> tuple[Tensor, Tensor | None]:
        """As `Model.step` in evaluation mode, so it leaves no trace in batch statistics."""
        inner, was_training = self._expert.inner, self._expert.inner.training
        layers = prunable(self._expert, self._spare)  # The optimiser has swapped in the tensors it follows.
        weights = {name: masked(*layer, self._threshold) for name, layer in layers.items()}
        try:
            return call_with(inner.eval(), weights, lambda: inner.step(inputs, state))
        finally:
            inner.train(was_training)

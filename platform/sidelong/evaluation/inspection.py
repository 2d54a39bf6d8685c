"""Figures about an agent's newest stage that need no data."""

import torch

from sidelong.agent.agent import Agent
from sidelong.agent.storage import size
from sidelong.evaluation.scores import Measure
from sidelong.models.pruning import snr
from sidelong.models.variational import Variational
from sidelong.models.weights import stored, trainable

SNR_EDGES = range(-40, 42, 2)
"""In decibels."""


@torch.no_grad()
def inspect(finished: Agent, learned: Agent) -> list[Measure]:
    """Sizes come from the finished agent, and the SNR histogram from the one not yet pruned."""
    expert = learned.newest.model
    weights = trainable(expert.inner if isinstance(expert, Variational) else expert)
    figures = [("parameters", "", float(sum(weight.numel() for weight in weights.values())))]
    figures += [(name, "", value) for name, value in expert.readings().items()]
    if identifier := finished.newest.identifier:
        figures.append(("identifier_bytes", "", size(stored(identifier))))
    if isinstance(expert, Variational):
        ratios = torch.cat([snr(*pair).flatten() for pair in zip(expert.means, expert.log_stds, strict=True)])
        decibels = (10 * ratios.log10()).clamp(SNR_EDGES[0], SNR_EDGES[-1])
        counts = decibels.histc(len(SNR_EDGES) - 1, SNR_EDGES[0], SNR_EDGES[-1]).tolist()
        figures += [("snr", str(edge), count) for edge, count in zip(SNR_EDGES, counts, strict=False)]
    return [Measure(learned.stages[-1].task, *figure) for figure in figures]

"""Quicker scoring: what a frozen part makes of a task's images is worked out once, not at every stage."""

from collections.abc import Callable

import torch
from torch import Tensor

from sidelong.agent.agent import Agent
from sidelong.agent.routing import Router
from sidelong.models.model import apply_all
from sidelong.models.weights import fingerprint

_FEATURES = b"the identifiers' features"


class Memo:
    """One function's outputs on one set of inputs. Each row is computed when it is first asked for."""

    def __init__(self) -> None:
        self._outputs: Tensor | None = None

    def get(self, function: Callable[[Tensor], Tensor], inputs: Tensor, rows: Tensor | None = None) -> Tensor:
        if self._outputs is None:
            sample = function(inputs[:1])
            self._outputs = sample.new_empty(len(inputs), *sample.shape[1:])
            self._done = torch.zeros(len(inputs), dtype=torch.bool, device=inputs.device)
        missing = (~self._done).nonzero()[:, 0] if rows is None else rows[~self._done[rows]]
        if len(missing):
            self._outputs[missing], self._done[missing] = apply_all(function, inputs[missing]), True
        return self._outputs if rows is None else self._outputs[rows]


Memos = dict[tuple[bytes, str], Memo]
"""By a part's fingerprint and a task's name."""


class RememberingRouter(Router):
    """Set `task` before each call, and always give it all of that task's images."""

    task = ""

    def __init__(self, agent: Agent, memos: Memos) -> None:
        super().__init__(agent)
        parts = [*(expert.model for expert in self.experts), *(each.identifier for each in self.experts)]
        self._fingerprints = {part: fingerprint(part) for part in parts if part is not None}
        self._memos, current = memos, {_FEATURES, *self._fingerprints.values()}
        for outdated in [(owner, task) for owner, task in memos if owner not in current]:
            del memos[outdated]

    def _memo(self, owner: bytes) -> Memo:
        return self._memos.setdefault((owner, self.task), Memo())

    def outputs(self, expert: int, inputs: Tensor, rows: Tensor | None = None) -> Tensor:
        model = self.experts[expert].model
        return self._memo(self._fingerprints[model]).get(model, inputs, rows)

    def evidence(self, shown: Tensor) -> Tensor:
        features = self._memo(_FEATURES).get(self.identifiers[0].describe, shown)
        return torch.stack(
            [self._memo(self._fingerprints[each]).get(each, features) for each in self.identifiers], 1
        )

"""Progressive networks (Rusu et al. 2016), with lateral connections into the head."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from sidelong.methods.base import Method

if TYPE_CHECKING:
    from sidelong.agent.agent import Agent
    from sidelong.models.model import Model
    from sidelong.models.network import Network


class Progressive(Method):
    routed = True

    def expert(self, agent: Agent) -> Model:
        from sidelong.models.network import beside_columns

        earlier = cast("list[Network]", agent.experts)
        return beside_columns(agent.network(), earlier) if earlier else agent.network()

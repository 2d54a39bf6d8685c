"""The experts that an agent owns."""

from collections.abc import Iterator
from typing import cast

from torch import nn

from sidelong.agent.identifiers.base import Identifier
from sidelong.models.model import Model
from sidelong.shapes import Shape


class Expert(nn.Module):
    """A model, what it chooses among, and the identifier that tells when to follow it.

    Attributes:
        allowed: Its classes or discrete actions.
        stage: The index of the stage that made it.
        identifier: None if the agent has a single network, or until one has been fitted.
    """

    def __init__(self, model: Model, shape: Shape, allowed: tuple[int, ...], stage: int) -> None:
        super().__init__()
        self.model, self.shape, self.allowed, self.stage = model, shape, allowed, stage
        self.identifier: Identifier | None = None


class Pool(nn.Module):
    """Experts by id. An id is never given twice, and never changes.

    Iterating gives the experts in use, in the order of the router's `task` output.
    """

    def __init__(self) -> None:
        super().__init__()
        self.members = nn.ModuleDict()
        self.in_use: list[int] = []
        self.next_id = 0

    def __getitem__(self, expert_id: int) -> Expert:
        return cast(Expert, self.members[str(expert_id)])

    def __contains__(self, expert_id: object) -> bool:
        return str(expert_id) in self.members

    def __iter__(self) -> Iterator[Expert]:
        return (self[expert_id] for expert_id in self.in_use)

    def __len__(self) -> int:
        return len(self.in_use)

    def add(self, expert: Expert, replacing: int | None = None) -> int:
        """Put an expert in use, and return its id.

        Args:
            replacing: An expert whose place it takes. That one is never followed again, but later
                experts may still be built on it.
        """
        expert_id, self.next_id = self.next_id, self.next_id + 1
        self.members[str(expert_id)] = expert
        if replacing is None:
            self.in_use.append(expert_id)
        else:
            self.in_use[self.in_use.index(replacing)] = expert_id
            self[replacing].identifier = None
        return expert_id

    def remove(self, expert_id: int) -> None:
        """Networks that other experts are built on live on in those."""
        del self.members[str(expert_id)]
        self.in_use = [other for other in self.in_use if other != expert_id]

"""An agent as one safetensors file, with its structure as JSON in the header. No pickle is involved."""

import json
from collections.abc import Iterator
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from sidelong.agent import format1
from sidelong.agent.agent import Agent
from sidelong.agent.structure import Manifest, manifest, skeleton
from sidelong.errors import SidelongError, cause
from sidelong.formats import check_format
from sidelong.models.pruning import pack, unpack
from sidelong.models.variational import Variational
from sidelong.models.weights import assign, stored

Tensors = dict[str, Tensor]
_MEMORY = "memory."


def encode(tensors: Tensors, details: dict[str, Any]) -> bytes:
    plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    return safetensors.torch.save(plain, {"sidelong": json.dumps(details)})


def decode(data: bytes) -> tuple[Tensors, dict[str, Any]]:
    """The inverse of `encode`. Raises `safetensors.SafetensorError` on damaged data."""
    tensors = safetensors.torch.load(data)
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return tensors, json.loads(header.get("__metadata__", {}).get("sidelong", "{}"))


def state(agent: Agent) -> Tensors:
    """Every tensor of the agent, its memory included."""
    own = {name: tensor.detach() for name, tensor in stored(agent).items()}
    return own | {_MEMORY + name: tensor for name, tensor in agent.memory.items()}


def update(agent: Agent, tensors: Tensors) -> None:
    """Replace the named tensors of `state(agent)`."""
    assign(agent, {name: tensor for name, tensor in tensors.items() if not name.startswith(_MEMORY)})
    memory = {name: tensor for name, tensor in tensors.items() if name.startswith(_MEMORY)}
    agent.memory |= {name.removeprefix(_MEMORY): tensor for name, tensor in memory.items()}


def _posteriors(agent: Agent) -> Iterator[tuple[str, str, torch.Size]]:
    """The names of each variational weight's μ and log σ, and their shape."""
    names = {id(tensor): name for name, tensor in stored(agent).items()}
    for module in agent.modules():
        if isinstance(module, Variational):
            for mean, log_std in zip(module.means, module.log_stds, strict=True):
                yield names[id(mean)], names[id(log_std)], mean.shape


def packed(agent: Agent) -> Tensors:
    """The agent's tensors as they are stored, with pruned weights left out."""
    tensors = state(agent)
    for mean, log_std, _ in _posteriors(agent):
        if tensors[log_std].isneginf().any():
            sparse = pack(tensors[mean].cpu(), tensors[log_std].cpu())
            tensors[f"{mean}.kept"], tensors[mean], tensors[log_std] = sparse
    return tensors


def size(tensors: Tensors) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())


def to_bytes(agent: Agent) -> bytes:
    return encode(packed(agent), manifest(agent))


def from_bytes(data: bytes, what: str = "the agent") -> Agent:
    try:
        tensors, details = decode(data)
    except safetensors.SafetensorError as error:
        raise SidelongError(f"{what} is damaged, or is not an agent: {cause(error)}") from error
    return restore(details, tensors, what)


def untrained(details: Manifest, what: str = "the agent") -> Agent:
    """An agent with the structure in a manifest of any format."""
    check_format(details.get("format"), what)
    return format1.migrate(details).agent if details["format"] == 1 else skeleton(details)


def restore(details: Manifest, tensors: Tensors, what: str = "the agent") -> Agent:
    """The agent with this manifest and these tensors, as `state` or `packed` gave them in its format."""
    check_format(details.get("format"), what)
    try:
        if details["format"] == 1:
            migration = format1.migrate(details)
            agent, tensors = migration.agent, migration.renamed(tensors)
        else:
            agent, tensors = skeleton(details), dict(tensors)
        for mean, log_std, shape in _posteriors(agent):
            if f"{mean}.kept" in tensors:
                sparse = tensors.pop(f"{mean}.kept"), tensors[mean], tensors[log_std]
                tensors[mean], tensors[log_std] = unpack(*sparse, shape)
        if missing := stored(agent).keys() - tensors.keys():
            raise ValueError(f"it has no tensor {min(missing)!r}")
        update(agent, tensors)
    except (ValueError, KeyError, IndexError, TypeError) as error:
        raise SidelongError(
            f"{what} does not fit the code that builds its networks: {cause(error)}"
        ) from error
    return agent

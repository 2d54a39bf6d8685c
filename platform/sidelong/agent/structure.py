"""An agent's structure as plain data: its manifest."""

from typing import Any

import torch
from pydantic import TypeAdapter

from sidelong import __version__, catalog
from sidelong.agent import blueprint
from sidelong.agent.agent import Agent, Stage
from sidelong.agent.identifiers.base import Identifier
from sidelong.agent.pool import Expert, Pool
from sidelong.agent.routing import Router
from sidelong.errors import SidelongError
from sidelong.formats import FORMAT
from sidelong.models.model import Model
from sidelong.shapes import Shape

Manifest = dict[str, Any]
_SHAPE, _STAGES = TypeAdapter(Shape), TypeAdapter(list[Stage])


def manifest(agent: Agent) -> Manifest:
    return {
        "format": FORMAT,
        "sidelong": __version__,
        "tasks": Router(agent).tasks,
        "classes": agent.classes,
        "shape": _SHAPE.dump_python(agent.shape, mode="json"),
        "base": agent.base_description,
        "routed": agent.routed,
        "stages": _STAGES.dump_python(agent.stages, mode="json"),
        "pool": describe_pool(agent),
    }


def describe_pool(agent: Agent) -> dict[str, Any]:
    """`parts` is None where a user's method makes the models. An expert's `model` is then its stage."""
    pool = agent.pool
    experts = {expert_id: pool[int(expert_id)] for expert_id in pool.members}
    parts, places = None, [expert.stage for expert in experts.values()]
    if not agent.built_by_method:
        parts, places = blueprint.describe([expert.model for expert in experts.values()], agent.base)
    members = {
        expert_id: {
            "model": place,
            "allowed": list(expert.allowed),
            "stage": expert.stage,
            "has_identifier": expert.identifier is not None,
        }
        for (expert_id, expert), place in zip(experts.items(), places, strict=True)
    }
    return {"parts": parts, "members": members, "in_use": list(pool.in_use), "next_id": pool.next_id}


def build_pool(agent: Agent, description: dict[str, Any]) -> None:
    """Give an agent that has its stages the pool in this description, with untrained weights."""
    agent.built_by_method = description["parts"] is None
    stages = agent.stages
    models = (
        replay(agent, stages) if agent.built_by_method else blueprint.build(description["parts"], agent.base)
    )
    agent.stages = stages
    agent.pool = pool = Pool()
    pool.in_use, pool.next_id = list(description["in_use"]), description["next_id"]
    for expert_id, member in description["members"].items():
        shape = agent.stages[member["stage"]].shape
        expert = Expert(models[member["model"]], shape, tuple(member["allowed"]), member["stage"])
        expert.identifier = agent.new_identifier(expert) if member["has_identifier"] else None
        pool.members[expert_id] = expert
    agent.eval()


def replay(agent: Agent, stages: list[Stage]) -> list[Model]:
    """Grow the agent afresh, asking a user's method for each stage's model."""
    agent.stages, agent.pool, models = [], Pool(), []
    for stage in stages:
        method = catalog.method_class(stage.recipe.method, vet=True).of(stage.recipe.settings)
        models.append(method.grow(agent, stage).model)
    return models


def skeleton(details: Manifest) -> Agent:
    """An agent with the structure in a manifest, and untrained weights."""
    stages = _STAGES.validate_python(details["stages"])
    check_parts(stages, details["pool"]["parts"])
    with torch.random.fork_rng(devices=[]):
        agent = Agent(stages[0].shape, details["base"])
        agent.classes, agent.routed, agent.stages = details["classes"], details["routed"], stages
        build_pool(agent, details["pool"])
    agent.shape = stages[-1].shape
    return agent


def check_parts(stages: list[Stage], parts: blueprint.Blueprint | None) -> None:
    """An agent's file may come from anyone, so what it names is vetted before it is imported or called."""
    networks = [part["arguments"]["name"] for part in parts or [] if part["kind"] == "encoder"]
    for recipe in (stage.recipe for stage in stages):
        networks += recipe.networks
        if recipe.identifier and recipe.identifier.name not in catalog.IDENTIFIERS:
            kind = catalog.trusted(recipe.identifier.name)
            if not (isinstance(kind, type) and issubclass(kind, Identifier)):
                raise SidelongError(f"{recipe.identifier.name} is not a subclass of sidelong.Identifier")
    for name in set(networks) - catalog.NETWORKS.keys():
        catalog.trusted(name)

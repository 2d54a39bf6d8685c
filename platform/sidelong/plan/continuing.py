"""Fitting new tasks to the agent that `start_from` names."""

import itertools
from dataclasses import replace
from typing import TYPE_CHECKING

from sidelong import catalog
from sidelong.errors import SidelongError
from sidelong.plan.keys import identity
from sidelong.plan.own_code import OwnCode
from sidelong.streams.tasks import Curriculum, Task

if TYPE_CHECKING:
    from sidelong.agent.agent import Agent


def fitted(curriculum: Curriculum, agent: "Agent", code: OwnCode) -> Curriculum:
    """The curriculum with the agent's shape, and no task that would take another's place."""
    shape, method = curriculum.shape, catalog.method_class(agent.stages[-1].recipe.method)
    if reason := agent.shape.mismatch(shape):
        raise SidelongError(f"start_from: the agent does not fit the tasks: {reason}")
    if shape.policy != agent.shape.policy:
        algorithm = agent.stages[-1].recipe.algorithm
        raise SidelongError(f"algorithm: the agent in start_from learned by {algorithm}; leave algorithm out")
    has_one_network = not (agent.routed and method.can_add_outputs)
    if has_one_network and shape.size > agent.shape.size:
        raise SidelongError(
            f"start_from: the agent's one network has {agent.shape.size} outputs, "
            f"and the tasks need {shape.size}"
        )
    if shape.normalised and not agent.shape.normalised:
        raise SidelongError("start_from: the agent keeps no statistics; leave NormalizeObservation out")
    normalised = shape.normalised or agent.shape.normalised
    shape = replace(shape.widened(agent.shape.size), inputs=agent.shape.inputs, normalised=normalised)
    curriculum = _named_apart(replace(curriculum, shape=shape), agent, code)
    if method.uses_earlier_tasks and (lost := unscored(curriculum, agent)):
        raise SidelongError(
            f"start_from: the agent's method trains on all its tasks, and {lost[0]} cannot be made again"
        )
    return curriculum


def unscored(curriculum: Curriculum, agent: "Agent") -> list[str]:
    """The agent's tasks that cannot be built, and so cannot be scored."""
    scored = {task.name for task in curriculum.scored}
    return [name for name in agent.tasks if name not in scored]


def _named_apart(curriculum: Curriculum, agent: "Agent", code: OwnCode) -> Curriculum:
    """A task that returns replaces its expert. Another that only has its name gets a number."""
    learned = {stage.task: stage.identity for stage in agent.stages}
    for task in curriculum.inherited:  # Format 1 stored no identities, but a plain id says all.
        learned[task.name] = learned[task.name] or identity(task, code)
    inherited = tuple(task for task in curriculum.inherited if learned[task.name] == identity(task, code))
    taken = {task.name for task in curriculum.tasks}

    def free_name(task: Task) -> str:
        own = identity(task, code)
        if learned.get(task.name, own) == own:
            return task.name
        numbered = (f"{task.name} ({number})" for number in itertools.count(2))
        return next(name for name in numbered if learned.get(name, own) == own and name not in taken)

    names = {task.name: free_name(task) for task in curriculum.tasks}
    notes = [
        f"The agent has another task called {old}, so this one is {new}."
        for old, new in names.items()
        if old != new
    ]
    tasks = tuple(replace(task, name=names[task.name]) for task in curriculum.tasks)
    return replace(curriculum, tasks=tasks, inherited=inherited, notes=(*curriculum.notes, *notes))

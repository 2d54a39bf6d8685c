"""From the `tasks` key to a curriculum of environments."""

from collections.abc import Sequence
from dataclasses import replace

from sidelong.config.environments import Environment, task_names
from sidelong.config.variant import Settings
from sidelong.errors import SidelongError
from sidelong.shapes import Shape
from sidelong.streams.environments.making import Description, describe, registered, with_exact_id
from sidelong.streams.environments.vector import backend_for
from sidelong.streams.tasks import Curriculum, Task

DEFAULT_STEPS = 500_000


def curriculum(settings: Settings, inherited: Sequence[str] = ()) -> Curriculum:
    """Check that the environments work and can share a base.

    Args:
        inherited: The starting agent's tasks. Those named by a plain Gymnasium id are scored too.
    """
    entries = [with_exact_id(entry) for entry in settings.tasks if isinstance(entry, Environment)]
    earlier = [Environment(env=name) for name in inherited if registered(name) == name]
    descriptions: dict[str, Description] = {}

    def described(entry: Environment) -> Description:
        key = repr(_source(entry))
        if key not in descriptions:
            descriptions[key] = describe(entry)
        return descriptions[key]

    tasks, shape = [], described(entries[0]).shape
    for entry, name in zip(earlier + entries, task_names(earlier + entries), strict=True):
        own = described(entry)
        if reason := _conflict(shape, own.shape):
            raise SidelongError(f"tasks: {entries[0].label} and {entry.label} cannot share a base: {reason}.")
        shape = replace(shape.widened(own.shape.size), normalised=shape.normalised or own.shape.normalised)
        task = Task(
            name=name,
            allowed=tuple(range(own.shape.size)),
            steps=entry.steps or settings.steps or DEFAULT_STEPS,
            source=_source(entry),
            backend=backend_for(entry),
            step_limit=own.step_limit,
            adapter=own.adapter,
        )
        tasks.append(task)
    notes = []
    is_new_agent = not (settings.start_from or settings.base)  # Others read inputs as they always have.
    large = [task.name for task in tasks if described(task.source).saturating]
    if large and is_new_agent and not shape.normalised:
        shape = replace(shape, normalised=True)
        notes.append(f"Observations are normalised by running statistics, as those of {large[0]} are large.")
    learned, scored_only = tuple(tasks[len(earlier) :]), tuple(tasks[: len(earlier)])
    return Curriculum(shape, learned, inherited=scored_only, notes=tuple(notes))


def _source(entry: Environment) -> Environment:
    """What makes the environment, whatever the task is called and however long it is learned."""
    return entry.model_copy(update={"name": None, "steps": None})


def _conflict(first: Shape, other: Shape) -> str | None:
    """One network reads all the tasks, so their inputs must be the same in meaning as well as in layout."""
    return first.inputs.contrast(other.inputs) if first.inputs != other.inputs else first.mismatch(other)

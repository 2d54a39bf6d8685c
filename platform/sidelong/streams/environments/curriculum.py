"""From the `tasks` key to a curriculum of environments."""

from collections.abc import Sequence
from functools import cache

from sidelong.config.environments import Environment
from sidelong.config.variant import Settings
from sidelong.errors import SidelongError
from sidelong.streams.environments.making import registered, shape_of, with_exact_id
from sidelong.streams.environments.vector import backend_for
from sidelong.streams.tasks import Curriculum, Task

DEFAULT_STEPS = 500_000


def curriculum(settings: Settings, inherited: Sequence[str] = ()) -> Curriculum:
    """Check that the environments work and can share a base.

    Args:
        inherited: The starting agent's tasks. Those named by a plain Gymnasium id are scored too.
    """
    probe = cache(lambda text: shape_of(Environment.model_validate_json(text)))
    entries = [with_exact_id(entry) for entry in settings.tasks if isinstance(entry, Environment)]
    earlier = [Environment(env=name) for name in inherited if registered(name) == name]
    tasks, shape = [], probe(entries[0].model_dump_json())
    for entry in earlier + entries:
        own = probe(entry.model_dump_json())
        if reason := shape.mismatch(own):
            raise SidelongError(f"tasks: {entries[0].label} and {entry.label} cannot share a base: {reason}.")
        shape = shape.widened(own.size)
        steps = entry.steps or settings.steps or DEFAULT_STEPS
        source = entry.model_copy(update={"steps": None})
        tasks.append(Task(entry.label, tuple(range(own.size)), steps, source, backend_for(entry)))
    if settings.method == "joint" and len({task.allowed for task in tasks}) > 1:
        raise SidelongError("method: joint training needs tasks with the same number of actions.")
    return Curriculum(shape, tuple(tasks[len(earlier) :]), inherited=tuple(tasks[: len(earlier)]))

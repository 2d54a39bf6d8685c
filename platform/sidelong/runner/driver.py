"""`sidelong.run`: from an experiment to its results."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sidelong.errors import SidelongError, cause
from sidelong.plan import spec
from sidelong.plan.planner import Planner
from sidelong.store.names import folder_name

if TYPE_CHECKING:
    from sidelong.results.tables import Results


def run(
    experiment: spec.Source,
    out: str | Path | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
    quiet: bool = False,
) -> "Results":
    """Run an experiment, or whatever part of it is missing from its run folder.

    Args:
        experiment: A YAML file, a built-in name, or a dict of the same keys.
        out: The run folder, a path or a URI; by default `runs/NAME`.
        overrides: Values by dotted key, as `--set` gives them.
        address: The Ray cluster to join; by default RAY_ADDRESS, or a private Ray on this machine.
        quiet: Print nothing.

    Returns:
        The results. Trials that failed are listed in their `failures`, and raise nothing.
    """
    name, experiments = spec.load(experiment, overrides)
    planners = [Planner(each) for each in experiments]
    plans = [planner.trials() for planner in planners]

    # Imported only now, so that a faulty experiment is refused at once.
    from sidelong.results.tables import Results
    from sidelong.runner.execution import Executor, Planned
    from sidelong.runner.progress import console
    from sidelong.store.folder import Folder

    root = Folder(out or Path("runs", folder_name(name)))
    folders = [root / folder_name(each.name) for each in experiments] if len(plans) > 1 else [root]
    try:
        with contextlib.ExitStack() as stack:
            for folder in folders:
                stack.enter_context(folder.exclusive())
            executor = Executor(stack, address, console(quiet))
            results = executor.run(map(Planned, planners, plans, folders))
    except OSError as error:
        raise SidelongError(f"{root} cannot be written: {cause(error)}. Finished stages are kept.") from error
    return results[0] if len(results) == 1 else Results.together(results)

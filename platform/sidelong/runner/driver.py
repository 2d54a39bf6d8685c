"""`sidelong.run`: from an experiment to its results."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sidelong.errors import SidelongError, cause
from sidelong.plan import libraries, spec
from sidelong.plan.own_code import OwnCode
from sidelong.plan.planner import Planner
from sidelong.plan.trials import Trial
from sidelong.privacy import redacted_text
from sidelong.store.names import folder_name

if TYPE_CHECKING:
    from sidelong.results.tables import Results
    from sidelong.store.folder import Folder


def run(
    experiment: spec.Source,
    out: str | Path | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
    again: bool = False,
    quiet: bool = False,
) -> "Results":
    """Run an experiment, or whatever part of it is missing from its run folder.

    Args:
        experiment: A YAML file, a built-in name, or a dict of the same keys.
        out: The run folder, a path or a URI; by default `runs/NAME`.
        overrides: Values by dotted key, as `--set` gives them.
        address: The Ray cluster to join; by default RAY_ADDRESS, or a private Ray on this machine.
        again: Train afresh. The folder's results so far are kept in `earlier/`.
        quiet: Print nothing.

    Returns:
        The results. Trials that failed are listed in their `failures`, and raise nothing.
    """
    name, experiments = spec.load(experiment, overrides)
    if len(experiments) > len({folder_name(each.name) for each in experiments}):
        raise SidelongError(f"{name}: two of its experiments would share a run folder; give each a `name`.")

    # Imported only now, so that a faulty file is refused at once.
    from sidelong.store.folder import Folder
    from sidelong.store.records import begin_attempt, open_if_any

    root = Folder(out or Path("runs", folder_name(name)))
    folders = [root / folder_name(each.name) for each in experiments] if len(experiments) > 1 else [root]
    for each in experiments:
        _check_start(each, folders)
    libraries.look_again()
    plans = [_plan(each) for each in experiments]

    from sidelong.results.tables import Results
    from sidelong.runner.execution import Executor, Planned
    from sidelong.runner.progress import console

    try:
        with contextlib.ExitStack() as stack:
            for folder in folders:
                stack.enter_context(folder.exclusive())
                open_if_any(folder)
            for folder in folders if again else ():
                begin_attempt(folder)
            planned = [Planned(*plan, folder) for plan, folder in zip(plans, folders, strict=True)]
            results = Executor(stack, address, console(quiet)).run(planned)
    except OSError as error:
        raise SidelongError(f"{root} cannot be written: {cause(error)}. Finished stages are kept.") from None
    return results[0] if len(results) == 1 else Results.together(results)


def dry_run(experiment: spec.Source, overrides: Mapping[str, Any] | None = None) -> str:
    """The settings, trials and shared stages of each experiment."""
    from sidelong.plan.preview import preview

    previews = []
    for each in spec.load(experiment, overrides)[1]:
        with _read_first(OwnCode(each.folder), each):
            previews.append(redacted_text(preview(each)))
    return "\n\n".join(previews)


@contextlib.contextmanager
def _read_first(code: OwnCode, experiment: spec.Experiment) -> Iterator[None]:
    with spec.naming(experiment.origin):
        code.read([variant.settings.as_document() for variant in experiment.variants])
    with code.in_use():
        yield


def _plan(experiment: spec.Experiment) -> tuple[Planner, list[Trial]]:
    planner = Planner(experiment)
    with _read_first(planner.code, experiment):
        return planner, planner.trials()


def _check_start(experiment: spec.Experiment, folders: "list[Folder]") -> None:
    """An export or an earlier run inside the folder stays as it is, and so may be started from."""
    from sidelong.store.folder import Folder

    for source in {variant.settings.start_from for variant in experiment.variants}:
        if not source:
            continue
        start = Folder(source if "://" in source else experiment.folder / Path(source).expanduser())
        if any(map(start.is_same_as, folders)):
            raise SidelongError(
                f"{experiment.origin}: start_from is this run's own folder, so the run would replace the "
                "agent that it starts from. Run it by itself with another --out, or start from an export."
            )

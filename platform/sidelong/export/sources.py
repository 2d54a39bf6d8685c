"""Finding a stored agent: in an export, a file, a run folder or MLflow."""

import contextlib
import json
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from sidelong import search_path
from sidelong.errors import SidelongError, cause
from sidelong.locations import working_folder
from sidelong.privacy import redacted
from sidelong.results.choice import Choice
from sidelong.store import origins
from sidelong.store.folder import Folder
from sidelong.store.names import trial_name
from sidelong.store.records import Run, agent_file
from sidelong.tracking import store

if TYPE_CHECKING:
    from sidelong.agent.loaded import LoadedAgent


class _Candidate(NamedTuple):
    variant: str
    seed: int
    handle: str
    """Its agent's file in a run folder, or its run in MLflow."""


class Found(NamedTuple):
    data: bytes
    trial: str
    """Which it is from, and why that variant was taken if there was a choice."""
    run_id: str = ""
    """Sidelong's id of the run that it is from, if that is known."""


def load(source: str | Path, variant: str | None = None, seed: int | None = None) -> "LoadedAgent":
    """The agent in an export, an agent file, a run folder or an MLflow run. No pickle is read.

    Of a run's trials, the default is the lowest seed of the variant that is best on validation with no
    task label, or else of the first. `Results.default_variant` says which, and why.

    Its own parts are imported from its experiment's folder, if it was run on this machine, and
    otherwise from the working folder.
    """
    from sidelong.agent.loaded import LoadedAgent
    from sidelong.agent.storage import from_bytes

    return LoadedAgent(from_bytes(fetch(source, variant, seed)[0], str(source)))


def fetch(
    source: str | Path, variant: str | None = None, seed: int | None = None, relative_to: Path | None = None
) -> tuple[bytes, str]:
    """An agent's file, and which trial it is from. The modules that it names become importable.

    Args:
        relative_to: The folder of an experiment that starts from the agent. Its modules come first.
    """
    here = working_folder().resolve()
    path = (relative_to or here) / Path(source).expanduser()
    found = find(source, variant, seed, relative_to)

    origin = origins.recall(found.run_id.encode()) if found.run_id else origins.recall(found.data)
    folders = [here]
    if origin:
        origins.remember(found.data, origin)  # For an export of it.
        folders.insert(0, origin)
    elif path.is_dir():
        search_path.never_import_from(path)
        if found.run_id and here.is_relative_to(path.resolve()):
            folders.clear()
    if relative_to:
        search_path.also_import_from(*folders)
    else:
        search_path.import_from(*folders)
    return found.data, found.trial


def described(data: bytes) -> list[Any]:
    """What an agent's file says besides its tensors, read without torch."""
    length = int.from_bytes(data[:8], "little")
    try:
        return [json.loads(text) for text in json.loads(data[8 : 8 + length])["__metadata__"].values()]
    except (ValueError, KeyError, TypeError) as error:
        raise SidelongError("start_from: its file is damaged, or is not an agent's.") from error


def find(
    source: str | Path, variant: str | None = None, seed: int | None = None, relative_to: Path | None = None
) -> Found:
    """`fetch`, with no effect on imports."""
    source, path = str(source), (relative_to or working_folder()) / Path(source).expanduser()
    if "://" in source:
        return _from_folder(Folder(source), variant, seed)
    for file in (path / store.AGENT, path):
        if file.is_file():
            return Found(file.read_bytes(), redacted(source))
    if path.is_dir():
        return _from_folder(Folder(path), variant, seed)
    if re.fullmatch(r"[0-9a-f]{32}", source):
        with contextlib.chdir(working_folder()):  # MLflow's default store lies there.
            return _from_mlflow(source, variant, seed)
    raise SidelongError(f"{source} is not an export, an agent file, a run folder or an MLflow run id.")


def _variants_called(wanted: str, names: list[str]) -> list[str]:
    """By the whole name, or by some of its values, with or without their keys."""
    if wanted in names:
        return [wanted]
    words = {word.strip().lower() for word in wanted.split(",")}

    def spellings(name: str) -> set[str]:
        pairs = name.lower().split(", ")
        return {*pairs, *(pair.partition("=")[2] for pair in pairs)}

    return [name for name in names if words <= spellings(name)]


def _choose(
    candidates: Sequence[_Candidate], variant: str | None, default: Choice, seed: int | None
) -> tuple[str, str]:
    """A trial's handle, and what to call it."""
    names = list(dict.fromkeys(candidate.variant for candidate in candidates))
    if not names:
        raise SidelongError("the run has no finished trial.")
    if default.variant not in names:
        default = Choice(names[0], "the first variant with an agent")
    matches = _variants_called(variant, names) if variant else [default.variant]
    if len(matches) != 1:
        raise SidelongError(
            f"variant {variant!r} matches {len(matches)} of the finished ones: {'; '.join(names[:30])}"
        )
    seeds = {candidate.seed: candidate for candidate in candidates if candidate.variant == matches[0]}
    if seed is not None and seed not in seeds:
        raise SidelongError(f"{matches[0]} has no finished seed {seed}. It has {sorted(seeds)}.")
    chosen = seeds[min(seeds) if seed is None else seed]
    reason = f" ({default.reason})" if len(names) > 1 and not variant else ""
    return chosen.handle, trial_name(chosen.variant, chosen.seed) + reason


def _from_folder(folder: Folder, variant: str | None, seed: int | None) -> Found:
    from sidelong.results.tables import Results

    run = Run.open(folder)
    files = run.store.sizes("steps")
    candidates = [_Candidate(e.variant, e.seed, agent_file(e.keys[-1])) for e in run.entries]
    finished = [candidate for candidate in candidates if candidate.handle in files]
    default = Choice("", "") if variant else Results.of(run).default_variant
    file, trial = _choose(finished, variant, default, seed)
    return Found(run.store.read(file) or b"", trial, str(run.manifest.get("id")))


def _from_mlflow(run_id: str, variant: str | None, seed: int | None) -> Found:
    mlflow = store.client()
    from mlflow.exceptions import MlflowException

    try:
        run = mlflow.get_run(run_id)
        is_trial = store.TRIAL_TAG in run.data.tags
        parent = mlflow.get_run(run.data.tags[store.PARENT_TAG]) if is_trial else run
        runs = [run] if is_trial else store.children(mlflow, run)[::-1]  # Oldest first.
        candidates = [
            _Candidate(each.data.params["variant"], int(each.data.params["seed"]), each.info.run_id)
            for each in runs
            if each.info.status == "FINISHED" and store.TRIAL_TAG in each.data.tags
        ]
        child, trial = _choose(candidates, variant, store.default_variant(run), seed)
        with tempfile.TemporaryDirectory() as folder:
            data = Path(mlflow.download_artifacts(child, store.AGENT, folder)).read_bytes()
    except (MlflowException, OSError) as error:
        raise SidelongError(f"cannot read MLflow run {run_id}: {cause(error)}") from None
    return Found(data, trial, parent.data.tags.get(store.RUN_TAG, ""))

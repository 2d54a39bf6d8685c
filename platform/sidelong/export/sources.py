"""Finding a stored agent: in an export, a file, a run folder or MLflow."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from sidelong.errors import SidelongError, cause
from sidelong.search_path import import_from
from sidelong.store.folder import Folder
from sidelong.store.names import trial_name
from sidelong.store.records import Run, agent_file
from sidelong.tracking import store

if TYPE_CHECKING:
    from sidelong.agent.loaded import LoadedAgent


class _Candidate(NamedTuple):
    variant: str
    seed: int
    handle: Any


def load(source: str | Path, variant: str | None = None, seed: int | None = None) -> "LoadedAgent":
    """The agent in an export, an agent file, a run folder or an MLflow run. No pickle is read.

    Of a run's trials, the default is the lowest seed of the variant with the best label-free average.
    """
    from sidelong.agent.loaded import LoadedAgent
    from sidelong.agent.storage import from_bytes

    return LoadedAgent(from_bytes(fetch(source, variant, seed)[0], str(source)))


def fetch(
    source: str | Path, variant: str | None = None, seed: int | None = None, relative_to: Path = Path()
) -> tuple[bytes, str]:
    """An agent's file, and which trial it is from."""
    import_from(Path.cwd())
    path = relative_to / Path(source).expanduser()
    for file in (path / store.AGENT, path):
        if file.is_file():
            return file.read_bytes(), str(source)
    if path.is_dir() or "://" in str(source):
        return _from_folder(Folder(path if path.is_dir() else source), variant, seed)
    if re.fullmatch(r"[0-9a-f]{32}", str(source)):
        return _from_mlflow(str(source), variant, seed)
    raise SidelongError(f"{source} is not an export, an agent file, a run folder or an MLflow run id.")


def _choose(candidates: Sequence[_Candidate], variant: str | None, best: str, seed: int | None) -> _Candidate:
    """A variant may be given by its name, or by some of its values if only one has them."""
    names = list(dict.fromkeys(candidate.variant for candidate in candidates))
    if not names:
        raise SidelongError("the run has no finished trial.")
    matches = [best if best in names else names[0]]
    if variant:
        wanted = {word.strip().lower() for word in variant.split(",")}
        matches = [name for name in names if name == variant] or [
            name
            for name in names
            if wanted
            <= {form for pair in name.lower().split(", ") for form in (pair, pair.partition("=")[2])}
        ]
    if len(matches) != 1:
        raise SidelongError(
            f"variant {variant!r} matches {len(matches)} of the finished ones: {'; '.join(names[:30])}"
        )
    seeds = {candidate.seed: candidate for candidate in candidates if candidate.variant == matches[0]}
    if seed is not None and seed not in seeds:
        raise SidelongError(f"{matches[0]} has no finished seed {seed}. It has {sorted(seeds)}.")
    return seeds[min(seeds) if seed is None else seed]


def _from_folder(folder: Folder, variant: str | None, seed: int | None) -> tuple[bytes, str]:
    from sidelong.results.tables import Results

    run = Run.open(folder)
    import_from(Path(run.manifest["code"]))
    files = run.store.sizes("steps")
    candidates = [_Candidate(e.variant, e.seed, agent_file(e.keys[-1])) for e in run.entries]
    best = "" if variant else next(iter(Results.of(run).headline), "")
    chosen = _choose(
        [candidate for candidate in candidates if candidate.handle in files], variant, best, seed
    )
    return run.store.read(chosen.handle) or b"", trial_name(chosen.variant, chosen.seed)


def _from_mlflow(run_id: str, variant: str | None, seed: int | None) -> tuple[bytes, str]:
    mlflow = store.client()
    from mlflow.exceptions import MlflowException

    try:
        run = mlflow.get_run(run_id)
        runs = [run] if store.TRIAL_TAG in run.data.tags else store.children(mlflow, run)
        candidates = [
            _Candidate(each.data.params["variant"], int(each.data.params["seed"]), each.info.run_id)
            for each in runs
            if each.info.status == "FINISHED" and store.TRIAL_TAG in each.data.tags
        ]
        chosen = _choose(candidates, variant, run.data.tags.get("best_variant", ""), seed)
        with tempfile.TemporaryDirectory() as folder:
            data = Path(mlflow.download_artifacts(chosen.handle, store.AGENT, folder)).read_bytes()
    except (MlflowException, OSError) as error:
        raise SidelongError(f"cannot read MLflow run {run_id}: {cause(error)}") from error
    return data, trial_name(chosen.variant, chosen.seed)

"""An experiment, from a file, a built-in name or a dict, validated before anything starts."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sidelong import catalog
from sidelong.config import dotted, reader
from sidelong.config.plan import RunSettings
from sidelong.config.values import key_name, unknown_key
from sidelong.config.variant import GENERAL_KEYS
from sidelong.errors import SidelongError, suggestion
from sidelong.locations import built_in_experiments
from sidelong.plan.usage import method_keys
from sidelong.plan.variants import Variant, check_used, sweep, validated, variant
from sidelong.search_path import import_from

Source = str | Path | Mapping[str, Any]


@dataclass(frozen=True)
class Experiment:
    origin: str
    """What messages call it."""
    name: str
    folder: Path
    """Where its relative paths and its own modules are looked for."""
    run_settings: RunSettings
    document: dict[str, Any]
    """The settings that variants start from."""
    variants: list[Variant]
    """For a search, one at each end of each range."""
    varied_keys: tuple[str, ...] = ()
    fixed_keys: tuple[str, ...] = ()
    """The dotted keys that are swept or searched, and those given one value. Each must have an effect."""


@contextlib.contextmanager
def naming(origin: str) -> Iterator[None]:
    """Start each message with the file it is about."""
    try:
        yield
    except SidelongError as error:
        raise SidelongError(f"{origin}: {error}") from error.__cause__


def locate(source: str | Path, folder: Path = Path()) -> Path:
    path, built_in = folder / Path(source).expanduser(), built_in_experiments()
    if path.is_file():
        return path
    if name := catalog.spelling(str(source), built_in):
        return built_in[name]
    raise SidelongError(
        f"{source} is neither a file nor a built-in experiment.{suggestion(str(source), built_in)} "
        "`sidelong list` names them."
    )


def load(source: Source, overrides: Mapping[str, Any] | None = None) -> tuple[str, list[Experiment]]:
    """The source's name and its experiment; for a suite, each experiment that it lists."""
    overrides = {dotted.tidy(key): value for key, value in (overrides or {}).items()}
    if isinstance(source, Mapping):
        experiment = _experiment(dict(source), "experiment", Path.cwd(), overrides)
        return experiment.name, [experiment]
    path = locate(source)
    document = reader.read(path)
    if "experiments" not in document:
        experiment = _from_file(path, document, overrides)
        return experiment.name, [experiment]
    members = document["experiments"]
    if document.keys() - {"experiments", "description"} or not members or not isinstance(members, list):
        raise SidelongError(f"{path}: a suite has a list of `experiments`, and at most a description.")
    paths = [locate(str(member), path.parent) for member in members]
    return path.stem, [_from_file(member, reader.read(member), overrides) for member in paths]


def _from_file(path: Path, document: dict[str, Any], overrides: dict[str, Any]) -> Experiment:
    built_in = path in built_in_experiments().values()
    folder = Path.cwd() if built_in else path.resolve().parent
    return _experiment(document, path.stem if built_in else str(path), folder, overrides)


def _experiment(raw: dict[str, Any], origin: str, folder: Path, overrides: dict[str, Any]) -> Experiment:
    import_from(folder)
    with naming(origin):
        document = _nested(raw)
        for key, value in overrides.items():
            document = _overridden(document, key, value)
        run_settings = validated(
            RunSettings, {k: v for k, v in document.items() if k in RunSettings.model_fields}
        )
        document = {key: value for key, value in document.items() if key not in RunSettings.model_fields}
        if run_settings.search:
            varied = {dotted.tidy(key): span.extremes for key, span in run_settings.search.space.items()}
            grids = [varied]
        else:
            grids = [dotted.flattened(grid) for grid in run_settings.sweep]
        varied_keys = [key for grid in grids for key in grid]
        _check_known(
            [*document, *varied_keys], [document.get("method"), *(grid.get("method") for grid in grids)]
        )
        if run_settings.search:
            first = {key: ends[0] for key, ends in varied.items()}
            variants = [variant(document, first | {key: end}) for key, ends in varied.items() for end in ends]
        else:
            variants = sweep(document, run_settings)
        fixed_keys = [key for key in dotted.flattened(document) if key not in varied_keys]
        # Choosing another method or budget on the command line may leave the file's own settings unused.
        if any(key.partition(".")[0] in ("method", "algorithm", "sweep", "steps") for key in overrides):
            varied_keys, fixed_keys = (
                [],
                [key for key in overrides if key.partition(".")[0] not in RunSettings.model_fields],
            )
        if not any(each.awaits_agent for each in variants):
            check_used([*varied_keys, *fixed_keys], [(each.settings, None) for each in variants])
        if run_settings.resources.env_runners and not any(each.settings.domain == "rl" for each in variants):
            raise SidelongError(
                "resources.env_runners: would have no effect, because images have no environments"
            )
    name = run_settings.name or Path(origin).stem
    return Experiment(
        origin, name, folder, run_settings, document, variants, tuple(varied_keys), tuple(fixed_keys)
    )


def _check_known(keys: list[str], methods: list[Any]) -> None:
    """A file may hold the general keys, and those of the built-in methods and of any that it names."""
    if "start_from" in keys and not any(methods):
        return  # The agent's method may declare any key, so they are checked once it has been read.
    names = [name for entry in methods for name in (entry if isinstance(entry, list) else [entry])]
    own = [name for name in names if isinstance(name, str) and catalog.is_import_path(name)]
    check_keys_exist(keys, own)


def check_keys_exist(keys: list[str], methods: list[str]) -> None:
    known = GENERAL_KEYS | RunSettings.model_fields | method_keys(methods)
    for key in keys:
        if (section := key.partition(".")[0]) not in known:
            raise SidelongError(unknown_key(section, known))


def _nested(raw: dict[str, Any]) -> dict[str, Any]:
    """Top-level keys in one spelling, with dotted ones moved into their sections."""
    document: dict[str, Any] = {}
    dotted.flattened(raw)
    for key in sorted(raw, key=lambda key: "." in str(key)):
        path = dotted.split(key)
        if path == [key_name(key)] and path[0] in document:
            raise SidelongError(f"duplicate key {key!r}")
        document = dotted.with_value(document, path, raw[key])
    return document


def _overridden(document: dict[str, Any], key: str, value: Any) -> dict[str, Any]:
    """Set a key so that it takes effect: it is no longer swept, and `steps` beats each task's own."""
    section, _, rest = key.partition(".")
    swept = document.get("sweep") or []
    grids = [
        dotted.flattened(g) for g in (swept if isinstance(swept, list) else [swept]) if isinstance(g, dict)
    ]
    if section == "sweep" and rest:
        return document | {"sweep": [grid | {rest: value} for grid in grids or [{}]]}
    if any(key in grid for grid in grids):
        document = document | {"sweep": [{k: v for k, v in grid.items() if k != key} for grid in grids]}
    if key == "steps":
        document = _without_steps(document)
    return dotted.with_value(document, dotted.split(key), value)


def _without_steps(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_steps(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: _without_steps(item) if key_name(key) in ("tasks", "sweep") else item
        for key, item in value.items()
        if key_name(key) != "steps"
    }

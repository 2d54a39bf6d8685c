"""What differs between a run folder's earlier run and the one that takes its place."""

from collections.abc import Mapping
from typing import Any

from sidelong.plan.libraries import SIDELONG

_MOST_NAMES = 5
Manifest = Mapping[str, Any]


def _flat(value: Any, key: str = "") -> dict[str, Any]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if not (isinstance(value, dict) and value):
        return {key: value}
    nested = (_flat(item, f"{key}.{name}" if key else str(name)) for name, item in value.items())
    return {name: leaf for inner in nested for name, leaf in inner.items()}


def _differing(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """The keys that both have, with different values."""
    return [name for name in old if name in new and old[name] != new[name]]


def _settings(old: Manifest, new: Manifest) -> list[str]:
    keys = []
    for name, variant in old["variants"].items():
        if name not in new["variants"]:
            keys += list(variant["swept"]) or ["sweep"]
            continue
        before, after = variant["settings"], new["variants"][name]["settings"]
        for section in before | after:
            if before.get(section) != after.get(section):
                leaves = _differing(_flat(before.get(section), section), _flat(after.get(section), section))
                keys += leaves or [section]
    if {trial["seed"] for trial in old["trials"]} - {trial["seed"] for trial in new["trials"]}:
        keys.append("seeds")
    return list(dict.fromkeys(keys + _differing(old["inputs"]["settings"], new["inputs"]["settings"])))


def _listed(kind: str, names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return f"{kind} ({', '.join(names[:_MOST_NAMES])}{more})"


def why_set_aside(old: Manifest, new: Manifest) -> str:
    if old.get("attempt", 0) != new["attempt"]:
        return "the experiment is being trained afresh"
    if "inputs" not in old:
        return f"an earlier {SIDELONG} made them"
    before, after = old["inputs"], new["inputs"]
    settings = _settings(old, new)
    data = _differing(before["files"], after["files"])
    if not settings:  # Other settings name other files, and cut other tasks from the same data.
        data += sorted(before["files"].keys() ^ after["files"].keys())
        data += _differing(before["data"], after["data"])
    changes = {
        "settings": settings,
        "code": _differing(before["code"], after["code"]),
        "libraries": [
            f"{name} {before['libraries'][name]} to {after['libraries'][name]}"
            for name in _differing(before["libraries"], after["libraries"])
        ],
        "data": data,
    }
    named = [_listed(kind, names) for kind, names in changes.items() if names]
    return f"these changed: {'; '.join(named)}" if named else "the experiment changed"

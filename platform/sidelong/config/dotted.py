"""Dotted keys, such as `side.alpha`, in nested settings."""

from typing import Any

from sidelong.config.values import key_name
from sidelong.errors import SidelongError

_VERBATIM = ("options", "kwargs")
"""Below these, keys are the user's own and keep their spelling."""
_SHORT_FORMS = {"network": "name", "identifier": "name", "tasks": "dataset"}


def split(key: object) -> list[str]:
    words: list[str] = []
    for word in str(key).split("."):
        words.append(word if set(words) & set(_VERBATIM) else key_name(word))
    return words


def tidy(key: object) -> str:
    return ".".join(split(key))


def with_value(document: Any, path: list[str], value: Any, parent: str = "") -> Any:
    """A copy of `document` with the value at `path` replaced. A number picks an entry of a list."""
    if not path:
        return value
    word, *rest = path
    if isinstance(document, list):
        if not word.isdecimal() or int(word) >= len(document):
            raise SidelongError(f"{parent} is a list of {len(document)}; pick an entry, as in {parent}.0")
        entry = document[int(word)]
        entry = {"env": entry} if rest and parent == "tasks" and isinstance(entry, str) else entry
        return [*document[: int(word)], with_value(entry, rest, value), *document[int(word) + 1 :]]
    if isinstance(document, str) and parent in _SHORT_FORMS:
        document = {_SHORT_FORMS[parent]: document}
    mapping = dict(document) if isinstance(document, dict) else {}
    key = next((key for key in mapping if word in (key, key_name(key))), word)
    mapping[key] = with_value(mapping.get(key), rest, value, word)
    return mapping


def value_at(document: Any, path: list[str]) -> Any:
    for word in path:
        if isinstance(document, list):
            document = document[int(word)] if word.isdecimal() else value_at(document[0], [word])
        else:
            document = document[word]
    return document


def flattened(document: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Every value that is not itself a filled mapping, by its dotted key."""
    flat: dict[str, Any] = {}
    for key, value in document.items():
        inner = isinstance(value, dict) and value
        for name, leaf in (
            flattened(value, f"{prefix}{key}.") if inner else {f"{prefix}{key}": value}
        ).items():
            if tidy(name) in flat:
                raise SidelongError(f"duplicate key {name!r}")
            flat[tidy(name)] = leaf
    return flat

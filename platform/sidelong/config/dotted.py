"""Dotted keys, such as `side.alpha`, in nested settings."""

from typing import Any

from sidelong.config.datasets import names_a_data_set
from sidelong.config.values import key_name
from sidelong.errors import SidelongError

_VERBATIM = ("options", "kwargs")
"""Below these, keys are the user's own and keep their spelling."""
_SHORT_FORMS = {"network": "name", "identifier": "name", "base": "name", "tasks": "dataset"}
"""The key that a bare word stands for in each of these sections."""


def split(key: object) -> list[str]:
    words: list[str] = []
    for word in str(key).split("."):
        is_users_own = any(outer in _VERBATIM for outer in words)
        words.append(word if is_users_own else key_name(word))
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
        entries, index = list(document), int(word)
        if rest and parent == "tasks" and isinstance(entries[index], str):
            entries[index] = {"dataset" if names_a_data_set(entries[index]) else "env": entries[index]}
        entries[index] = with_value(entries[index], rest, value)
        return entries
    if isinstance(document, str) and parent in _SHORT_FORMS:
        document = {_SHORT_FORMS[parent]: document}
    mapping = dict(document) if isinstance(document, dict) else {}
    key = next((key for key in mapping if word in (key, key_name(key))), word)
    mapping[key] = with_value(mapping.get(key), rest, value, word)
    return mapping


def value_at(document: Any, path: list[str]) -> Any:
    """A number picks an entry of a list. Any other word looks in its first entry."""
    for word in path:
        if not isinstance(document, list):
            document = document[word]
        elif word.isdecimal():
            document = document[int(word)]
        else:
            document = value_at(document[0], [word])
    return document


def flattened(document: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Every value that is not itself a filled mapping, by its dotted key."""
    flat: dict[str, Any] = {}
    for key, value in document.items():
        is_section = isinstance(value, dict) and bool(value)
        leaves = flattened(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value}
        for name, leaf in leaves.items():
            if tidy(name) in flat:
                raise SidelongError(f"duplicate key {name!r}")
            flat[tidy(name)] = leaf
    return flat

"""Keeping secrets and local paths out of all that is stored or printed."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from sidelong.errors import (
    HIDDEN,
    SECRET_NAME,
    hide_from_now_on,
    secrets_in,
    without_recognisable_secrets,
    without_secrets,
)

_ROOT = r"(?:file://|sqlite:///)?(?:~\w*/|/(?=[^/\s])[^/{ends}]+/|[A-Za-z]:[\\/](?!/))"
_WHOLE_PATH = re.compile(_ROOT.format(ends=r"\n") + r".+")
_QUOTED_PATH = re.compile(r"(?<=['\"])" + _ROOT.format(ends=r"\n'\"") + r"[^\n'\"]+(?=['\"])")
_BARE_PATH = re.compile(r"(?<![^\s=(\[,'\"])" + _ROOT.format(ends=r"\s'\"") + r"[^\s'\",)\]]+")
_GENERATED_KEY = re.compile(r"(?=.*\d)[A-Za-z0-9+/=_-]{20,}")
_LARGEST_TOKEN_ID = 999_999


def is_secret(name: str, value: Any) -> bool:
    """Whether a setting holds a secret, as `api_key: abc` does and `pad_token: 0` and `key: red` do not."""
    if value is None or value == "" or isinstance(value, bool):
        return False
    name = name.lower()
    if name.endswith("token") and isinstance(value, int) and value <= _LARGEST_TOKEN_ID:
        return False
    if name.endswith("key") and isinstance(value, str) and _GENERATED_KEY.fullmatch(value):
        return True
    return name == "pass" or re.search(rf"{SECRET_NAME}\d*$", name) is not None


def _last_part(path: re.Match[str]) -> str:
    return re.split(r"[\\/]", path[0].rstrip("\\/"))[-1]


def _without_paths(text: str) -> str:
    return _BARE_PATH.sub(_last_part, _QUOTED_PATH.sub(_last_part, text))


def redacted_text(text: str) -> str:
    """A message or a traceback that is fit to store."""
    return _without_paths(without_secrets(text))


def _named_items(name: str, items: list[Any] | tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    """In a list of arguments such as ["--token", "abc"], each option names the item after it."""
    for before, item in zip([None, *items], items, strict=False):
        follows_option = isinstance(before, str) and before.startswith("--")
        yield (str(before) if follows_option else name), item


def redacted(settings: Any) -> Any:
    """A copy of plain, nested settings that is fit to store and show.

    Secrets become `***`, and absolute paths their last part. Different values of one key that would
    then look alike are numbered as they come (`***`, `*** #2`), which tells nothing about them.
    """
    originals: dict[tuple[str, str], list[Any]] = {}

    def numbered(name: str, original: Any, shown: str) -> str:
        alike = originals.setdefault((name, shown), [])
        if original not in alike:
            alike.append(original)
        number = alike.index(original) + 1
        return shown if number == 1 else f"{shown} #{number}"

    def copy(name: str, value: Any) -> Any:
        if is_secret(name, value):
            already_hidden = isinstance(value, str) and value.startswith(HIDDEN)
            return value if already_hidden else numbered(name, value, HIDDEN)
        if isinstance(value, Mapping):
            return {copy("", key): copy(str(key), item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            items = [copy(*pair) for pair in _named_items(name, value)]
            return items if isinstance(value, list) else tuple(items)
        if isinstance(value, str | os.PathLike):
            text = without_recognisable_secrets(os.fspath(value))
            path = _WHOLE_PATH.fullmatch(text)
            shown = _last_part(path) if path else _without_paths(text)
            return shown if shown == os.fspath(value) else numbered(name, value, shown)
        return value

    return copy("", settings)


def secrets_of(settings: Any, name: str = "", inside_secret: bool = False) -> Iterator[str]:
    """Every secret in plain, nested settings."""
    inside_secret = inside_secret or is_secret(name, settings)
    if isinstance(settings, Mapping):
        for key, item in settings.items():
            yield from secrets_of(item, str(key), inside_secret)
    elif isinstance(settings, list | tuple):
        for item_name, item in _named_items(name, settings):
            yield from secrets_of(item, item_name, inside_secret)
    elif inside_secret:
        yield str(settings)
    elif isinstance(settings, str):
        for secret in secrets_in(settings):
            password = secret.partition(":")[2] or secret
            yield from (password, unquote(password))


def protect(settings: Any) -> None:
    """Hide these settings' secrets in every later message of this process, however they are quoted."""
    for secret in secrets_of(settings):
        hide_from_now_on(secret)

"""The error that users see as one message, without a traceback."""

import difflib
from collections.abc import Iterable


class SidelongError(Exception):
    """Something the user can put right. The message says what."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence naming the nearest known word, or nothing if none is near."""
    spellings = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), spellings, n=1)
    return f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""


def cause(error: BaseException) -> str:
    """An exception in one line."""
    text = " ".join(str(error).split())
    return text if isinstance(error, SidelongError) else f"{type(error).__name__}: {text}"

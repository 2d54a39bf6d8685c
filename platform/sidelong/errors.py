"""The error that users see as one message, without a traceback and without their secrets."""

import difflib
import re
from collections.abc import Iterable

HIDDEN = "***"
"""What is shown in place of a secret."""
SECRET_NAME = (
    r"(?:pass(?:word|wd|phrase)|(?<![a-z])(?:pwd|auth)|secrets?|token|credentials?|authori[sz]ation|cookie"
    r"|(?:api|access|account|private|secret|licen[cs]e|auth|ssh|client|app)[-_ ]?key(?:[-_]?id)?)"
)
"""How the name of a secret ends, as in `hf_token`, `dbPassword` and `X-Api-Key`."""

_SECRETS_IN_TEXT = [
    # scheme://user:password@host, where the password may hold a bare / or @, and scheme://token@host.
    re.compile(r"(?P<before>://)(?P<secret>[^\s/:@]*:(?!\d+[/?])\S*|[^\s/@]+)(?=@)"),
    re.compile(r"(?P<before>[?&](?:[\w-]*(?:signature|key)|sig|code)=)(?P<secret>[^\s&'\"]+)", re.I),
    re.compile(r"(?P<before>\b(?:Bearer|Basic) )(?P<secret>(?=\S*[\d=])[\w.~+/=-]{8,})"),
    re.compile(rf"(?P<before>{SECRET_NAME}['\"]?\s*[=:]\s*(['\"]))(?P<secret>.+?)(?=\2)", re.I),
    re.compile(rf"(?P<before>{SECRET_NAME}=)(?!true\b|false\b)(?P<secret>[^\s&;,'\")}}\]]+)", re.I),
    # Keys whose issuers give them a prefix.
    re.compile(r"(?P<before>\b)(?P<secret>(?:hf_|gh[opsu]_|sk-|xox[abp]-|glpat-|AKIA|ASIA)[\w-]{16,})"),
]
_SHORTEST_SECRET = 4
"""A shorter one would be found in ordinary words and numbers."""
_known_secrets: set[str] = set()


class SidelongError(Exception):
    """Something the user can put right. The message says what."""

    def __init__(self, message: str) -> None:
        super().__init__(without_secrets(message))


def secrets_in(text: str) -> list[str]:
    """The parts of a text that are recognisable as secrets."""
    return [match["secret"] for pattern in _SECRETS_IN_TEXT for match in pattern.finditer(text)]


def hide_from_now_on(secret: str) -> None:
    """Users' code and libraries may quote a secret with nothing around it to say that it is one."""
    if len(secret) >= _SHORTEST_SECRET:
        _known_secrets.add(secret)


def without_recognisable_secrets(text: str) -> str:
    for pattern in _SECRETS_IN_TEXT:
        text = pattern.sub(rf"\g<before>{HIDDEN}", text)
    return text


def without_secrets(text: str) -> str:
    for secret in sorted(_known_secrets, key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", HIDDEN, text)
    return without_recognisable_secrets(text)


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence naming the nearest known word, or nothing if none is near."""
    spellings = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), spellings, n=1)
    return f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""


def cause(error: BaseException) -> str:
    """An exception in one line."""
    text = " ".join(without_secrets(str(error)).split())
    return text if isinstance(error, SidelongError) else f"{type(error).__name__}: {text}"

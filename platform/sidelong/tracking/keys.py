"""MLflow's names for our metrics and params. Different names never share a key.

MLflow refuses most punctuation, and long keys. A word that has to be changed is followed by a digest of
the original, behind a mark that no unchanged word holds.
"""

import hashlib
import re

_LONGEST_WORD, _LONGEST_KEY = 100, 250


def metric_key(*words: str) -> str:
    return _key(words, separator="/", mark=".")


def param_key(*words: str) -> str:
    return _key(words, separator=".", mark="/")


def _key(words: tuple[str, ...], separator: str, mark: str) -> str:
    key = separator.join(_escaped(word, mark) for word in words)
    return key if len(key) <= _LONGEST_KEY else _escaped(key, mark)


def _escaped(word: str, mark: str) -> str:
    allowed = re.sub(r"[^\w\- ]", "_", word)[:_LONGEST_WORD] or "_"
    if allowed == word:
        return word
    return allowed + mark + hashlib.sha256(ascii(word).encode()).hexdigest()[:8]

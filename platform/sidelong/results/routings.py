"""Which routing stands for a variant. Workers import this too, so it stays free of pandas."""

from collections.abc import Iterable

LABEL_FREE = ("inferred", "none")
LABELLED = ("batch", "oracle")
"""`oracle` is told the task, and `batch` is told which inputs belong to one task."""


def is_label_free(routing: str) -> bool:
    return routing in LABEL_FREE


def main_routing(routings: Iterable[str]) -> str:
    """Of the routings that were scored: the identifier's, or else the one that is told least."""
    return min(routings, key=(*LABEL_FREE, *LABELLED).index)

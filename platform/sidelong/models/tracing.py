"""Whether a model is being run for its result, or recorded as a graph."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

import torch

_recording = ContextVar("recording", default=False)


def tracing() -> bool:
    """Whether the caller is being recorded, for compiling or for an export."""
    return _recording.get() or torch.compiler.is_exporting()


@contextlib.contextmanager
def recording() -> Iterator[None]:
    token = _recording.set(True)
    try:
        yield
    finally:
        _recording.reset(token)

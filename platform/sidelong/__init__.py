"""Continual learning on Ray: a frozen base, one small expert per task, and an identifier."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sidelong.errors import SidelongError

if TYPE_CHECKING:
    from sidelong.agent.identifiers.base import Identifier
    from sidelong.export.sources import load
    from sidelong.methods.base import Method
    from sidelong.models.model import Model
    from sidelong.results.tables import Results
    from sidelong.runner.driver import run

__version__ = "0.3.0"
__all__ = ["Identifier", "Method", "Model", "Results", "SidelongError", "load", "run"]

# Imported on first use, so that the command line starts without torch or Ray.
_HOMES = {
    "Identifier": "agent.identifiers.base",
    "Method": "methods.base",
    "Model": "models.model",
    "Results": "results.tables",
    "load": "export.sources",
    "run": "runner.driver",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sidelong' has no attribute {name!r}")
    return getattr(import_module(f"sidelong.{_HOMES[name]}"), name)

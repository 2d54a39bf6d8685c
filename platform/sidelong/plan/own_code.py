"""Finding the user's own modules, so that a stage is never reused after they change."""

import ast
import hashlib
import re
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sidelong.errors import SidelongError
from sidelong.plan.libraries import platform_digest

__all__ = ["OwnCode", "platform_digest"]

_IMPORT_PATH = re.compile(r"([A-Za-z_]\w*)(?:\.\w+)*:[A-Za-z_][\w./-]*$")


def _modules(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _modules(item)
    elif isinstance(value, str) and (match := _IMPORT_PATH.match(value)):
        yield match[1]


def _files(module: str, near: Path | None = None) -> list[Path]:
    """The source of a top-level module or package; with `near`, only if it lies in that folder."""
    if module == "__main__":
        raise SidelongError("workers cannot import from __main__: put your classes in a module of their own")
    if near and not ((near / f"{module}.py").is_file() or (near / module).is_dir()):
        return []
    spec = find_spec(module)
    if spec and spec.submodule_search_locations:
        return sorted(path for root in spec.submodule_search_locations for path in Path(root).rglob("*.py"))
    return [Path(spec.origin)] if spec and spec.origin and spec.origin.endswith(".py") else []


def _imports(path: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


class OwnCode:
    """Digests of the modules that settings name, with what those import from the experiment's folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.local = False
        """Whether any module named so far lies in the folder, and so must be sent to a cluster."""
        self._digests: dict[str, str] = {}

    def digests(self, settings: Any) -> list[str]:
        return [self._digest(module) for module in sorted(set(_modules(settings)))]

    def _digest(self, module: str) -> str:
        if module not in self._digests:
            files = _files(module)
            for path in files:
                if path.is_relative_to(self.folder) and "site-packages" not in path.parts:
                    self.local = True
                    named = (file for name in _imports(path) for file in _files(name, self.folder))
                    files += [file for file in dict.fromkeys(named) if file not in files]
            self._digests[module] = hashlib.sha256(b"\0".join(map(Path.read_bytes, files))).hexdigest()
        return self._digests[module]

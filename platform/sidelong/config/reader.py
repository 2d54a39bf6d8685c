"""YAML as people type it, within stated limits."""

import itertools
import re
from pathlib import Path
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from sidelong.config.values import Dotted, number
from sidelong.errors import SidelongError

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 20_000
"""Counted with every alias expanded."""

_TAG = "tag:yaml.org,2002:"
_NUMERAL = re.compile(r"[-+]?(0|[1-9](_?\d)*|\d*\.\d*)([eE][-+]?\d{1,3})?$")


class _Loader(yaml.SafeLoader):
    """Reads 1e-3 as a number, and leaves 010, 1:30 and dates as text, not octal, base 60 and dates."""

    yaml_implicit_resolvers = {
        first: [pair for pair in pairs if pair[0].removeprefix(_TAG) not in ("int", "float", "timestamp")]
        for first, pairs in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, stream: Any) -> None:
        super().__init__(stream)
        self._depth, self._values = 0, 0
        self._sizes: dict[int, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        mark, alias = self.peek_event().start_mark, self.check_event(yaml.AliasEvent)
        self._depth, before = self._depth + 1, self._values
        if self._depth > MAX_DEPTH:
            raise _problem(mark, f"nested more than {MAX_DEPTH} levels deep")
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if alias and id(node) not in self._sizes:
            raise _problem(mark, "an alias refers to itself")
        self._values += self._sizes[id(node)] if alias else 1
        self._sizes[id(node)] = self._values - before
        if self._values > MAX_VALUES:
            raise _problem(mark, f"more than {MAX_VALUES:,} values, counting what aliases repeat")
        if isinstance(node, MappingNode) and not alias:
            _mend_mapping(node)
        elif isinstance(node, SequenceNode) and node.flow_style and not alias:
            _mend_sequence(node)
        return node


def _numeral(_: _Loader, node: ScalarNode) -> Any:
    value = number(node.value)
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", node.value):
        return Dotted(value)
    return float(value) if "." in node.value and not isinstance(value, str) else value


_Loader.add_implicit_resolver("!numeral", _NUMERAL, list("+-.0123456789"))
_Loader.add_constructor("!numeral", _numeral)


def _problem(mark: Any, text: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=text, problem_mark=mark)


def _cut_by_comma(left: Node, right: Node) -> bool:
    """Whether these are the two sides of a comma between digits, as in {steps: 500,000}."""
    plain = all(isinstance(node, ScalarNode) and not node.style for node in (left, right))
    touching = left.end_mark.index + 1 == right.start_mark.index
    return plain and touching and left.value.replace(",", "").isdecimal() and right.value.isdecimal()


def _joined(left: Node, right: Node) -> ScalarNode:
    return ScalarNode(f"{_TAG}str", f"{left.value},{right.value}", left.start_mark, right.end_mark)


def _mend_mapping(node: MappingNode) -> None:
    pairs: list[tuple[Node, Node]] = []
    keys: set[str] = set()
    for key, value in node.value:
        if pairs and value.value == "" and _cut_by_comma(pairs[-1][1], key):
            pairs[-1] = (pairs[-1][0], _joined(pairs[-1][1], key))
            continue
        if str(key.value) in keys:
            raise _problem(key.start_mark, f"duplicate key {key.value!r}")
        keys.add(str(key.value))
        pairs.append((key, value))
    node.value = pairs


def _mend_sequence(node: SequenceNode) -> None:
    """[1,2,3] is a list. [50,000, 100,000] is two numbers. Anything between the two is refused."""
    cuts = [_cut_by_comma(*pair) for pair in itertools.pairwise(node.value)]
    zeros = any(cut and re.match(r"0\d", item.value) for cut, item in zip(cuts, node.value[1:], strict=False))
    if not any(cuts) or (all(cuts) and not zeros) or not (zeros or _spaced(node)):
        return
    items = node.value[:1]
    for cut, item in zip(cuts, node.value[1:], strict=True):
        items.append(_joined(items.pop(), item) if cut else item)
    unclear = [item.value for item in items if "," in item.value and isinstance(number(item.value), str)]
    if unclear or not zeros:
        raise _problem(
            node.start_mark,
            "the commas in this list are ambiguous: put a space after each that separates items, "
            "and write numbers as 0.5 or 1500",
        )
    node.value = items


def _spaced(node: SequenceNode) -> bool:
    return any(a.end_mark.index + 1 < b.start_mark.index for a, b in itertools.pairwise(node.value))


def parse(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        if ("\u00a0" if isinstance(text, str) else "\u00a0".encode()) in text:  # type: ignore[operator]
            hint += " The file has no-break spaces, as pasted text often does; use ordinary ones."
        raise SidelongError(f"{origin}{line}: {error.problem}.{hint}") from error
    except (yaml.YAMLError, ValueError) as error:
        raise SidelongError(
            f"{origin}: {str(error).splitlines()[0]}. Save the file as UTF-8 text."
        ) from error


def read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SidelongError(f"{path}: {error.strerror}.") from error
    if len(data) > MAX_BYTES:
        raise SidelongError(f"{path}: larger than the limit of {MAX_BYTES:,} bytes.")
    document = parse(data, str(path))
    if not isinstance(document, dict):
        raise SidelongError(f"{path}: expected lines of `key: value`, starting with `tasks:`.")
    return document

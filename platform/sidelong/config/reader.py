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
_SURPRISING_TAGS = (f"{_TAG}int", f"{_TAG}float", f"{_TAG}timestamp")
_NUMERAL = re.compile(r"[-+]?(0|[1-9](_?\d)*|\d*\.\d*)([eE][-+]?\d{1,3})?$")
_POINT_MAY_GROUP_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_LEADING_ZERO = re.compile(r"0\d")
_NO_BREAK_SPACE = "\u00a0"


class _Loader(yaml.SafeLoader):
    """Reads 1e-3 as a number, and leaves 010, 1:30 and dates as text, not octal, base 60 and dates."""

    yaml_implicit_resolvers = {
        first_letter: [(tag, pattern) for tag, pattern in resolvers if tag not in _SURPRISING_TAGS]
        for first_letter, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, stream: Any) -> None:
        super().__init__(stream)
        self._depth = 0
        self._values = 0
        self._values_in: dict[Node, int] = {}
        """How many values each finished node holds, which is what an alias of it repeats."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        mark = self.peek_event().start_mark
        is_alias = self.check_event(yaml.AliasEvent)
        values_before = self._values

        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise _problem(mark, f"nested more than {MAX_DEPTH} levels deep")
        node: Any = super().compose_node(parent, index)
        self._depth -= 1

        if is_alias and node not in self._values_in:
            raise _problem(mark, "an alias refers to itself")
        self._values += self._values_in[node] if is_alias else 1
        self._values_in[node] = self._values - values_before
        if self._values > MAX_VALUES:
            raise _problem(mark, f"more than {MAX_VALUES:,} values, counting what aliases repeat")

        if is_alias:
            return node
        if isinstance(node, MappingNode):
            _rejoin_numbers_in_mapping(node)
            _refuse_duplicate_keys(node)
        elif isinstance(node, SequenceNode) and node.flow_style:
            _rejoin_numbers_in_list(node)
        return node


def _construct_numeral(_: _Loader, node: ScalarNode) -> Any:
    value = number(node.value)
    if _POINT_MAY_GROUP_THOUSANDS.fullmatch(node.value):
        return Dotted(value)
    typed_as_float = "." in node.value and not isinstance(value, str)
    return float(value) if typed_as_float else value


_Loader.add_implicit_resolver("!numeral", _NUMERAL, list("+-.0123456789"))
_Loader.add_constructor("!numeral", _construct_numeral)


def _problem(mark: Any, text: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=text, problem_mark=mark)


def _characters_between(left: Node, right: Node) -> int:
    return right.start_mark.index - left.end_mark.index


def _comma_between_digits(left: Node, right: Node) -> bool:
    """Whether only a comma parts these, so that they may be the halves of a number such as 500,000."""
    unquoted = all(isinstance(node, ScalarNode) and not node.style for node in (left, right))
    if not unquoted or _characters_between(left, right) != 1:
        return False
    return left.value.replace(",", "").isdecimal() and right.value.isdecimal()


def _joined(left: Node, right: Node) -> ScalarNode:
    return ScalarNode(f"{_TAG}str", f"{left.value},{right.value}", left.start_mark, right.end_mark)


def _rejoin_numbers_in_mapping(mapping: MappingNode) -> None:
    """YAML reads {steps: 500,000} as `steps: 500` and a key `000` with no value."""
    entries: list[tuple[Node, Node]] = []
    for key, value in mapping.value:
        if entries and value.value == "":
            previous_key, previous_value = entries[-1]
            if _comma_between_digits(previous_value, key):
                entries[-1] = (previous_key, _joined(previous_value, key))
                continue
        entries.append((key, value))
    mapping.value = entries


def _refuse_duplicate_keys(mapping: MappingNode) -> None:
    seen: set[str] = set()
    for key, _ in mapping.value:
        if str(key.value) in seen:
            raise _problem(key.start_mark, f"duplicate key {key.value!r}")
        seen.add(str(key.value))


def _rejoin_numbers_in_list(sequence: SequenceNode) -> None:
    """[1,2,3] is a list. [50,000, 100,000] is two numbers. Anything between the two is refused."""
    neighbours = list(itertools.pairwise(sequence.value))
    after_tight_comma = [right for left, right in neighbours if _comma_between_digits(left, right)]
    if not after_tight_comma:
        return
    ambiguous = _problem(
        sequence.start_mark,
        "the commas in this list are ambiguous: put a space after each that separates items, "
        "and write numbers as 0.5 or 1500",
    )

    # No one starts an item with a zero, as in 000, so such a comma lies inside a number.
    commas_group_digits = any(_LEADING_ZERO.match(item.value) for item in after_tight_comma)
    if not commas_group_digits:
        other_commas_have_spaces = any(_characters_between(left, right) > 1 for left, right in neighbours)
        if other_commas_have_spaces:
            raise ambiguous
        return

    items = sequence.value[:1]
    for left, right in neighbours:
        if _comma_between_digits(left, right):
            items[-1] = _joined(items[-1], right)
        else:
            items.append(right)
    if any("," in item.value and isinstance(number(item.value), str) for item in items):
        raise ambiguous
    sequence.value = items


def _hints(text: str | bytes, problem: str) -> str:
    """Sentences about the invisible characters that may have caused a problem."""
    hints = ""
    if "'\\t'" in problem:
        hints += " Indent with spaces, not tabs."
    has_no_break_space = (
        _NO_BREAK_SPACE in text if isinstance(text, str) else _NO_BREAK_SPACE.encode() in text
    )
    if has_no_break_space:
        hints += " The file has no-break spaces, as pasted text often does; use ordinary ones."
    return hints


def parse(text: str | bytes, origin: str) -> Any:
    """The value that the text spells. `origin` starts any message."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SidelongError(f"{origin}{line}: {error.problem}.{_hints(text, str(error.problem))}") from error
    except (yaml.YAMLError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise SidelongError(f"{origin}: {reason}. Save the file as UTF-8 text.") from error


def read(path: Path) -> dict[str, Any]:
    """An experiment file's keys and values."""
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

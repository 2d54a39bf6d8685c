"""Which classes of different data sets are the same class."""

import re
from collections.abc import Sequence

from sidelong import catalog
from sidelong.errors import SidelongError
from sidelong.streams.images.datasets import Dataset

_SAYS_NOTHING = re.compile(r"-?\d+|True|False")


class Classes:
    """An agent's classes, in the order of its outputs.

    Each is called `owner/name`, where the owner is the first data set that had it.
    """

    def __init__(self, known: Sequence[str]) -> None:
        self.names: list[str] = []
        self._owned: dict[str, dict[str, int]] = {}
        """For each owner, the output of each of its classes."""
        self._built_in = set(catalog.DATASETS)
        self._outputs_of_content: dict[str, dict[str, int]] = {}
        """For each data set's digest, the output of each of its classes."""
        for name in known:
            self._append(name)

    def add(self, label: str, data: Dataset, built_in: bool, same: bool | str | None) -> list[int]:
        """The output for each class of a data set. Classes that are new are appended.

        Args:
            label: The data set's name in results.
            same: Its `same_classes` key.
        """
        owner = _owner(label)
        if built_in:
            self._built_in.add(owner)
        own = self._own(label, data)
        same_content = self._outputs_of_content.get(data.digest, {})
        others = {other: self._matches(other, data) for other in self._owned if other != owner}
        others = {other: matches for other, matches in others.items() if matches}

        if same is False:
            # With others in view, `false` is about them, as when a file is run again on its own agent.
            if own and not others and not same_content:
                raise SidelongError(
                    f"tasks.same_classes: an earlier data set is also called {label}; give this one a `name`."
                )
            outputs = own
        elif same is None and same_content:
            outputs = same_content | own
        else:
            outputs = self._shared(label, data, own, others, same) | own

        for name in data.classes:
            if name not in outputs:
                outputs[name] = self._append(f"{owner}/{name}")
        self._outputs_of_content.setdefault(data.digest, outputs)
        return [outputs[name] for name in data.classes]

    def _append(self, full_name: str) -> int:
        owner, _, name = full_name.partition("/")
        self._owned.setdefault(owner, {})[name] = len(self.names)
        self.names.append(full_name)
        return len(self.names) - 1

    def _own(self, label: str, data: Dataset) -> dict[str, int]:
        """The classes that a data set of the same name has given already, perhaps by their numbers."""
        outputs = {full_name: output for output, full_name in enumerate(self.names)}
        found = {}
        for name, saved in zip(data.classes, data.saved_labels, strict=True):
            spellings = [f"{_owner(label)}/{name}", f"{label}/{name}"]
            if not _SAYS_NOTHING.fullmatch(name):
                spellings.append(f"{label}/{saved}")
            if known := [outputs[spelling] for spelling in spellings if spelling in outputs]:
                found[name] = known[0]
        return found

    def _matches(self, owner: str, data: Dataset) -> dict[str, int]:
        """The data set's classes that an owner has too, in the same letter case if possible."""
        owned = self._owned[owner]
        spare = {name.casefold(): output for name, output in owned.items() if name not in data.classes}
        found = {}
        for name in data.classes:
            if name in owned:
                found[name] = owned[name]
            elif name.casefold() in spare:
                found[name] = spare.pop(name.casefold())
        return found

    def _shared(
        self,
        label: str,
        data: Dataset,
        own: dict[str, int],
        others: dict[str, dict[str, int]],
        same: bool | str | None,
    ) -> dict[str, int]:
        """The outputs of other data sets that this one takes, from each owner's matching classes."""
        if isinstance(same, str):
            others = {owner: matches for owner, matches in others.items() if owner == _owner(same)}
        if same is None:
            others = {
                owner: matches for owner, matches in others.items() if self._may_share(owner, label, data)
            }
        elif not others and not own and (self.names or isinstance(same, str)):
            which = f"called {same} " if isinstance(same, str) else ""
            raise SidelongError(f"tasks.same_classes: no earlier data set {which}has any label of {label}.")
        shared: dict[str, int] = {}
        for owner, matches in others.items():
            for name, output in matches.items():
                if name in own:
                    continue
                if shared.setdefault(name, output) != output:
                    raise SidelongError(
                        f"tasks: the label {name!r} of {label} could mean {self.names[shared[name]]} or "
                        f"{self.names[output]}. Say whose classes it has, as in `same_classes: {owner}`, or "
                        "give it `same_classes: false`."
                    )
                speaks_for_itself = name in self._owned[owner] and not _SAYS_NOTHING.fullmatch(name)
                if same is None and not speaks_for_itself:
                    raise SidelongError(
                        f"tasks: the label {name!r} of {label} may or may not mean {self.names[output]}. "
                        f"Give {label} `same_classes: true` if the labels of both mean the same classes, or "
                        "`same_classes: false` if not."
                    )
        return shared

    def _may_share(self, owner: str, label: str, data: Dataset) -> bool:
        """A built-in data set's classes are its own, unless a user's data set has exactly its labels."""
        built_in = [name in self._built_in for name in (owner, _owner(label))]
        if not any(built_in):
            return True
        return not all(built_in) and self._owned[owner].keys() == set(data.classes)


def _owner(label: str) -> str:
    """The first slash of a class's full name ends its owner."""
    return label.replace("/", "+")

"""Every built-in part by name, and the one way that parts are loaded, ours and users' alike.

Nothing heavy is imported here, so that listing parts and rejecting a file are instant.
"""

import importlib
import os
import re
import sys
from dataclasses import dataclass, field
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from sidelong.errors import SidelongError, cause, suggestion

if TYPE_CHECKING:
    from sidelong.methods.base import Method

Domain = Literal["rl", "images"]


@dataclass(frozen=True)
class Part:
    path: str
    summary: str
    options: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments that the name stands for."""


def _method(path: str, summary: str) -> Part:
    return Part(f"sidelong.methods.{path}", summary)


METHODS: dict[str, Part] = {
    "side-tuning": _method("side_tuning:SideTuning", "A frozen base blended with one side network per task"),
    "bayesian-pruning": _method(
        "bayesian_pruning:BayesianPruning", "One variational expert per task, pruned by signal-to-noise ratio"
    ),
    "scratch": _method("plain:Scratch", "A new network for each task"),
    "fine-tuning": _method("plain:FineTuning", "One network, trained on with no protection"),
    "feature-extraction": _method(
        "plain:FeatureExtraction", "A new head per task on the base's frozen encoder"
    ),
    "joint": _method("plain:Joint", "One network trained on all tasks so far: the ceiling"),
    "l2": _method("regularisers:L2", "Stays near the last task's weights"),
    "ewc": _method("regularisers:EWC", "Online elastic weight consolidation"),
    "si": _method("regularisers:SI", "Synaptic intelligence"),
    "imm": _method("imm:IMM", "Incremental moment matching, by mean or mode"),
    "lwf": _method("rehearsal:LwF", "Learning without forgetting"),
    "replay": _method("rehearsal:Replay", "Replays stored examples; in RL, clones the earlier behaviour"),
    "der-replay": _method("rehearsal:DarkReplay", "DER++: replays stored examples with their logits"),
    "packnet": _method("packnet:PackNet", "Gives each task a share of one network's weights"),
    "progressive": _method("progressive:Progressive", "A new column per task, fed by the earlier ones"),
    "streaming-lda": _method("closed_form:StreamingLDA", "Class means with one covariance"),
    "identifier-only": _method(
        "closed_form:IdentifierOnly", "The subspace identifier as a classifier, with no experts"
    ),
}

NETWORKS: dict[str, Part] = {
    "mlp": Part(
        "sidelong.models.encoders:mlp",
        "Dense layers: 64-64 for policies, on one-hot cells in MiniGrid; 800-800 for images",
    ),
    "mlp-small": Part("sidelong.models.encoders:mlp", "An mlp whose first layer has 16 units", {"width": 16}),
    "conv": Part("sidelong.models.encoders:conv", "Three convolutions: 16, 32 and 64 channels in MiniGrid"),
    "conv-small": Part("sidelong.models.encoders:conv", "A conv with half the channels", {"width": 8}),
}

IDENTIFIERS: dict[str, Part] = {
    "subspace": Part(
        "sidelong.agent.identifiers.subspace:Subspace",
        "Probabilistic PCA for each class or cluster; the default for images and vectors",
    ),
    "mixture": Part(
        "sidelong.agent.identifiers.mixture:Mixture",
        "A mixture of categorical grids; the default in MiniGrid",
    ),
    "autoencoder": Part(
        "sidelong.agent.identifiers.autoencoder:Autoencoder", "The identifier paper's sigmoid autoencoder"
    ),
}


def _vision(name: str, summary: str) -> Part:
    return Part("sidelong.streams.images.datasets:torchvision_data", summary, {"name": name})


DATASETS: dict[str, Part] = {
    "digits": Part("sidelong.streams.images.datasets:digits", "8x8 digits in scikit-learn; no download"),
    "mnist": _vision("MNIST", "28x28 digits (LeCun, Cortes and Burges)"),
    "fashion-mnist": _vision("FashionMNIST", "28x28 clothing (Zalando Research)"),
    "kmnist": _vision("KMNIST", "28x28 Kuzushiji characters (Clanuwat et al.)"),
    "cifar-10": _vision("CIFAR10", "32x32 colour photographs, 10 classes (Krizhevsky)"),
    "cifar-100": _vision("CIFAR100", "32x32 colour photographs, 100 classes (Krizhevsky)"),
}

_SYNONYMS = {"der++": "der-replay", "derpp": "der-replay", "slda": "streaming-lda"}


def is_import_path(name: str) -> bool:
    module, colon, attribute = name.partition(":")
    return bool(colon and attribute) and all(word.isidentifier() for word in module.split("."))


def spelling(name: str, known: dict[str, Any]) -> str | None:
    """The known name that differs from `name` only in case and separators, if any."""

    def bare(word: str) -> str:
        return "".join(letter for letter in word.lower() if letter not in "-_ ")

    wanted = bare(_SYNONYMS.get(name.lower(), name))
    return next((word for word in known if bare(word) == wanted), None)


def canonical(name: str, known: dict[str, Any]) -> str:
    """`name` as the catalogue spells it, or unchanged if it is an import path."""
    found = name if is_import_path(name) else spelling(name, known)
    if found is None:
        raise ValueError(
            f"unknown name {name!r}.{suggestion(name, known)} Choose from {', '.join(known)}, "
            "or give your own as module:Name"
        )
    return found


def imported(path: str) -> Any:
    """The object at `module:Name`."""
    module, _, attribute = path.partition(":")
    if module.partition(".")[0] in sys.stdlib_module_names:
        raise SidelongError(
            f"cannot import {path!r}: {module} is a module of the standard library; rename yours"
        )
    try:
        return getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise SidelongError(f"cannot import {path!r}: {cause(error)}") from error


def trusted(path: str) -> Any:
    """As `imported`, for a path in an agent's file: it must name a part of Sidelong's or the user's."""
    module = path.partition(":")[0]
    _check_is_own(module, path)
    found = imported(path)
    _check_is_own(getattr(found, "__module__", None) or "builtins", path)  # It may only be imported there.
    return found


def _check_is_own(module: str, path: str) -> None:
    """Users' code lies outside the installed libraries, or in one that says it extends Sidelong."""
    package = module.partition(".")[0]
    if module.startswith("sidelong.methods.") or package in os.environ.get("SIDELONG_TRUST", "").split(","):
        return
    if package not in ("sidelong", "__main__", *sys.stdlib_module_names):
        spec = find_spec(package)
        if spec is None:
            raise SidelongError(f"cannot import {path!r}: there is no module named {package!r}")
        places = spec.submodule_search_locations or [spec.origin or ""]
        if not any({"site-packages", "dist-packages"} & set(Path(place).parts) for place in places):
            return
        libraries = metadata.packages_distributions().get(package, [])
        needs = [need for library in libraries for need in metadata.requires(library) or []]
        if any(re.match(r"sidelong(?![\w.-])", need, re.IGNORECASE) for need in needs):
            return
    raise SidelongError(
        f"the agent names {path}, which is neither a part of Sidelong's nor your own code. "
        f"If you trust the agent and {package} is yours, set SIDELONG_TRUST={package}."
    )


def find(name: str, known: dict[str, Any]) -> Part:
    return known.get(name) or Part(name, "")


def build(name: str, known: dict[str, Any], *arguments: Any, **options: Any) -> Any:
    """Call the part with this name or import path."""
    part = find(name, known)
    return imported(part.path)(*arguments, **(part.options | options))


def method_class(name: str, vet: bool = False) -> "type[Method]":
    """The method with this name or import path. With `vet`, the name comes from an agent's file."""
    if name in METHODS:
        return imported(METHODS[name].path)
    found = trusted(name) if vet else imported(name)
    if not (isinstance(found, type) and issubclass(found, imported("sidelong.methods.base:Method"))):
        raise SidelongError(f"method: {name} is not a subclass of sidelong.Method")
    return found

"""Every built-in part by name, and the one way that parts are loaded, ours and users' alike.

Nothing heavy is imported here, so that listing parts and rejecting a file are instant.
"""

import importlib
import sys
from dataclasses import dataclass, field
from typing import Any, Literal

from sidelong.errors import SidelongError, cause, suggestion

Domain = Literal["rl", "images"]


@dataclass(frozen=True)
class Part:
    path: str
    summary: str
    options: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments that the name stands for."""


@dataclass(frozen=True)
class MethodPart(Part):
    reads: tuple[str, ...] = ()
    """The method's own settings that affect learning."""
    first: tuple[str, ...] | None = None
    """Those that the first stage reads, or None if it is plain training, which methods share."""
    rl_reads: tuple[str, ...] = ()
    """Those that it also reads in RL."""
    finish: tuple[str, ...] = ()
    """Settings applied after learning, so that sweeping them trains once."""
    routed: bool = False
    """Whether each task has its own expert, and so an identifier."""
    domains: tuple[Domain, ...] = ("rl", "images")


def _method(path: str, summary: str, **traits: Any) -> MethodPart:
    return MethodPart(f"sidelong.methods.{path}", summary, **traits)


_IMAGES = ("images",)

METHODS: dict[str, MethodPart] = {
    "side-tuning": _method(
        "side_tuning:SideTuning",
        "A frozen base blended with one side network per task",
        reads=("side",),
        routed=True,
    ),
    "bayesian-pruning": _method(
        "bayesian_pruning:BayesianPruning",
        "One variational expert per task, pruned by signal-to-noise ratio",
        reads=("bayes",),
        rl_reads=("side",),
        first=("bayes",),
        finish=("prune", "prune_by"),
        routed=True,
    ),
    "scratch": _method("plain:Scratch", "A new network for each task", routed=True),
    "fine-tuning": _method("plain:FineTuning", "One network, trained on with no protection"),
    "feature-extraction": _method(
        "plain:FeatureExtraction", "The base's frozen bottom under a new top per task", routed=True
    ),
    "joint": _method("plain:Joint", "One network trained on all tasks so far: the ceiling"),
    "l2": _method("regularisers:L2", "Stays near the last task's weights", reads=("l2",)),
    "ewc": _method(
        "regularisers:EWC",
        "Online elastic weight consolidation",
        reads=("ewc",),
        first=("ewc.samples",),
    ),
    "si": _method(
        "regularisers:SI",
        "Synaptic intelligence",
        reads=("si",),
        first=("si.damping",),
        domains=_IMAGES,
    ),
    "imm": _method(
        "imm:IMM",
        "Incremental moment matching, by mean or mode",
        reads=("imm.l2", "imm.drop", "imm.rate"),
        first=(),
        finish=("imm.merge", "imm.alpha"),
        domains=_IMAGES,
    ),
    "lwf": _method("rehearsal:LwF", "Learning without forgetting", reads=("lwf",), domains=_IMAGES),
    "replay": _method(
        "rehearsal:Replay",
        "Replays stored examples; in RL, clones the earlier behaviour",
        reads=("replay",),
        first=("replay.size",),
    ),
    "der-replay": _method(
        "rehearsal:DarkReplay",
        "DER++: replays stored examples with their logits",
        reads=("replay", "der"),
        first=("replay.size",),
        domains=_IMAGES,
    ),
    "packnet": _method(
        "packnet:PackNet",
        "Gives each task a share of one network's weights",
        reads=("packnet",),
        first=("packnet",),
        routed=True,
    ),
    "progressive": _method(
        "progressive:Progressive", "A new column per task, fed by the earlier ones", routed=True
    ),
    "streaming-lda": _method(
        "closed_form:StreamingLDA", "Class means with one covariance", first=(), domains=_IMAGES
    ),
    "identifier-only": _method(
        "closed_form:IdentifierOnly",
        "The subspace identifier as a classifier, with no experts",
        first=(),
        domains=_IMAGES,
    ),
}

NETWORKS: dict[str, Part] = {
    "mlp": Part(
        "sidelong.models.encoders:mlp",
        "Dense layers: 64-64 for policies, on one-hot cells in MiniGrid; 800-800 for images",
    ),
    "mlp-small": Part("sidelong.models.encoders:mlp", "An mlp with 16 units at the bottom", {"width": 16}),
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
    if module.partition(".")[0] in sys.stdlib_module_names:  # An agent's file must not name os:system.
        raise SidelongError(
            f"cannot import {path!r}: {module} is a module of the standard library; rename yours"
        )
    try:
        return getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise SidelongError(f"cannot import {path!r}: {cause(error)}") from error


def find(name: str, known: dict[str, Any]) -> Part:
    return known.get(name) or Part(name, "")


def build(name: str, known: dict[str, Any], *arguments: Any, **options: Any) -> Any:
    """Call the part with this name or import path."""
    part = find(name, known)
    return imported(part.path)(*arguments, **(part.options | options))


def method_traits(name: str) -> MethodPart:
    """What a method reads. A user's method is taken to read every method's settings."""
    if name in METHODS:
        return METHODS[name]
    keys = {key.partition(".")[0] for part in METHODS.values() for key in part.reads + part.finish}
    reads = (*sorted(keys), "options")
    routed = bool(getattr(imported(name), "routed", False))
    return MethodPart(name, "", reads=reads, first=reads, routed=routed)

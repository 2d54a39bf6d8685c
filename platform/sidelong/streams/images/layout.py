"""Finding the parts and classes in a folder of images, as downloads and people lay them out."""

import itertools
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from sidelong.errors import SidelongError
from sidelong.streams.images.labels import tidy
from sidelong.streams.images.parts import PART_WORDS, TRAINING

_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx", "icon\r", "@eadir", "__pycache__", "$recycle.bin"}
_NOTE_NAMES = {"readme", "license", "licence"}
_NOTE_SUFFIXES = {".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".xmp", ".aae"}
_UNLABELLED = "unlabelled"
_ROLES = PART_WORDS | dict.fromkeys(
    ("pred", "predict", "prediction", "predictions", "inference", "unlabeled", "unlabelled"), _UNLABELLED
)
_FILLER = re.compile(r"(data)?(sets?)?(images?|imgs?)?$")

Labelled = list[tuple[Path, str]]
"""Image files, each with its class."""


@dataclass(frozen=True)
class Layout:
    parts: dict[str, Labelled]
    left_out: list[Path]
    """Folders and images beside the parts that have no labels."""


def read_layout(folder: Path, class_folders: str | None = None) -> Layout:
    """`class_folders` is the key of that name."""
    top = _unwrapped(folder, class_folders)
    if _holds_parts(top):
        return _parts_of_classes(top, class_folders)
    classes = _folders(top)
    if classes and all(_holds_parts(each) or _holds_only_training(each) for each in classes):
        if class_folders != "outer" and any(map(_holds_class_folders, classes)):
            raise SidelongError(
                f"{top} holds several data sets, such as {classes[0].name}. List each under `tasks`, or add "
                "`class_folders: outer` if they are the classes."
            )
        return _classes_of_parts(top)
    return Layout({TRAINING: _labelled(top, class_folders)}, [])


def holds_images(folder: Path) -> bool:
    return any(map(_is_image, _files(folder)))


def _entries(folder: Path) -> list[Path]:
    """What a folder holds, less hidden files, system files and notes."""

    def matters(path: Path) -> bool:
        name = path.name.lower()
        note = name in _NOTE_NAMES or path.suffix.lower() in _NOTE_SUFFIXES
        return not name.startswith(".") and name not in _SYSTEM_FILES and (not note or path.is_dir())

    return sorted(filter(matters, folder.iterdir()), key=lambda path: unicodedata.normalize("NFC", path.name))


def _folders(folder: Path) -> list[Path]:
    return [path for path in _entries(folder) if path.is_dir()]


def _is_image(path: Path) -> bool:
    return Image.registered_extensions().get(path.suffix.lower()) in Image.OPEN


def _loose_images(folder: Path) -> list[Path]:
    return [path for path in _entries(folder) if not path.is_dir() and _is_image(path)]


def _files(folder: Path) -> Iterator[Path]:
    for path in _entries(folder):
        yield from _files(path) if path.is_dir() else [path]


def _names_inside(folder: Path) -> set[str]:
    return {tidy(path.name).casefold() for path in _folders(folder)}


def _unwrapped(folder: Path, class_folders: str | None = None) -> Path:
    """The folder inside any that only wrap it, as unpacking an archive leaves them."""
    inside = _folders(folder)
    if len(inside) != 1 or _loose_images(folder):
        return folder
    (only,) = inside
    deeper = _folders(only)
    is_a_class = not deeper or (len(deeper) == 1 and bool(_loose_images(only)))
    named_a_class = class_folders == "outer" and not _role(only) and not _holds_class_folders(only)
    return folder if is_a_class or named_a_class else _unwrapped(only, class_folders)


def _words(folder: Path) -> list[str]:
    """Such as ["seg", "train"] from seg_train, SegTrain2 or "seg trainset"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", folder.name).lower()
    words = (_FILLER.sub("", word) for word in re.findall(r"[^\W\d_]+", spaced))
    return [word for word in words if word]


def _role(folder: Path) -> str | None:
    """The part that a folder's name suggests."""
    return next((_ROLES[word] for word in _words(folder) if word in _ROLES), None)


def _are_counterparts(training: Path, other: Path) -> bool:
    """Whether two folders are parts of one data set, and not classes such as bullet_train and test_tube."""
    first, second = ([word for word in _words(each) if word not in _ROLES] for each in (training, other))
    return first == second or bool(_names_inside(_unwrapped(training)) & _names_inside(_unwrapped(other)))


def _holds_parts(folder: Path) -> bool:
    roles = {path: _role(path) for path in _folders(folder)}
    training = [path for path, role in roles.items() if role == TRAINING]
    others = [path for path, role in roles.items() if role and role != TRAINING]
    if any(_are_counterparts(*pair) for pair in itertools.product(training, others)):
        return True
    return len(training) == 1 and all(roles.values()) and bool(_folders(training[0]))


def _holds_only_training(folder: Path) -> bool:
    return [_words(path) for path in _entries(folder)] in ([["train"]], [["training"]])


def _holds_class_folders(folder: Path) -> bool:
    """Whether a folder has a training part that is itself divided."""
    return any(_role(path) == TRAINING and _folders(path) for path in _folders(folder))


def _parts_of_classes(top: Path, class_folders: str | None) -> Layout:
    """train/cat, test/cat."""
    training = next(path for path in _folders(top) if _role(path) == TRAINING)
    classes = _names_inside(_unwrapped(training, class_folders))
    chosen, left_out = {TRAINING: training}, _loose_images(top)
    for path in _folders(top):
        if path == training:
            continue
        role, inside = _role(path), _names_inside(_unwrapped(path, class_folders))
        is_a_part = role in PART_WORDS.values()
        if not inside & classes and not (is_a_part and len(inside) > 1):
            left_out.append(path)
        elif not role or not is_a_part:
            raise SidelongError(
                f"{path} has class folders, but is no training, validation or test part. Move its images "
                "into one of those, or move it away."
            )
        elif chosen.setdefault(role, path) != path:
            raise SidelongError(f"{chosen[role]} and {path.name} are both {role} parts; keep one.")
    parts = {role: _labelled(_unwrapped(path, class_folders), class_folders) for role, path in chosen.items()}
    return Layout({role: _spelt_as(parts[TRAINING], part) for role, part in parts.items()}, left_out)


def _spelt_as(training: Labelled, part: Labelled) -> Labelled:
    """test/Cat belongs with train/cat, unless there is a train/Cat too."""
    names = {label for _, label in training}
    spellings = {name.casefold(): name for name in sorted(names)}
    return [(file, name if name in names else spellings.get(name.casefold(), name)) for file, name in part]


def _classes_of_parts(top: Path) -> Layout:
    """cat/train, cat/test."""
    parts: dict[str, Labelled] = {TRAINING: []}
    for folder in _class_folders(top):
        for path in _entries(folder):
            role = _role(path) if path.is_dir() else None
            if not role or role == _UNLABELLED:
                raise SidelongError(f"{path} is in no training, validation or test part; move it into one.")
            parts.setdefault(role, []).extend(_images_of(path, folder.name))
    return Layout(parts, [])


def _class_folders(folder: Path) -> list[Path]:
    if loose := _loose_images(folder):
        raise SidelongError(f"{loose[0]} is in no class: put each image in a folder named for its class.")
    if not (found := _folders(folder)):
        raise SidelongError(f"{folder} has no class folders.")
    return found


def _images_of(folder: Path, name: str) -> Labelled:
    if not (files := list(_files(folder))):
        raise SidelongError(f"{folder}: class {name!r} has no images.")
    return [(file, tidy(name)) for file in files]


def _labelled(folder: Path, class_folders: str | None) -> Labelled:
    """A folder of class folders."""
    classes = _class_folders(folder)
    if class_folders == "inner":
        classes = [inner for outer in classes for inner in _class_folders(_unwrapped(outer))]
    elif class_folders is None:
        _refuse_two_levels(classes)
    return [image for each in classes for image in _images_of(each, each.name)]


def _refuse_two_levels(outer: list[Path]) -> None:
    """day/cat, day/dog, dusk/cat and dusk/dog could be two classes either way."""
    first_with: dict[str, Path] = {}
    for folder in outer:
        if _loose_images(folder):
            continue
        inside = sorted(_names_inside(_unwrapped(folder)))
        repeated = [name for name in inside if first_with.setdefault(name, folder) != folder]
        if len(repeated) > 1:
            other = first_with[repeated[0]]
            raise SidelongError(
                f"{folder.parent}: the classes could be {other.name} and {folder.name}, or the folders in "
                f"them, such as {repeated[0]} and {repeated[1]}. Add `class_folders: outer` or "
                "`class_folders: inner`, or name the outer folders train and test."
            )

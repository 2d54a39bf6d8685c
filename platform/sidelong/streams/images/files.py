"""Users' image folders and .npz files, as arrays."""

import unicodedata
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from sidelong.errors import SidelongError, cause
from sidelong.streams.images.arrays import conform

MIXED_SIZE = 32
LARGEST_KEPT_SIDE = 128
_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx", "icon\r", "@eadir"}
_NOTES = {".txt", ".md", ".csv", ".json", ".xml", ".yaml", ".yml", ".xmp", ".aae"}


def read_npz(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path) as arrays:
            return dict(arrays)
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        hint = " Save text labels with .astype(str)." if "Object arrays" in str(error) else ""
        raise SidelongError(f"{path} cannot be read as an .npz file: {cause(error)}.{hint}") from error


def _entries(folder: Path) -> list[Path]:
    visible = (p for p in folder.iterdir() if p.name[0] != "." and p.name.lower() not in _SYSTEM_FILES)
    kept = (path for path in visible if path.is_dir() or path.suffix.lower() not in _NOTES)
    return sorted(kept, key=lambda path: unicodedata.normalize("NFC", path.name))


def _files(folder: Path) -> Iterator[Path]:
    for path in _entries(folder):
        yield from _files(path) if path.is_dir() else [path]


def _labelled(folder: Path) -> list[tuple[Path, str]]:
    found = []
    for entry in _entries(folder):
        if not entry.is_dir():
            raise SidelongError(f"{entry} is in no class: put each image in a folder named for its class.")
        files = list(_files(entry))
        if not files:
            raise SidelongError(f"{entry}: class {entry.name!r} has no images.")
        found += [(file, entry.name) for file in files]
    if not found:
        raise SidelongError(f"{folder} has no class folders.")
    return found


def _open(path: Path) -> Image.Image:
    """The image upright, in 8 bits, with white behind any transparency."""
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise SidelongError(f"{path} is not a readable image: {cause(error)}") from error
    if image.mode == "F":
        raise SidelongError(f"{path} has floating-point pixels, whose range is unknown; save it in 8 bits.")
    if image.mode.startswith("I"):
        return Image.fromarray((np.asarray(image) // 257).astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image


def read_folder(folder: Path, size: int | None) -> dict[str, np.ndarray]:
    """A folder of class folders, or `train` and `test` (or `val`) folders of them."""
    names = {entry.name.lower(): entry for entry in _entries(folder)}
    parts = {"": folder}
    if "train" in names and names.keys() <= {"train", "test", "val", "valid", "validation"}:
        tests = [names[name] for name in ("test", "val", "valid", "validation") if name in names]
        parts = {"_train": names["train"]} | ({"_test": tests[0]} if tests else {})
    files = {part: _labelled(path) for part, path in parts.items()}
    sizes = {_open(path).size for found in files.values() for path, _ in found} if not size else set()
    width, height = size or MIXED_SIZE, size or MIXED_SIZE
    if len(sizes) == 1 and max(max(sizes)) <= LARGEST_KEPT_SIDE:
        width, height = sizes.pop()
    images = {
        part: np.stack([conform(_open(path), (height, width, 3)) for path, _ in found])
        for part, found in files.items()
    }
    grey = all((array == array[..., :1]).all() for array in images.values())
    arrays = {f"x{part}": array[..., 0] if grey else array for part, array in images.items()}
    return arrays | {f"y{part}": np.array([label for _, label in found]) for part, found in files.items()}

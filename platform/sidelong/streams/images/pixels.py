"""Resizing and turning uint8 images, [H, W] or [H, W, C], and changing their channels."""

from collections.abc import Callable

import numpy as np
from PIL import Image

Size = tuple[int, int]
"""Height and width."""


def _through_pillow(image: np.ndarray, change: Callable[[Image.Image], Image.Image]) -> np.ndarray:
    if image.shape[2:] in ((), (3,)):
        return np.asarray(change(Image.fromarray(image)))
    # Pillow would take a second or fourth channel for transparency, and has no mode for more.
    return np.stack([_through_pillow(channel, change) for channel in np.moveaxis(image, 2, 0)], 2)


def resized(image: np.ndarray, size: Size) -> np.ndarray:
    height, width = size
    return _through_pillow(image, lambda each: each.resize((width, height), Image.Resampling.BILINEAR))


def rotated(image: np.ndarray, angle: float) -> np.ndarray:
    return _through_pillow(image, lambda each: each.rotate(angle, Image.Resampling.BILINEAR))


def greyed(image: np.ndarray) -> np.ndarray:
    return _through_pillow(image, lambda each: each.convert("L"))


def opaque(image: np.ndarray) -> np.ndarray:
    """An image [H, W, 2] or [H, W, 4] with white behind its transparency, or black if white would hide it."""
    colours, opacity = image[..., :-1], image[..., -1]
    if opacity.any():  # Some programs leave an unused fourth channel at zero.
        invisible_on_white = (colours[opacity > 0] == 255).all()
        background = Image.new("RGBA", opacity.shape[::-1], "black" if invisible_on_white else "white")
        composite = Image.alpha_composite(background, Image.fromarray(image).convert("RGBA"))
        colours = np.asarray(composite)[..., : colours.shape[2]]
    return colours[..., 0] if colours.shape[2] == 1 else colours


def each_image(
    images: np.ndarray, change: Callable[[np.ndarray], np.ndarray], shape: tuple[int, ...]
) -> np.ndarray:
    """[N, ...] -> [N, *shape]."""
    result = np.empty((len(images), *shape), np.uint8)
    for row, image in enumerate(images):
        result[row] = change(image)
    return result


def describe(shape: tuple[int, ...]) -> str:
    """Such as "28x28 grey"."""
    channels = shape[2] if len(shape) > 2 else 1
    kind = {1: "grey", 3: "colour"}.get(channels, f"{channels}-channel")
    return f"{shape[0]}x{shape[1]} {kind}"

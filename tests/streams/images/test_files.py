import struct
import unicodedata
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sidelong import SidelongError
from sidelong.streams.images.datasets import digits
from support import plan


def read(name, **keys):
    (data,) = plan({"tasks": {"dataset": name, **keys}})[0].worker_data.datasets.values()
    return data


@pytest.fixture
def photos():
    root = Path("my photos")
    for name, grey in ((unicodedata.normalize("NFD", "café"), 40), ("tea", 200)):
        (root / name / "more").mkdir(parents=True)
        image = Image.new("L", (20, 30), grey)
        image.save(root / name / "a.png")
        image.convert("RGB").resize((50, 40)).save(root / name / "b é.JPG")
        image.convert("RGBA").save(root / name / "more" / "c.tiff")
        image.convert("P").save(root / name / "d.gif")
        Image.fromarray(np.full((9, 9), grey * 257, np.uint16)).save(root / name / "deep.png")
        for stray in (".DS_Store", "Thumbs.db", "._a.png", "notes.txt"):
            (root / name / stray).write_text("not an image")
    (root / "__MACOSX").mkdir()
    return root


def test_a_folder_as_people_keep_it(photos):
    data = read(str(photos))
    assert data.classes == ("café", "tea")
    assert (data.train_images.shape, data.test_images.shape) == ((8, 32, 32), (2, 32, 32))
    assert np.abs(data.train_images - np.array([40, 200])[data.train_labels][:, None, None]).max() <= 1


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda root: (root / "tea" / "torn.png").write_bytes((root / "tea" / "a.png").read_bytes()[:50]),
            "torn.png is not a readable image",
        ),
        (lambda root: (root / "juice").mkdir(), "class 'juice' has no images"),
        (lambda root: (root / "tea" / "a.png").rename(root / "a.png"), "a.png is in no class"),
    ],
)
def test_nothing_in_a_folder_is_silently_skipped(photos, spoil, message):
    spoil(photos)
    with pytest.raises(SidelongError, match=message):
        read(str(photos))


DIGITS = digits()["x"][:12]
COLOUR = np.stack([DIGITS, DIGITS[::-1], 255 - DIGITS], 3)
INK = (DIGITS > 100).astype(np.uint8) * 255


def in_files(root, images, suffix=".png"):
    """Each image is an array, a Pillow image or a file's bytes."""
    for row, image in enumerate(images):
        path = Path(root, "ab"[row % 2], f"{row:02}{suffix}")
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(image, bytes):
            path.write_bytes(image)
        else:
            (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path)
    return read(root)


def deep_colour_png(image):
    """Pillow cannot write 16-bit colour."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in image)
    header = struct.pack(">2I5B", 8, 8, 16, 2, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", header)
        + chunk(b"IDAT", zlib.compress(rows))
        + chunk(b"IEND", b"")
    )


def deep_colour_tiff(image, compressed):
    pixels = image.astype("<u2").tobytes()
    strip = zlib.compress(pixels) if compressed else pixels
    tags = {
        256: 8,
        257: 8,
        258: 16,
        259: 8 if compressed else 1,
        262: 2,
        273: 122,
        277: 3,
        278: 8,
        279: len(strip),
    }
    entries = b"".join(struct.pack("<2H2I", tag, 3, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + strip


def bits(images, count):
    return (images / 255 * (2**count - 1)).round().astype(np.uint16)


def converted(images, mode):
    return [Image.fromarray(image).convert(mode, palette=Image.Palette.ADAPTIVE) for image in images]


@pytest.mark.parametrize(
    ("images", "suffix", "clean"),
    [
        pytest.param(DIGITS.astype(np.uint16), ".png", DIGITS, id="8 bits in 16"),
        pytest.param(bits(DIGITS, 12), ".tif", DIGITS, id="12 bits in 16"),
        pytest.param(bits(DIGITS, 16), ".png", DIGITS, id="16 bits"),
        pytest.param(DIGITS.astype(np.int32), ".tif", DIGITS, id="8 bits in 32"),
        pytest.param((DIGITS / 255 * (2**31 - 1)).astype(np.int32), ".tif", DIGITS, id="32 bits"),
        pytest.param((DIGITS / 254.9).astype(np.float32), ".tif", DIGITS, id="floats"),
        pytest.param([*DIGITS[:5], *bits(DIGITS[5:], 12)], ".png", DIGITS, id="two depths"),
        pytest.param(INK > 0, ".png", INK, id="one bit"),
        pytest.param(INK // 255, ".png", INK, id="masks of 0 and 1"),
        pytest.param(converted(COLOUR, "P"), ".png", COLOUR, id="palette"),
        pytest.param(converted(COLOUR, "CMYK"), ".tif", COLOUR, id="CMYK"),
        pytest.param([deep_colour_png(x) for x in bits(COLOUR, 12)], ".png", COLOUR, id="12-bit colour"),
        pytest.param([deep_colour_tiff(x, False) for x in bits(COLOUR, 8)], ".tif", COLOUR, id="raw TIFF"),
        pytest.param([deep_colour_tiff(x, True) for x in bits(COLOUR, 12)], ".tif", COLOUR, id="packed TIFF"),
        pytest.param(np.stack([0 * DIGITS, DIGITS], 3), ".png", 255 - DIGITS, id="black on transparent"),
        pytest.param(np.stack([0 * DIGITS + 255, DIGITS], 3), ".png", DIGITS, id="white on transparent"),
        pytest.param(np.insert(COLOUR, 3, 0, 3), ".png", COLOUR, id="unused alpha"),
    ],
)
def test_files_as_people_save_them_give_the_clean_pixels(images, suffix, clean):
    data, expected = in_files("saved", images, suffix), in_files("clean", clean)
    np.testing.assert_array_equal(data.train_images, expected.train_images)
    np.testing.assert_array_equal(data.test_images, expected.test_images)


def test_one_scale_serves_all_the_files_so_a_dark_one_stays_dark():
    dimmed = np.concatenate([DIGITS[:2] // 20, DIGITS[2:]])
    assert in_files("deep", bits(dimmed, 12)).digest == in_files("clean", dimmed).digest


def test_files_with_an_unusual_range_are_refused_until_it_is_given():
    with pytest.raises(SidelongError, match=r"kelvin: pixels run from.*pixel_range: \[0, 4\]"):
        in_files("kelvin", (DIGITS / 255 * 4).astype(np.float32), ".tif")
    assert read("kelvin", pixel_range=[0, 4]).digest == in_files("clean", DIGITS).digest


def test_a_stack_of_pages_is_not_cut_to_its_first():
    in_files("stacks", DIGITS)
    first, *rest = map(Image.fromarray, DIGITS)
    first.save("stacks/a/stack.tif", save_all=True, append_images=rest)
    with pytest.raises(SidelongError, match=r"stack\.tif has several pages"):
        read("stacks")

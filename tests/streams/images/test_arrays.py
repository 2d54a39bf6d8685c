import numpy as np
import pytest

from sidelong import SidelongError
from sidelong.streams.images.datasets import digits
from support import plan


def read(name, **keys):
    (data,) = plan({"tasks": {"dataset": name, **keys}})[0].worker_data.datasets.values()
    return data


IMAGES = np.random.default_rng(0).integers(256, size=(20, 6, 6), dtype=np.uint8)
LABELS = np.arange(20) % 2


@pytest.mark.parametrize(
    ("arrays", "classes"),
    [
        ({"x": IMAGES / 255, "y": LABELS * 7 + 3}, ("3", "10")),
        ({"X": IMAGES[:, None].astype(float), "Y": LABELS[:, None] * 1.0}, ("0", "1")),
        ({"images": IMAGES[..., None], "labels": np.array(["cat", "dog "])[LABELS]}, ("cat", "dog")),
        ({"x": IMAGES, "y": np.array([b"9", b"10"])[LABELS]}, ("9", "10")),
    ],
)
def test_npz_files_give_the_clean_result(arrays, classes):
    np.savez("clean.npz", x=IMAGES, y=LABELS)
    np.savez("as saved.npz", **arrays)
    clean, data = read("clean.npz"), read("as saved.npz")
    assert data.classes == classes
    assert (data.train_images == clean.train_images).all()
    assert (data.test_labels == clean.test_labels).all()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (
            {"x": np.where(np.arange(20)[:, None, None] == 7, np.nan, IMAGES), "y": LABELS},
            "image 7 holds NaN",
        ),
        ({"x": IMAGES, "y": LABELS[:5]}, "20 images need one label each"),
        ({"x": IMAGES - 100.0, "y": LABELS}, "pixels run from"),
        ({"x": IMAGES, "y": LABELS.astype(object)}, "astype"),
        ({"x": IMAGES // 32 - 3.0, "y": LABELS}, "pixels run from -3 to 4"),
        ({"x": IMAGES, "y": np.ones((20, 2))}, "not one-hot"),
        ({"x": IMAGES, "y": LABELS * 5, "classes": ["a", "b", "c"]}, "lists 3 classes"),
        ({"x": IMAGES, "y": LABELS, "classes": ["crane", "crane"]}, "2 labels the name 'crane'"),
        ({"a": IMAGES}, "expected x and y"),
        (
            {"x_train": IMAGES, "y_train": LABELS, "x_test": IMAGES, "y_test": LABELS + 1},
            "class '2' has no training images",
        ),
    ],
)
def test_bad_npz_files_are_named(arrays, message):
    np.savez("bad.npz", **arrays)
    with pytest.raises(SidelongError, match=f"bad.npz.*{message}"):
        read("bad.npz")


DIGITS = digits()["x"][:200]
PAIRS = np.arange(200) % 2
COLOUR = np.stack([DIGITS, DIGITS[::-1], 255 - DIGITS], 3)


def saved(x, y=PAIRS, keys=None, **more):
    np.savez("saved.npz", x=x, y=y, **more)
    return read("saved.npz", **(keys or {}))


def with_value(images, value, where=(0, 0, 0)):
    changed = images.copy()
    changed[where] = value
    return changed


def differing_pixels(first, second, tolerance=0):
    assert first.shape == second.shape
    assert (first.train_labels == second.train_labels).all()
    pairs = (first.train_images, second.train_images), (first.test_images, second.test_images)
    return sum((np.abs(a.astype(int) - b) > tolerance).sum() for a, b in pairs)


@pytest.mark.parametrize(
    "images",
    [
        pytest.param(with_value(DIGITS / 255, 1.0001), id="one overshoot"),
        pytest.param(with_value(DIGITS / 255, -1e-4), id="one undershoot"),
        pytest.param(with_value(DIGITS / 255, 200), id="one stray value"),
        pytest.param(with_value(DIGITS * 1.0, 255.4), id="overshoot of 255"),
        pytest.param(np.select([DIGITS == 0, DIGITS == 255], [-0.02, 1.03], DIGITS / 255), id="ringing"),
        pytest.param((DIGITS / 255).astype(np.float16), id="float16"),
        pytest.param(DIGITS / 127.5 - 1, id="-1 to 1"),
        pytest.param(DIGITS / 255 - 0.5, id="centred"),
        pytest.param((DIGITS.astype(int) - 128).astype(np.int8), id="int8"),
        pytest.param(DIGITS.astype(np.uint16), id="8 bits in 16"),
        pytest.param(with_value(DIGITS.astype(np.uint16), 65535), id="a hot pixel"),
        pytest.param((DIGITS / 255 * 1023).round().astype(np.uint16), id="10 bits in 16"),
        pytest.param((DIGITS / 255 * 4095).round().astype(">u2"), id="12 bits in 16"),
        pytest.param(DIGITS.astype(np.uint16) * 257, id="16 bits"),
        pytest.param(DIGITS.astype(np.uint32) * 0x01010101, id="32 bits"),
        pytest.param(DIGITS.reshape(200, 64), id="flat rows"),
        pytest.param(np.moveaxis(DIGITS, 0, -1), id="images last"),
        pytest.param(np.stack([DIGITS, np.full_like(DIGITS, 255)], 3), id="grey and opaque"),
    ],
)
def test_pixels_as_people_save_them_are_the_clean_ones(images):
    assert differing_pixels(saved(images), saved(DIGITS)) <= 1


@pytest.mark.parametrize("kind", [bool, np.uint8, np.int64, np.float32])
def test_bilevel_images_are_black_and_white(kind):
    ink = DIGITS > 100
    assert differing_pixels(saved(ink.astype(kind)), saved(ink.astype(np.uint8) * 255)) == 0


def test_dim_whole_numbers_are_left_as_they_are():
    assert saved((DIGITS // 16).astype(float)).train_images.max() == 15


@pytest.mark.parametrize(
    ("images", "pixel_range"),
    [
        pytest.param((DIGITS / 255 - 0.13) / 0.31, [-0.13 / 0.31, 0.87 / 0.31], id="standardised"),
        pytest.param(DIGITS / 255 - 0.3, [-0.3, 0.7], id="mean removed"),
        pytest.param(DIGITS / 255**2, [0, 1 / 255], id="divided twice"),
        pytest.param(DIGITS / 255 * 3.7, [0, 3.7], id="physical units"),
        pytest.param(with_value(DIGITS.astype(int) * 16, 65535, (..., 0, 0)), [0, 4080], id="a dead pixel"),
    ],
)
def test_an_unusual_range_is_refused_until_it_is_given(images, pixel_range):
    with pytest.raises(SidelongError, match="pixel_range"):
        saved(images)
    data, clean = saved(images, keys={"pixel_range": pixel_range}), saved(DIGITS)
    assert (data.train_images[:, 1:] == clean.train_images[:, 1:]).all()


@pytest.mark.parametrize(
    ("unscaled", "culprit"), [(slice(7, 8), "image 7 lies"), (slice(150, 200), "image 0 and")]
)
def test_images_on_two_scales_are_refused(unscaled, culprit):
    with pytest.raises(SidelongError, match=culprit):
        saved(with_value(DIGITS / 255, DIGITS[unscaled], unscaled))


def test_parts_of_different_types_each_have_their_scale():
    data = saved(DIGITS / 255, x_test=DIGITS, y_test=PAIRS)
    assert (data.train_images == DIGITS).all()
    assert (data.test_images == DIGITS).all()


@pytest.mark.parametrize(
    ("images", "keys"),
    [
        (np.moveaxis(COLOUR, 3, 1), {}),
        (np.insert(COLOUR, 3, 255, 3), {}),
        (np.moveaxis(np.insert(COLOUR / 255, 3, 255, 3), 3, 1), {}),
        (COLOUR.reshape(200, -1), {"shape": [8, 8, 3]}),
        (np.moveaxis(COLOUR, 3, 1).reshape(200, -1), {"shape": [3, 8, 8]}),
    ],
    ids=["channels first", "RGBA", "RGBA first", "flat", "flat planes"],
)
def test_colour_as_people_save_it(images, keys):
    assert differing_pixels(saved(images, keys=keys), saved(COLOUR)) == 0
    if keys:
        with pytest.raises(SidelongError, match=r"flat rows of 192 values.*`shape"):
            saved(images)


def test_a_channel_that_may_be_transparency_is_asked_about():
    ink = (DIGITS > 100).astype(np.uint8) * 255
    drawings = np.stack([0 * ink, 0 * ink, 0 * ink, ink], 3)
    with pytest.raises(SidelongError, match="transparency: true"):
        saved(drawings)
    on_white = saved(np.stack([255 - ink] * 3, 3))
    assert differing_pixels(saved(drawings, keys={"transparency": True}), on_white) == 0
    assert saved(drawings, keys={"transparency": False}).shape == (8, 8, 4)


@pytest.mark.parametrize("bands", [4, 13])
def test_every_band_is_resized_as_a_grey_image_would_be(bands):
    data = saved(np.stack([DIGITS] * bands, 1), keys={"size": 12})
    grey = saved(DIGITS, keys={"size": 12})
    assert data.shape == (12, 12, bands)
    assert (data.train_images == grey.train_images[..., None]).all()


@pytest.mark.parametrize(
    ("labels", "names", "classes"),
    [
        (np.eye(2)[PAIRS], {}, ("0", "1")),
        (PAIRS[None], {}, ("0", "1")),
        (PAIRS, {"classes": ["dog", "cat"]}, ("dog", "cat")),
        (PAIRS + 1, {"class_names": [b"dog", b"cat"]}, ("dog", "cat")),
        (PAIRS * 2, {"classes": ["dog", "owl", "cat"]}, ("dog", "cat")),
        (np.array(["dog", "cat"])[PAIRS], {"classes": ["dog", "cat"]}, ("dog", "cat")),
    ],
)
def test_labels_and_class_names_as_people_save_them(labels, names, classes):
    data = saved(DIGITS, labels, **names)
    assert data.classes == classes
    assert differing_pixels(data, saved(DIGITS)) == 0


@pytest.mark.parametrize(
    "names",
    [
        "x_train y_train x_val y_val x_test y_test",
        "trainX trainY validX validY testX testY",
        "training_images training_labels validation_images validation_labels test_images test_labels",
        "train_set_x train_set_y dev_set_x dev_set_y test_set_x test_set_y",
    ],
)
def test_each_part_is_found_under_its_usual_names(names):
    parts = [array[rows] for rows in np.split(np.arange(200), [120, 150]) for array in (DIGITS, PAIRS)]
    np.savez("parts.npz", **dict(zip(names.split(), parts, strict=True)))
    data = read("parts.npz")
    assert (data.train_images == DIGITS[:120]).all()
    assert (data.validation_images == DIGITS[120:150]).all()
    assert (data.test_images == DIGITS[150:]).all()


def test_a_validation_part_stands_in_for_an_unlabelled_test_part():
    data = saved(DIGITS, x_val=DIGITS[:10], y_val=PAIRS[:10], x_test=DIGITS[:4])
    assert (len(data.train_images), len(data.validation_images), len(data.test_images)) == (200, 0, 10)
    assert "left out x_test" in data.remarks


def test_arrays_saved_without_names_are_images_and_labels():
    np.savez("plain.npz", DIGITS, PAIRS)
    assert differing_pixels(read("plain.npz"), saved(DIGITS)) == 0

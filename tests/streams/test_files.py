import pickle
import struct
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import torchvision
from PIL import Image

from sidelong import SidelongError, catalog
from sidelong.streams.images.arrays import from_arrays
from sidelong.streams.images.datasets import fetch
from support import plan


def read(name):
    (data,) = plan({"tasks": {"dataset": name}})[0].supplies.datasets.values()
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


def test_kmnist_is_read_from_its_files_and_a_failed_download_says_where_to_put_them(monkeypatch):
    monkeypatch.setenv("SIDELONG_DATA", "data")
    monkeypatch.setattr(torchvision.datasets.KMNIST, "mirrors", [Path("nowhere").resolve().as_uri() + "/"])
    with pytest.raises(SidelongError, match=r"train-images-idx3-ubyte.* in data/KMNIST/raw"):
        fetch("KMNIST")
    for part in ("train", "t10k"):
        Path(f"data/KMNIST/raw/{part}-images-idx3-ubyte").write_bytes(
            struct.pack(">4i", 0x803, 20, 6, 6) + IMAGES.tobytes()
        )
        Path(f"data/KMNIST/raw/{part}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2i", 0x801, 20) + bytes(LABELS.tolist())
        )
    assert (fetch("KMNIST")["x_test"] == IMAGES).all()

    # A script with no `__main__` guard runs once, and its process is spared torch.
    Path("script.py").write_text(
        "import sys\nfrom sidelong import catalog\nprint('begun')\n"
        "print(catalog.build('kmnist', catalog.DATASETS)['x_test'].sum(), 'torch' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "script.py"], text=True)
    assert printed.split() == ["begun", str(IMAGES.sum()), "False"]


def test_a_data_folder_that_cannot_be_made_gets_the_same_advice(monkeypatch):
    Path("taken").touch()
    monkeypatch.setenv("SIDELONG_DATA", "taken")
    with pytest.raises(SidelongError, match="in taken/KMNIST/raw"):
        read("kmnist")


@pytest.mark.parametrize(
    ("name", "kind"),
    [("cifar-10", torchvision.datasets.CIFAR10), ("cifar-100", torchvision.datasets.CIFAR100)],
)
def test_cifar_is_read_from_its_files(name, kind, monkeypatch):
    monkeypatch.setenv("SIDELONG_DATA", "data")
    monkeypatch.setattr(
        torchvision.datasets.cifar, "check_integrity", lambda *_: True
    )  # These files are made up.
    folder, rows = Path("data", kind.base_folder), np.repeat(np.array([[1, 2, 3]] * 4, np.uint8), 1024, 1)
    folder.mkdir(parents=True)
    for file, _ in kind.train_list + kind.test_list:
        (folder / file).write_bytes(pickle.dumps({"data": rows, "labels": [0, 1, 0, 1]}))
    (folder / kind.meta["filename"]).write_bytes(pickle.dumps({kind.meta["key"]: ["a", "b"]}))
    data = from_arrays(fetch(**catalog.DATASETS[name].options), name)
    assert data.shape == (32, 32, 3)
    assert (data.test_images == [1, 2, 3]).all()

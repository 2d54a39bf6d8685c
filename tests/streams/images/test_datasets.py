import pickle
import struct
import subprocess
import sys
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
    (data,) = plan({"tasks": {"dataset": name}})[0].worker_data.datasets.values()
    return data


IMAGES = np.random.default_rng(0).integers(256, size=(20, 6, 6), dtype=np.uint8)
LABELS = np.arange(20) % 2


def test_kmnist_is_read_from_its_files_and_a_failed_download_says_where_to_put_them(monkeypatch):
    monkeypatch.setenv("SIDELONG_DATA", "data")
    monkeypatch.setattr(torchvision.datasets.KMNIST, "mirrors", [Path("nowhere").resolve().as_uri() + "/"])
    with pytest.raises(SidelongError, match=r"train-images-idx3-ubyte.* in \S*data/KMNIST/raw"):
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
    with pytest.raises(SidelongError, match=r"in \S*taken/KMNIST/raw"):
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


def test_a_folder_with_a_built_in_name_is_not_passed_over():
    for label in "ab":
        Path("digits", label).mkdir(parents=True)
        for row in range(3):
            Image.fromarray(IMAGES[row]).save(f"digits/{label}/{row}.png")
    with pytest.raises(SidelongError, match=r"Write \./digits for the folder"):
        read("digits")
    assert read("./digits").classes == ("a", "b")

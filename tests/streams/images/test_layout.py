from pathlib import Path

import pytest
from PIL import Image

from sidelong import SidelongError
from support import plan

PETS = ("cat", "dog")


def read(folders, **keys):
    """`folders` has the number of images in each. A * in its path stands for each of the pets."""
    for pattern, count in folders.items():
        for folder in {Path("data", pattern.replace("*", pet)) for pet in PETS}:
            folder.mkdir(parents=True, exist_ok=True)
            for number in range(count):
                Image.new("L", (4, 4), 100 + number).save(folder / f"{number}.png")
    (data,) = plan({"tasks": {"dataset": "data", **keys}})[0].worker_data.datasets.values()
    return data


def counts(data):
    return [len(labels) for labels in (data.train_labels, data.validation_labels, data.test_labels)]


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ({"Training/*": 5, "Testing/*": 2}, [10, 0, 4]),
        ({"train/*": 5, "val/*": 1, "test/*": 2}, [10, 2, 4]),
        ({"TRAIN/*": 5, "valid/*": 1}, [10, 0, 2]),
        ({"training_set/*": 5, "test_set/*": 2, "single_prediction": 1}, [10, 0, 4]),
        ({"TrainImages/*": 5, "testset2/*": 2}, [10, 0, 4]),
        ({"train_augmented/*": 5, "final test/*": 2}, [10, 0, 4]),
        ({"archive/pets/*": 5}, [8, 0, 2]),
        ({"archive/train/*": 5, "archive/test/*": 2, "archive": 1}, [10, 0, 4]),
        ({"seg_train/seg_train/*": 5, "seg_test/seg_test/*": 2, "seg_pred/seg_pred": 3}, [10, 0, 4]),
        ({"train/*": 5}, [8, 0, 2]),
        ({"train/*": 5, "test": 3}, [8, 0, 2]),
        ({"train/*": 5, "test/unknown": 3, "val/*": 2}, [10, 0, 4]),
        ({"train/*/images": 5, "val/images": 3}, [8, 0, 2]),
        ({"train/*": 5, "test/Cat": 2, "test/DOG": 2}, [10, 0, 4]),
        ({"*/train": 5, "*/val": 1, "*/test": 2}, [10, 2, 4]),
        ({"train/*": 5, "test/*": 2, "data/train/*": 5, "data/test/*": 2}, [10, 0, 4]),
    ],
    ids=lambda value: " ".join(map(str, value)),
)
def test_a_layout_as_it_is_downloaded_gives_its_classes_and_parts(folders, expected):
    data = read(folders)
    assert data.classes == PETS
    assert counts(data) == expected


@pytest.mark.parametrize(
    "folders",
    [
        ("car", "train"),
        ("bullet_train", "test_tube"),
        ("car/red", "train/diesel", "train/steam"),
        ("owl",),
    ],
)
def test_classes_are_not_taken_for_parts_or_wrappers(folders):
    classes = tuple(dict.fromkeys(folder.partition("/")[0] for folder in folders))
    assert read(dict.fromkeys(folders, 3)).classes == classes


def test_what_has_no_labels_is_named_as_left_out():
    assert "left out test (no labels)" in read({"train/*": 5, "test": 3}).remarks


def test_two_levels_that_could_each_be_the_classes_are_asked_about():
    folders = {"day/*": 5, "dusk/*": 5}
    with pytest.raises(SidelongError, match="class_folders: inner"):
        read(folders)
    assert read(folders, class_folders="outer").classes == ("day", "dusk")
    inner = read(folders, class_folders="inner")
    assert (inner.classes, counts(inner)) == (PETS, [16, 0, 4])


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ({"train": 5, "test1": 2}, "is in no class"),
        ({"train/*": 5, "test/*": 2, "extra/*": 2}, "extra has class folders"),
        ({"train/*": 5, "val/*": 2, "valid/*": 2}, "both validation parts"),
        ({"train/*": 5, "test/*": 2, "test": 1}, "is in no class"),
        ({"train/*": 5, "test/*": 2, "test/owl": 2}, "'owl' has no training images"),
        ({"a/train/*": 3, "a/test/*": 1, "b/train/*": 3, "b/test/*": 1}, "several data sets"),
    ],
)
def test_a_layout_that_would_lose_or_mislabel_images_is_refused(folders, message):
    with pytest.raises(SidelongError, match=message):
        read(folders)

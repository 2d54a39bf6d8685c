import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sidelong import SidelongError
from sidelong.config.variant import Settings
from sidelong.streams.images import library
from sidelong.streams.images.curriculum import Library, curriculum
from sidelong.streams.images.datasets import digits
from support import train

IMAGES, LABELS = digits().values()
NAMES = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])
RESNET = {"torchvision": "resnet18"}


def build(tasks, known=(), pixels=None, **settings):
    """The curriculum, and its data sets by their digests."""
    used = {}
    return curriculum(Settings(tasks=tasks, **settings), Library(Path(), used), known, pixels), used


def save(name, labels=LABELS, rows=slice(None), **more):
    """Each name has images of its own."""
    np.savez(name, x=(IMAGES * (1 - len(name) / 100)).astype(np.uint8)[rows], y=labels[rows], **more)
    return {"dataset": f"{name}.npz"}


def photos(root, *sizes):
    random = np.random.default_rng(0)
    for label in "ab":
        Path(root, label).mkdir(parents=True)
        for number, size in enumerate(2 * sizes):
            noise = random.integers(256, size=(*size, 3), dtype=np.uint8)
            Image.fromarray(noise).save(f"{root}/{label}/{number}.bmp")
    return {"dataset": root}


def test_data_sets_with_the_same_names_have_the_same_classes_and_nothing_is_forgotten():
    tasks = [save("day", NAMES[LABELS]), save("evening", classes=NAMES)]
    trained = train({"tasks": tasks, "method": "streaming-lda"})
    assert len(trained.agent.classes) == 10
    assert trained.score("none", 0) > 0.9
    assert trained.score("none", 1) > 0.9


def test_only_the_names_in_common_are_shared():
    made, _ = build(
        [
            save("day", NAMES[LABELS], LABELS < 2),
            save("dusk", LABELS - 1, np.isin(LABELS, (1, 2)), classes=NAMES[1:3]),
        ]
    )
    assert made.classes == ("day/one", "day/zero", "dusk/two")
    assert [task.allowed for task in made.tasks] == [(0, 1), (0, 2)]


@pytest.mark.parametrize(
    ("first", "second"),
    [(LABELS, LABELS), (LABELS > 4, LABELS > 4), (NAMES[LABELS], np.char.upper(NAMES)[LABELS])],
    ids=["numbers", "booleans", "letter case"],
)
def test_labels_that_may_or_may_not_be_the_same_are_asked_about(first, second):
    day, dusk, count = save("day", first), save("dusk", second), len(set(first))
    with pytest.raises(SidelongError, match=r"Give dusk `same_classes: true`"):
        build([day, dusk])
    assert len(build([day, dusk | {"same_classes": True}])[0].classes) == count
    assert len(build([day, dusk | {"same_classes": False}])[0].classes) == 2 * count


def test_the_same_names_can_be_kept_apart():
    tasks = [save("day", NAMES[LABELS]), save("dusk", NAMES[LABELS]) | {"same_classes": False}]
    made, _ = build(tasks)
    assert len(made.classes) == 20
    assert build(tasks, known=made.classes)[0].tasks == made.tasks


def test_numbers_that_do_not_overlap_and_one_data_set_under_two_names_need_no_choice():
    assert len(build([save("jan", rows=LABELS < 5), save("march", rows=LABELS >= 5)])[0].classes) == 10
    assert len(build(["digits", {"dataset": "digits", "name": "turned", "rotate": [90]}])[0].classes) == 10


def test_built_in_data_sets_keep_their_own_classes_unless_one_is_named():
    known = [f"{name}/{number}" for name in ("mnist", "fashion-mnist") for number in range(10)]
    assert len(build(["digits"], known)[0].classes) == 30
    mine = save("mine")
    with pytest.raises(SidelongError, match="may or may not mean mnist/0"):
        build([mine], known)
    with pytest.raises(SidelongError, match="could mean mnist/0 or fashion-mnist/0"):
        build([mine | {"same_classes": True}], known)
    assert build([mine | {"same_classes": "fashion-mnist"}], known)[0].tasks[0].allowed == tuple(
        range(10, 20)
    )
    with pytest.raises(SidelongError, match="no earlier data set called kmnist"):
        build([mine | {"same_classes": "kmnist"}], known)


@pytest.mark.parametrize("names", [{}, {"classes": NAMES}], ids=["numbers", "named since"])
def test_an_agents_classes_keep_their_outputs(names):
    made, _ = build([save("photos", rows=LABELS < 3, **names)], known=["photos/2", "photos/0"])
    assert made.tasks[0].allowed == (1, 2, 0)
    assert len(made.classes) == 3


def test_classes_are_chosen_by_name_or_by_number():
    made, _ = build([save("day", classes=NAMES) | {"classes": [[0, "one"], ["nine"]]}])
    assert [task.name for task in made.tasks] == ["day zero+one", "day nine"]


def three_parts():
    parts = {"train": slice(1000), "val": slice(1000, 1300), "test": slice(1300, None)}
    arrays = {
        f"{role}_{part}": array[rows] for part, rows in parts.items() for role, array in digits().items()
    }
    np.savez("parts.npz", **arrays)
    return {"dataset": "parts.npz"}


@pytest.mark.parametrize(
    ("split", "scored"), [("test", slice(1300, None)), ("validation", slice(1000, 1300))]
)
def test_a_validation_part_is_scored_on_when_validating_and_never_joins_another_part(split, scored):
    made, used = build([three_parts()], evaluation={"split": split})
    view, (data,) = made.tasks[0].source, used.values()
    np.testing.assert_array_equal(view.load(data, scored=False)[0], IMAGES[:1000])
    np.testing.assert_array_equal(view.load(data, scored=True)[0], IMAGES[scored])


def test_a_tasks_own_validation_images_are_turned_and_labelled_as_its_others():
    made, used = build([three_parts() | {"rotate": [90]}], known=["other/owl"])
    view, (data,) = made.tasks[0].source, used.values()
    assert view.has_validation(data)
    images, outputs = view.load_validation(data)
    np.testing.assert_array_equal(images, np.rot90(IMAGES[1000:1300], axes=(1, 2)))
    np.testing.assert_array_equal(outputs, LABELS[1000:1300] + 1)


def test_a_validation_part_that_serves_as_the_test_part_is_not_tuned_on():
    tasks = [save("day", rows=slice(600), x_val=IMAGES[600:], y_val=LABELS[600:])]
    made, used = build(tasks, evaluation={"split": "validation"})
    view, (data,) = made.tasks[0].source, used.values()
    assert not view.has_validation(data)
    assert len(view.load(data, scored=False)[0]) + len(view.load(data, scored=True)[0]) == 600


def test_a_view_is_known_by_its_data_and_not_by_its_path():
    def identity(name):
        return repr(build([{"dataset": name}])[0].tasks[0].source)

    photos("here", (6, 6))
    shutil.copytree("here", "else/where")
    assert identity("here") == identity("else/where")
    Image.new("RGB", (6, 6)).save("here/a/0.bmp")
    assert identity("here") != identity("else/where")


def test_each_data_set_has_one_line_of_notes():
    np.savez("pets.npz", x=IMAGES[:30] / 255, y=np.arange(30) // 20, classes=["cat", "dog"])
    made, _ = build([{"dataset": "pets.npz", "classes": [[name]]} for name in ("cat", "dog")])
    assert made.notes == (
        "pets: 2 classes (cat: 16, dog: 8); 24 training, 6 test images, 8x8 grey; "
        "pixels scaled from [0, 1]; a fifth held out for testing",
    )


@pytest.mark.parametrize(
    ("sizes", "base", "kept"),
    [
        ([(300, 260), (240, 250)], None, (32, 32)),
        ([(300, 260), (240, 250)], "edges", (32, 32)),
        ([(300, 260), (240, 250)], RESNET, (224, 224)),
        ([(300, 260)], RESNET | {"size": 96}, (96, 96)),
        ([(300, 260)], {"timm": "vit_tiny_patch16_384"}, (300, 260)),
        ([(150, 150)], RESNET, (150, 150)),
    ],
)
def test_photos_do_not_shrink_before_a_base_enlarges_them(sizes, base, kept):
    assert build([photos("photos", *sizes)], base=base)[0].shape.inputs.shape == (*kept, 3)


def test_photos_do_not_shrink_to_a_first_data_set_under_a_base_nor_on_their_way_to_an_agents_size():
    tasks = [photos("small", (8, 8)), photos("large", (160, 160))]
    assert build(tasks, base=RESNET)[0].shape.inputs.shape == (160, 160, 3)
    (data,) = build(tasks[1:], pixels=(160, 160, 3))[1].values()
    assert data.train_images.std() > 70  # Of uniform noise, which resizing would smooth.


def test_too_many_photos_for_a_base_are_refused_with_a_size_that_fits(monkeypatch):
    monkeypatch.setattr(library, "MOST_BYTES", 4 * 3 * 100**2)
    task = photos("photos", (230, 230))
    with pytest.raises(SidelongError, match="`size: 100` to fit"):
        build([task], base=RESNET)
    assert build([task | {"size": 224}], base=RESNET)[0].shape.inputs.shape == (224, 224, 3)

import numpy as np
import pytest
import torch
from torch.nn import functional

from sidelong.agent.agent import Agent
from sidelong.learners.image_lesson import cross_entropy
from sidelong.locations import data_folder
from sidelong.models.distributions import Categorical
from sidelong.runner.domains import Images
from sidelong.shapes import Inputs, Shape
from support import DIGITS, plan, train


def test_cross_entropy_matches_torch_on_the_allowed_classes():
    outputs, labels = torch.randn(6, 5), torch.randint(3, (6,))
    classes = Categorical(Shape(Inputs("vector", (1,)), "classes", 5), [0, 1, 2])
    ours = cross_entropy(outputs, labels, classes, torch.tensor([0.1, 0.1, 0.1, 0, 0]))
    torch.testing.assert_close(ours, functional.cross_entropy(outputs[:, :3], labels, label_smoothing=0.3))


@pytest.mark.parametrize("identifier", ["subspace", "autoencoder"])
def test_an_images_prediction_is_independent_of_its_batch_and_earns_the_reported_score(identifier):
    document = DIGITS | {"identifier": identifier}
    trained, (data,) = train(document), plan(document)[0].worker_data.datasets.values()
    agent = trained.agent
    together = agent.classify(data.test_images)
    for row in range(0, len(data.test_images), 9):
        alone = agent.classify(data.test_images[row])
        assert (alone.choice[0], alone.task[0]) == (together.choice[row], together.task[row])
    right = together.choice == data.test_labels
    assert right[data.test_labels < 5].mean() == pytest.approx(trained.score("inferred", 0))
    assert trained.score("batch") == trained.score("oracle") >= trained.score("inferred") > 0.9
    entropy, _ = agent.uncertainty(data.test_images)
    assert entropy[~right].mean() > entropy[right].mean()
    assert not agent.classify(np.random.default_rng(0).integers(256, size=(50, 8, 8))).known.any()


def test_a_pruning_sweep_trains_once_and_saves_real_bytes():
    trained = train(DIGITS | {"network": "mlp", "steps": 256, "sweep": {"prune": [0, 0.95]}})
    stages, measures = trained.results.stages.query("stage == 2"), trained.results.measures
    identifier = measures.query("measure == 'identifier_bytes' and stage == 2").value.iloc[0]
    dense, sparse = stages.bytes - identifier
    assert dense == 8 * (800 * 800 + 800 * 10) + 4 * (810 + 800)
    assert sparse < dense / 10
    assert stages.seconds.nunique() == 1
    assert len(trained.data) == pytest.approx(
        trained.results.stages.query("prune == 0.95").bytes.sum(), rel=0.02
    )


def test_validation_images_come_from_the_training_set_and_are_not_trained_on():
    planner, (trial,) = plan({"tasks": "digits", "evaluation": {"split": "validation"}})
    (data,), view = planner.worker_data.datasets.values(), trial.curriculum.tasks[0].source
    learn, score, whole = (
        {image.tobytes() for image in images}
        for images in (view.load(data, False)[0], view.load(data, True)[0], data.train_images)
    )
    assert learn | score == whole
    assert not learn & score


def test_streams_cut_shuffle_and_turn():
    planner, (trial,) = plan({"tasks": [{"split": 3}, {"permute": 2}, {"rotate": [90]}]})
    (data,), tasks = planner.worker_data.datasets.values(), trial.curriculum.tasks
    assert [task.name for task in tasks] == [
        "digits 0-3",
        "digits 4-6",
        "digits 7-9",
        "digits",
        "digits shuffle 1",
        "digits at 90°",
    ]
    assert set(tasks[1].source.load(data, True)[1]) == {4, 5, 6}
    order = np.random.RandomState(1).permutation(64)
    assert (
        tasks[4].source.load(data, True)[0].reshape(-1, 64) == data.test_images.reshape(-1, 64)[:, order]
    ).all()
    assert (tasks[5].source.load(data, True)[0] == np.rot90(data.test_images, axes=(1, 2))).all()


def save_colours(path="colours.npz"):
    labels = np.arange(60) % 3
    images = (
        np.random.default_rng(0).integers(60, size=(60, 16, 16, 3))
        + 180 * np.eye(3, dtype=int)[labels][:, None, None]
    )
    np.savez(path, x=images.astype(np.uint8), y=labels)


def test_colour_images_get_a_convolutional_bottom_and_data_sets_can_be_listed():
    save_colours()
    trained = train({"tasks": ["colours.npz", "digits"], "steps": 2000, "train": {"batch": 32}})
    assert any(isinstance(module, torch.nn.Conv2d) for module in trained.learned.experts[0].modules())
    assert trained.agent.classes[2:4] == ["colours/2", "digits/0"]
    assert trained.score("inferred", 0) == 1


@pytest.mark.parametrize("library", ["timm", "torchvision"])
def test_a_pretrained_backbone_is_the_frozen_base(library):
    import timm
    import torchvision

    model = timm.create_model("resnet18") if library == "timm" else torchvision.models.resnet18()
    torch.save(model.state_dict(), "weights.pt")
    save_colours()
    trained = train(
        {
            "tasks": "colours.npz",
            "base": {library: "resnet18", "weights": "weights.pt", "size": 32},
            "steps": 1000,
        }
    )
    assert torch.equal(trained.agent.agent.base.inner.model.conv1.weight, model.conv1.weight)
    assert trained.score("inferred") == 1


@pytest.mark.parametrize(("name", "folder"), [("mnist", "MNIST"), ("fashion-mnist", "FashionMNIST")])
def test_real_data_is_learned(name, folder):
    if not (data_folder() / folder).is_dir():
        pytest.skip(f"{folder} is not under SIDELONG_DATA")
    assert train(DIGITS | {"tasks": {"dataset": name, "classes": [[0, 1], [7, 8]]}}).score("inferred") > 0.96


def test_images_go_to_the_trials_device_even_if_the_agent_has_no_parameters():
    planner, (trial,) = plan({"tasks": "digits", "method": "identifier-only"})
    inputs, labels = Images(trial, planner.worker_data, "meta").identifier_data(
        0, Agent(trial.curriculum.shape), None
    )
    assert inputs.is_meta
    assert labels.is_meta

import pytest

from sidelong.plan import spec


@pytest.mark.parametrize("entry", ["digits", "photos/", "day.npz"])
def test_a_key_can_be_set_on_a_data_set_that_is_listed_by_name_alone(entry):
    (experiment,) = spec.load({"tasks": ["digits", entry]}, {"tasks.1.same_classes": False})[1]
    stream = experiment.variants[0].settings.tasks[1]
    assert (stream.dataset, stream.same_classes) == (entry, False)

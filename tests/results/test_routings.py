import pytest

from sidelong.results.routings import is_label_free, main_routing


@pytest.mark.parametrize(
    ("scored", "main", "label_free"),
    [
        (["none", "oracle", "batch", "inferred"], "inferred", True),
        (["oracle", "none"], "none", True),
        (["oracle", "batch"], "batch", False),
        (["oracle"], "oracle", False),
    ],
)
def test_the_main_routing_needs_a_label_only_if_all_of_them_do(scored, main, label_free):
    assert main_routing(iter(scored)) == main
    assert is_label_free(main) == label_free

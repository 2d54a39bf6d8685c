from hypothesis import example, given
from hypothesis import strategies as st
from mlflow.utils.validation import _validate_metric_name, _validate_param_name

from sidelong.tracking.keys import metric_key, param_key

NAMES = st.lists(st.text(max_size=4) | st.text("a/._+ ", max_size=4), min_size=1, max_size=3).map(tuple)


def test_plain_names_are_kept():
    assert metric_key("score", "none", "MiniGrid-Unlock-v0") == "score/none/MiniGrid-Unlock-v0"
    assert param_key("side", "alpha") == "side.alpha"


@given(st.lists(NAMES, unique=True))
@example([("a/b",), ("a+b",), ("a_b",), ("a.b",), ("a", "b"), ("",), ("_",), ("..",)])
@example([("x" * 300 + "1",), ("x" * 300 + "2",), ("y" * 99,) * 3, ("y" * 99,) * 4])
def test_different_names_get_different_keys_that_mlflow_accepts(names):
    for key_of, validate in ((metric_key, _validate_metric_name), (param_key, _validate_param_name)):
        keys = [key_of(*words) for words in names]
        assert len(set(keys)) == len(names)
        for key in keys:
            validate(key)
            assert len(key) <= 250

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from sidelong.accelerate.repeats import distinct_by_row


@given(arrays(np.int64, array_shapes(min_dims=2, max_dims=2), elements=st.integers(0, 6)))
def test_each_row_is_rebuilt_from_its_distinct_values(indices):
    values, places, counts = distinct_by_row(indices, 7)
    for row, own, place in zip(indices, np.split(values, np.cumsum(counts)[:-1]), places, strict=True):
        assert own.tolist() == sorted(set(row))
        assert own[place].tolist() == row.tolist()

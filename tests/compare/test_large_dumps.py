import tracemalloc

import numpy as np
import pytest

from devprof.compare.dumps.layers import compare_arrays


@pytest.mark.parametrize("order", "CF")
def test_large_arrays_are_compared_in_pieces(order):
    a = np.full((2000, 1000), 1, np.float32, order=order)
    a[0, 0] = 1e6
    b = a.copy()
    b[0, 0] += 8  # the largest error, but within the tolerance
    b[300, 1], b[900, 2], b[1999, 999] = 2, 4, 4
    tracemalloc.start()
    try:
        found = compare_arrays("layer", a, b, 1e-5)
        assert tracemalloc.get_traced_memory()[1] < a.nbytes
    finally:
        tracemalloc.stop()
    assert (found.index, found.max_error) == ((900, 2), 3) and found.detail.startswith("3 of 2,000,000 values")

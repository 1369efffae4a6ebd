"""What numpy saves loads equal, and two arrays differ where they should."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from devprof.compare.dumps.arrays import load_array
from devprof.compare.dumps.layers import compare_arrays, compare_dumps

NUMBERS = arrays.integer_dtypes() | arrays.unsigned_integer_dtypes() | arrays.floating_dtypes()
SHAPES = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)
ORDERS = st.sampled_from("CF")


def reloaded(array, version=None):
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "dump.npy")).open("wb") as file:
            np.lib.format.write_array(file, array, version)
        return load_array(path)


@given(arrays.arrays(NUMBERS | arrays.boolean_dtypes(), SHAPES), ORDERS, st.sampled_from([(1, 0), (2, 0), (3, 0)]))
def test_a_plain_array_loads_equal(array, order, version):
    np.testing.assert_array_equal(reloaded(array.copy(order), version), array, strict=True)


@given(arrays.arrays(NUMBERS, SHAPES), ORDERS, st.sampled_from([None, 0.5, -3]), st.booleans())
def test_records_load_as_data_times_scale(data, order, scale, data_first):
    fields = [("data", data.dtype), ("scale", "<f4") if scale else ("other", "u1")]
    records = np.zeros(data.shape, fields if data_first else fields[::-1], order)
    records["data"] = data
    if scale:
        records["scale"] = scale
    with np.errstate(all="ignore"):
        expected = data.astype("f8") * (scale or 1)
    np.testing.assert_array_equal(reloaded(records), expected, strict=True)


@given(arrays.arrays("<f4", st.integers(0, 30), elements=st.integers(-99, 99)), st.sampled_from([1 << 31, -1 << 31]))
def test_records_of_no_stated_length_load_whole(data, stated):
    header = {"descr": [("data", "<f4"), ("scale", "<f4")], "fortran_order": False, "shape": (stated,)}
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "dump.npy")).open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            file.write(np.stack([data, np.full_like(data, 2)], axis=1).tobytes())
        assert load_array(path).tolist() == [2 * value for value in data]


@pytest.mark.parametrize(
    ("a", "b", "verdict", "index"),
    [
        ([0.0, 1000.0], [5e-6, 1000.005], "same", (1,)),
        ([0.0, 1000.0], [2e-5, 1000.005], "differs", (0,)),
        ([1, 1 << 60], [1, (1 << 60) + 1], "differs", (1,)),
        ([1.0, np.inf], [1.0, np.inf], "same", (0,)),
        ([1.0, np.inf], [1.0, 1e300], "differs", (1,)),
        ([1.0, 2.0], [1.0, np.nan], "nan", (1,)),
        ([1, 2, 3, 4], [[1, 2], [9, 4]], "differs", (1, 0)),
        ([[1, 2]], [[1], [2]], "shape-mismatch", None),
    ],
)
def test_where_two_arrays_differ(a, b, verdict, index):
    for first, second in ((a, b), (b, a)):
        difference = compare_arrays("layer", np.array(first), np.array(second), 1e-5)
        assert (difference.verdict, difference.index) == (verdict, index)


def test_nan_on_both_sides_agrees_with_a_warning(tmp_path):
    np.save(tmp_path / "bad.npy", [1, np.nan])
    np.save(tmp_path / "good.npy", [1, 2.0])
    dumps = {path.stem: path for path in tmp_path.iterdir()}
    result = compare_dumps(dumps, dumps, [], 0)
    assert result.comparison.verdict == "same"
    assert [(finding.code, finding.message) for finding in result.findings] == [("nan", "Both sides hold NaN in bad.")]

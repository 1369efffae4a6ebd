import tracemalloc
from pathlib import Path

import pytest

from devprof.base.files import read_limited
from devprof.errors import InputError


def test_a_small_file_costs_little_whatever_the_limit(tmp_path):
    (tmp_path / "f").write_bytes(b"abc")
    tracemalloc.start()
    try:
        assert read_limited(tmp_path / "f", 1 << 30, "plan") == b"abc"
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("length", [1, 1 << 18, 1_000_001])
def test_the_limit_is_exact(tmp_path, length):
    (tmp_path / "f").write_bytes(b"x" * length)
    assert read_limited(tmp_path / "f", length, "plan") == b"x" * length
    with pytest.raises(InputError, match="larger than"):
        read_limited(tmp_path / "f", length - 1, "plan")


def test_an_endless_file_is_refused():
    with pytest.raises(InputError, match="larger than"):
        read_limited(Path("/dev/zero"), 1 << 20, "plan")

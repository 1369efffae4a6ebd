from hypothesis import given
from hypothesis import strategies as st

from devprof.base import ranges

RANGES = st.lists(st.tuples(st.integers(0, 40), st.integers(1, 12)).map(lambda pair: (pair[0], sum(pair))), max_size=8)


def members(items):
    return [byte for start, end in items for byte in range(start, end)]


@given(RANGES, RANGES)
def test_ranges_behave_as_sets(first, second):
    assert members(ranges.union(first)) == sorted(set(members(first)))
    assert members(ranges.intersection(first, second)) == sorted(set(members(first)) & set(members(second)))
    assert ranges.overlap(first) == len(members(first)) - len(set(members(first)))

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


@given(RANGES, st.lists(st.tuples(st.booleans(), st.integers(0, 50), st.integers(0, 50)), max_size=12))
def test_a_range_set_changes_as_a_set_does(initial, changes):
    actual, expected = ranges.RangeSet(initial), set(members(initial))
    for is_added, start, end in changes:
        given_bytes = set(range(start, end))
        assert members(actual.within(start, end)) == sorted(expected & given_bytes)
        assert actual.length_within(start, end) == len(expected & given_bytes)
        changed = expected | given_bytes if is_added else expected - given_bytes
        assert (actual.add if is_added else actual.remove)(start, end) == len(changed ^ expected)
        expected = changed
        assert list(actual) == ranges.union((byte, byte + 1) for byte in expected)

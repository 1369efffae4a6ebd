"""Sets of bytes, as ranges with a start and an exclusive end."""

from collections.abc import Iterable

Range = tuple[int, int]


def length(ranges: Iterable[Range]) -> int:
    return sum(end - start for start, end in ranges)


def union(ranges: Iterable[Range]) -> list[Range]:
    """The same bytes, as sorted and disjoint ranges."""
    merged: list[Range] = []
    for start, end in sorted(ranges):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def overlap(ranges: Iterable[Range]) -> int:
    """By how much their lengths add up to more than they cover."""
    listed = list(ranges)
    return length(listed) - length(union(listed))


def intersection(first: Iterable[Range], second: Iterable[Range]) -> list[Range]:
    common, reached = [], 0
    for start, end in sorted(union(first) + union(second)):
        if start < min(end, reached):
            common.append((start, min(end, reached)))
        reached = max(reached, end)
    return common

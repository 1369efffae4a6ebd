"""Sets of bytes, as ranges with a start and an exclusive end."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator

Range = tuple[int, int]


def length(ranges: Iterable[Range]) -> int:
    """Returns the sum of the ranges' lengths. A byte that two of them hold counts twice."""
    return sum(end - start for start, end in ranges)


def union(ranges: Iterable[Range]) -> list[Range]:
    """Returns the same bytes as sorted and disjoint ranges."""
    merged: list[Range] = []
    for start, end in sorted(ranges):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def overlap(ranges: Iterable[Range]) -> int:
    """Returns the number of bytes by which the ranges' lengths exceed what they cover together."""
    listed = list(ranges)
    return length(listed) - length(union(listed))


def intersection(first: Iterable[Range], second: Iterable[Range]) -> list[Range]:
    """Returns the bytes that both hold, as sorted and disjoint ranges."""
    others = RangeSet(second)
    return [common for start, end in union(first) for common in others.within(start, end)]


class RangeSet:
    """A set of bytes that can change. It iterates as sorted and disjoint ranges, and finds one by bisection."""

    def __init__(self, ranges: Iterable[Range] = ()) -> None:
        # A start, its end, the next start, and so on. An odd number of them lie at or below each byte of the set.
        self._edges = [edge for start, end in union(ranges) if start < end for edge in (start, end)]

    def __iter__(self) -> Iterator[Range]:
        return zip(self._edges[::2], self._edges[1::2], strict=True)

    def _edges_within(self, start: int, end: int) -> list[int]:
        if start >= end:
            return []
        low, high = bisect_right(self._edges, start), bisect_left(self._edges, end)
        return [start] * (low % 2) + self._edges[low:high] + [end] * (high % 2)

    def within(self, start: int, end: int) -> list[Range]:
        """Returns the parts of the set that lie from `start` to `end`."""
        edges = self._edges_within(start, end)
        return list(zip(edges[::2], edges[1::2], strict=True))

    def length_within(self, start: int, end: int) -> int:
        """Returns the number of bytes from `start` to `end` that are in the set."""
        index = bisect_right(self._edges, start)
        if index < len(self._edges) and start < end <= self._edges[index]:  # the usual case: all inside, or all outside
            return end - start if index % 2 else 0
        edges = self._edges_within(start, end)
        return sum(edges[1::2]) - sum(edges[::2])

    def _assign(self, start: int, end: int, *, is_member: bool) -> None:
        low, high = bisect_left(self._edges, start), bisect_right(self._edges, end)
        places = ((start, low), (end, high))
        self._edges[low:high] = [edge for edge, index in places if bool(index % 2) != is_member]

    def add(self, start: int, end: int) -> int:
        """Adds a range, and returns the number of its bytes that were not in the set."""
        index = bisect_right(self._edges, start)
        if index % 2 and end <= self._edges[index]:  # the usual case in a simulation, which adds a great many
            return 0
        added = max(0, end - start) - self.length_within(start, end)
        if added:
            self._assign(start, end, is_member=True)
        return added

    def remove(self, start: int, end: int) -> int:
        """Removes a range, and returns the number of its bytes that were in the set."""
        removed = self.length_within(start, end)
        if removed:
            self._assign(start, end, is_member=False)
        return removed

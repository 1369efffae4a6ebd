"""Finds the live blocks that keep an allocator from giving freed memory back."""

import bisect
import itertools
from collections import Counter
from collections.abc import Iterable

from devprof.base.ranges import Range, RangeSet
from devprof.capture.records import BlockRecord, StretchRecord
from devprof.capture.snapshot import Snapshot

# What glibc adds to a block on average, and Python to a small object.
BLOCK_OVERHEAD, OBJECT_OVERHEAD = 16, 6


class LiveBlocks:
    """The large blocks of a snapshot and its stretches of small ones, by address."""

    def __init__(self, snapshot: Snapshot) -> None:
        # The end, the start, the live bytes among the allocator's pages, and the stack.
        self._in_order = sorted(
            [(one.start + one.size, one.start, one.bytes, one.stack or 0) for one in snapshot.all(StretchRecord)]
            + [(one.address + one.bytes, one.address, 0, one.stack or 0) for one in snapshot.all(BlockRecord)]
        )

    def pinned(self, pages: RangeSet, extents: Iterable[Range]) -> Counter[int]:
        """Returns the freed bytes of an allocator's `pages` that each stack pins, within some mappings' `extents`.

        A block pins what lies between it and the next one below.
        """
        pinned: Counter[int] = Counter()
        for low, high in extents:
            first = bisect.bisect_right(self._in_order, low, key=lambda live: live[0])
            for end, start, live, stack in itertools.islice(self._in_order, first, None):
                if start >= high:
                    break
                pinned[stack] += max(0, pages.length_within(low, min(end, high)) - live)
                low = end
        return pinned

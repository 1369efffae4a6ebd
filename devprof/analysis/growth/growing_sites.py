"""The sites that gain memory while a program runs, from the monitor's censuses."""

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from devprof.analysis.ledger.heap_profile import ProcessHeapProfile, SiteKey, site_key
from devprof.analysis.stacks.stack_namer import NamedStack
from devprof.capture.parsing import Records
from devprof.capture.records import ChangedStacksRecord, SiteRecord, StackSampleRecord
from devprof.model import GrowingSite

_MOST_SITES = 8
_LEAST_SHARE_OF_FASTEST = 0.05


class _Changes(NamedTuple):
    """The stacks of one process that had changed at some moment. It had none with an id above `last_stack`."""

    seconds: float
    last_stack: int
    changed: list[SiteRecord]


class _History(NamedTuple):
    """What some stacks held at each census."""

    bytes: list[int]
    blocks: list[int]

    @property
    def gain(self) -> int:
        return self.bytes[-1] - self.bytes[0]

    def plus(self, other: "_History") -> "_History":
        return _History(
            list(map(operator.add, self.bytes, other.bytes)), list(map(operator.add, self.blocks, other.blocks))
        )

    def keeps_rising(self) -> bool:
        """Two rises will do, since a vector that doubles has no more. One step and some noise will not."""
        steps = [after - before for before, after in itertools.pairwise(self.bytes)]
        return sum(step > 0 for step in steps) >= 2 and self.gain > 1.2 * max(map(abs, steps))


def _censuses(timeline: Records, pid: int, image: int, end: float) -> list[_Changes]:
    """Those of an image that exec has replaced are left out."""
    censuses, seconds, changed = [], 0.0, list[SiteRecord]()
    for record in timeline.in_order:
        if isinstance(record, StackSampleRecord):
            seconds = record.ms / 1000
        elif isinstance(record, ChangedStacksRecord):
            changed = []
            if (record.pid, record.image) == (pid, image) and seconds <= end:
                censuses.append(_Changes(seconds, record.stacks, changed))
        elif isinstance(record, SiteRecord):
            changed.append(record)
    return censuses


def _histories(censuses: list[_Changes], first: int) -> dict[int, _History]:
    """From the census of the index `first` on, by stack.

    Each census gives only the largest changes, so the first word of an old stack may come late. That is no gain.
    """
    held: dict[int, SiteRecord] = {}
    for census in [*reversed(censuses[first + 1 :]), *censuses[: first + 1]]:
        held |= {record.stack: record for record in census.changed if record.stack}
    for stack, record in held.items():
        if stack > censuses[first].last_stack:
            held[stack] = replace(record, bytes=0, blocks=0)
    histories = {stack: _History([], []) for stack in held}
    for census in censuses[first:]:
        held |= {record.stack: record for record in census.changed if record.stack}
        for stack, history in histories.items():
            history.bytes.append(held[stack].bytes)
            history.blocks.append(held[stack].blocks)
    return histories


def _growing_site(stacks: dict[NamedStack, _History], seconds: float) -> GrowingSite | None:
    """`stacks` are those of one site."""
    whole = functools.reduce(_History.plus, stacks.values())
    if not whole.keeps_rising():
        return None
    stack, fastest = max(stacks.items(), key=lambda item: item[1].gain)
    more_blocks = fastest.blocks[-1] - fastest.blocks[0]
    return GrowingSite(
        site=stack.as_site(whole.bytes[-1], whole.blocks[-1]),
        bytes_per_second=round(whole.gain / seconds, 1),
        bytes_each=round(fastest.gain / more_blocks) if more_blocks > 1 else None,
        stack=tuple(frame.function for frame in stack.frames[: (stack.site or 0) + 1]),
    )


def _growing_in_process(
    timeline: Records, holdings: ProcessHeapProfile, start: float, end: float
) -> Iterator[GrowingSite]:
    if holdings.profile is None:
        return
    censuses = _censuses(timeline, holdings.profile.header.pid, holdings.profile.header.image, end)
    first = max(0, sum(census.seconds <= start for census in censuses) - 1)
    if not censuses or censuses[-1].seconds <= censuses[first].seconds:
        return
    by_site: dict[SiteKey, dict[NamedStack, _History]] = defaultdict(dict)
    for number, history in _histories(censuses, first).items():
        stack = holdings.namer.named_by_id(number)
        stacks = by_site[site_key(stack.as_site(0, 0))]
        stacks[stack] = stacks[stack].plus(history) if stack in stacks else history
    for stacks in by_site.values():
        site = _growing_site(stacks, censuses[-1].seconds - censuses[first].seconds)
        if site and site.site.function:
            yield site


def growing_sites(
    timeline: Records, holdings: Iterable[ProcessHeapProfile], start: float, end: float
) -> tuple[GrowingSite, ...]:
    """Between two moments, the fastest first."""
    sites = [site for process in holdings for site in _growing_in_process(timeline, process, start, end)]
    sites.sort(key=lambda site: -site.bytes_per_second)
    notable = [site for site in sites if site.bytes_per_second >= _LEAST_SHARE_OF_FASTEST * sites[0].bytes_per_second]
    return tuple(notable[:_MOST_SITES])

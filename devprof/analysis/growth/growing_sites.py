"""Finds the sites that gain memory while a program runs, from the monitor's samples of what each stack holds."""

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from devprof.analysis.growth.series import Series, joined
from devprof.analysis.ledger.heap_profile import ProcessHeapProfile, SiteKey, site_key
from devprof.analysis.stacks.stack_namer import NamedStack
from devprof.capture.parsing import Records
from devprof.capture.records import ChangedStacksRecord, SiteRecord, StackSampleRecord
from devprof.model import GrowingSite

_MOST_SITES = 8
_LEAST_SHARE_OF_FASTEST = 0.05


class _Sample(NamedTuple):
    """The stacks of one process that had changed at one moment. It had none with an id above `last_stack`."""

    seconds: float
    last_stack: int
    changed: list[SiteRecord]


class _History(NamedTuple):
    """The bytes and blocks that some stacks held at each sample."""

    bytes: list[int]
    blocks: list[int]

    @property
    def gain(self) -> int:
        return self.bytes[-1] - self.bytes[0]

    def plus(self, other: "_History") -> "_History":
        return _History(
            list(map(operator.add, self.bytes, other.bytes)), list(map(operator.add, self.blocks, other.blocks))
        )

    def grows(self) -> bool:
        """Says whether the bytes keep rising.

        Two rises will do, since a vector that doubles has no more. One step and some noise will not, and nor will the
        end of a slow start.
        """
        steps = [after - before for before, after in itertools.pairwise(self.bytes)]
        late_gain = sum(steps[len(steps) // 4 :])
        return (
            sum(step > 0 for step in steps) >= 2
            and self.gain > 1.2 * max(map(abs, steps))
            and 10 * late_gain > self.gain
        )


def _samples(timeline: Records, pid: int, image: int, end: float) -> list[_Sample]:
    """Returns the samples of one process up to the second `end`, without those of an image that exec replaced."""
    samples, seconds, changed = [], 0.0, list[SiteRecord]()
    for record in timeline.in_order:
        if isinstance(record, StackSampleRecord):
            seconds = record.ms / 1000
        elif isinstance(record, ChangedStacksRecord):
            changed = []
            if (record.pid, record.image) == (pid, image) and seconds <= end:
                samples.append(_Sample(seconds, record.stacks, changed))
        elif isinstance(record, SiteRecord):
            changed.append(record)
    return samples


def _histories(samples: list[_Sample], first: int) -> dict[int, _History]:
    """Returns the history of each stack, by its id, from the sample of the index `first` on.

    Each sample gives only the largest changes, so an old stack may first be listed late. That is no gain.
    """
    held: dict[int, SiteRecord] = {}
    for sample in [*reversed(samples[first + 1 :]), *samples[: first + 1]]:
        held |= {record.stack: record for record in sample.changed if record.stack}
    for stack, record in held.items():
        if stack > samples[first].last_stack:
            held[stack] = replace(record, bytes=0, blocks=0)
    histories = {stack: _History([], []) for stack in held}
    for sample in samples[first:]:
        held |= {record.stack: record for record in sample.changed if record.stack}
        for stack, history in histories.items():
            history.bytes.append(held[stack].bytes)
            history.blocks.append(held[stack].blocks)
    return histories


def _growing_site(stacks: dict[NamedStack, _History], times: list[float]) -> GrowingSite | None:
    """Returns the site that these stacks share, with its rate since it first held any; None if it does not grow."""
    whole = functools.reduce(_History.plus, stacks.values())
    if not whole.grows():
        return None
    first = next(index for index, held in enumerate(whole.bytes) if held)
    stack, fastest = max(stacks.items(), key=lambda item: item[1].gain)
    more_blocks = fastest.blocks[-1] - fastest.blocks[0]
    return GrowingSite(
        site=stack.as_site(whole.bytes[-1], whole.blocks[-1]),
        bytes_per_second=round((whole.bytes[-1] - whole.bytes[first]) / (times[-1] - times[first]), 1),
        bytes_each=round(fastest.gain / more_blocks) if more_blocks > 1 else None,
        stack=tuple(frame.function for frame in stack.frames[: (stack.site or 0) + 1]),
    )


def _watched(
    timeline: Records, process: ProcessHeapProfile, start: float, end: float
) -> tuple[list[float], dict[int, _History]]:
    """Returns the times of a process's samples between two moments, and the history of each stack at those times."""
    if process.profile is None:
        return [], {}
    samples = _samples(timeline, process.profile.header.pid, process.profile.header.image, end)
    first = max(0, sum(sample.seconds <= start for sample in samples) - 1)
    if not samples or samples[-1].seconds <= samples[first].seconds:
        return [], {}
    return [sample.seconds for sample in samples[first:]], _histories(samples, first)


def tracked_memory(timeline: Records, process: ProcessHeapProfile, start: float, end: float) -> Series:
    """Returns the bytes of one process's heap and mappings over time, by what its stacks held."""
    times, histories = _watched(timeline, process, start, end)
    return joined([(time, sum(one.bytes[index] for one in histories.values())) for index, time in enumerate(times)])


def _growing_in_process(
    timeline: Records, process: ProcessHeapProfile, start: float, end: float
) -> Iterator[GrowingSite]:
    times, histories = _watched(timeline, process, start, end)
    by_site: dict[SiteKey, dict[NamedStack, _History]] = defaultdict(dict)
    for number, history in histories.items():
        stack = process.namer.named_by_id(number)
        stacks = by_site[site_key(stack.as_site(0, 0))]
        stacks[stack] = stacks[stack].plus(history) if stack in stacks else history
    for stacks in by_site.values():
        site = _growing_site(stacks, times)
        if site and site.site.function:
            yield site


def growing_sites(
    timeline: Records, processes: Iterable[ProcessHeapProfile], start: float, end: float
) -> tuple[GrowingSite, ...]:
    """Returns the sites that grow between two moments, the fastest first."""
    sites = [site for process in processes for site in _growing_in_process(timeline, process, start, end)]
    sites.sort(key=lambda site: -site.bytes_per_second)
    notable = [site for site in sites if site.bytes_per_second >= _LEAST_SHARE_OF_FASTEST * sites[0].bytes_per_second]
    return tuple(notable[:_MOST_SITES])

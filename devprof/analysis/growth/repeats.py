"""The checkpoints of a process that repeats its work, and the rule for a figure that is read at each."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from devprof.capture.hooks import Capture
from devprof.capture.leak_records import HoldingsRecord
from devprof.capture.records import CheckpointRecord, SiteRecord

_CHECKPOINTS_FOR_EACH_WORK = 3
# The moments of a checkpoint's sites: heap blocks, and calls of mmap.
_MOMENTS = ("checkpoint", "mapped")


@dataclass
class Checkpoint:
    """A checkpoint, with the sites that hold memory there by the id of their stack. Older hooks give no `holdings`."""

    record: CheckpointRecord
    sites: dict[int, SiteRecord] = field(default_factory=dict)
    # The bytes of the stacks that a list had no room for.
    unlisted_bytes: int = 0
    holdings: HoldingsRecord | None = None

    def held_by(self, stack: int) -> int:
        return self.sites[stack].bytes if stack in self.sites else 0

    @property
    def tracked_bytes(self) -> int:
        """All the heap and all the mappings that the hooks have seen made."""
        return self.unlisted_bytes + sum(site.bytes for site in self.sites.values())


class Gain(NamedTuple):
    """What a figure gains over the checkpoints: in all, with each repeat, and at the `rates` of each interval.

    `late` is by how much the last reading is above all before it. A step that recurs within the test shows there.
    """

    whole: int
    each: float
    rates: list[float]
    late: int

    @classmethod
    def of(cls, checkpoints: Sequence[Checkpoint], values: Sequence[int]) -> "Gain":
        done = [checkpoint.record.done for checkpoint in checkpoints]
        intervals = itertools.pairwise(zip(done, values, strict=True))
        rates = [(after - before) / (later - earlier) for (earlier, before), (later, after) in intervals]
        whole = values[-1] - values[0]
        return cls(whole, whole / (done[-1] - done[0]), rates, values[-1] - max(values[:-1]))

    @property
    def always_rises(self) -> bool:
        return min(self.rates) > 0

    @property
    def is_steady(self) -> bool:
        """Whether it rises at much the same rate in each interval, and not in one step."""
        return self.always_rises and min(self.rates) >= max(self.rates) / 2


def _is_whole(checkpoints: list[Checkpoint]) -> bool:
    done = [checkpoint.record.done for checkpoint in checkpoints]
    return len(done) == _CHECKPOINTS_FOR_EACH_WORK and done == sorted(set(done))


def checkpoints_by_work(capture: Capture) -> dict[str, list[Checkpoint]]:
    """Returns the checkpoints of each kind of work that was repeated to the end."""
    by_work: dict[str, list[Checkpoint]] = defaultdict(list)
    current = None
    for record in capture.in_order:
        if isinstance(record, CheckpointRecord):
            current = Checkpoint(record)
            by_work[record.work].append(current)
        elif current and isinstance(record, HoldingsRecord):
            current.holdings, current = record, None
        elif current and isinstance(record, SiteRecord) and record.moment in _MOMENTS:
            if record.stack:
                current.sites[record.stack] = record
            else:
                current.unlisted_bytes += record.bytes
    return {work: checkpoints for work, checkpoints in by_work.items() if _is_whole(checkpoints)}

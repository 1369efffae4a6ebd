"""Works out a job's total, and names the parts of it that lie outside RSS. docs/total.md has the method."""

from collections.abc import Iterator
from typing import NamedTuple

from devprof.base.units import KIB, MIB
from devprof.capture.parsing import Records
from devprof.capture.total_records import ShareRecord, TotalRecord
from devprof.model import Bounds, OutsideRss

# The board's counters lag by about this much, so a smaller doubt says nothing.
RESOLUTION = 512 * KIB
# On a busy machine, other programs give back nearly this much at any time.
_LEAST_RELEASE = 4 * MIB
_RAM_FILES, _KERNEL, _PINNED, _HUGE, _HELD_SLAB = "ram-files", "kernel", "pinned", "huge", "held-slab"


class Total(NamedTuple):
    """A job's total in bytes, with its bounds if it is in doubt.

    `ram_files` is its own shared memory and files in RAM, mapped or not. `confirmed` is the part of the total that was
    in doubt while the job ran, and that the board got back as it ended. `most_resident` is the most that its
    resident pages and swap can have been.
    """

    bytes: int
    bounds: Bounds | None
    outside_rss: tuple[OutsideRss, ...]
    ram_files: int
    confirmed: int
    most_resident: int


class _Moment:
    """One moment of the job, without the `hooks_bytes` of the hooks' code."""

    def __init__(self, record: TotalRecord, capture: Records, hooks_bytes: int) -> None:
        self.record = record
        self._shares = [share for share in capture.all(ShareRecord) if share.moment == record.moment]
        self._beside_shares = record.page_tables - (hooks_bytes if record.with_hooks else 0)
        self.pools = {share.pool: max(share.likely, self._confirmed(share)) for share in self._shares}

    def _confirmed(self, share: ShareRecord) -> int:
        """Returns the bytes of a share that the board got back when the job ended, and that were thus the job's."""
        released = share.released - (self.record.mapped if share.pool == _RAM_FILES else 0)
        confirmed = min(share.most, released)
        # The pages of any process look pinned while it ends.
        return confirmed if confirmed > share.least + _LEAST_RELEASE and share.pool != _PINNED else 0

    @property
    def confirmed(self) -> int:
        return sum(self.pools.values()) - sum(share.likely for share in self._shares)

    @property
    def least(self) -> int:
        shares = sum(max(share.least, self._confirmed(share)) for share in self._shares)
        return self.record.least + self._beside_shares + shares

    @property
    def likely(self) -> int:
        return self.record.likely + self._beside_shares + sum(self.pools.values())

    @property
    def most(self) -> int:
        shares = sum(self.pools[share.pool] if share.pool == _HELD_SLAB else share.most for share in self._shares)
        return self.record.most + self.record.beyond + self.record.earlier + self._beside_shares + shares


def _reason(moment: _Moment) -> str:
    """Returns the largest cause of the doubt at a moment, as a clause."""
    record = moment.record
    resident = record.most - record.least
    causes = {
        "some of its processes' memory could not be read page by page, or ended before it was read": resident,
        "its peak came between two readings": record.beyond,
        "this login may not read its descriptors, through which it may hold files in RAM": record.earlier,
        "other programs were running, and some of what the board gained may be theirs": (
            moment.most - moment.least - resident - record.beyond - record.earlier
        ),
    }
    return max(causes, key=lambda cause: causes[cause])


def _divided(amount: int, named: dict[str, int], rest: str) -> Iterator[tuple[str, int]]:
    """Yields the named parts of an amount, as far as it has room for them, and then the rest."""
    for name, part in named.items():
        yield name, min(part, amount)
        amount -= min(part, amount)
    yield rest, amount


def _outside_rss(moment: _Moment) -> tuple[OutsideRss, ...]:
    record, pools = moment.record, moment.pools
    largest = (
        {record.path.removesuffix(" (deleted)").replace("/memfd:", "memfd:"): record.largest_file}
        if record.path
        else {}
    )
    files = _divided(pools.get(_RAM_FILES, 0), largest, f"{'other ' if largest else ''}files in RAM and shared memory")
    known = {"pipes": record.pipes, "sockets": record.sockets, "threads' kernel stacks": record.threads}
    kernel = [
        ("page tables", record.page_tables),
        *_divided(pools.get(_KERNEL, 0) + pools.get(_HELD_SLAB, 0), known, "other kernel memory"),
        ("pinned pages", pools.get(_PINNED, 0)),
    ]
    parts = [
        *(OutsideRss(kind="ram-files", name=name, bytes=amount) for name, amount in files),
        *(OutsideRss(kind="kernel", name=name, bytes=amount) for name, amount in kernel),
        OutsideRss(kind="huge-pages", name="huge pages", bytes=pools.get(_HUGE, 0)),
    ]
    return tuple(sorted((part for part in parts if part.bytes), key=lambda part: -part.bytes))


def read_total(capture: Records, hooks_bytes: int, missed_bytes: int = 0, kernel_peak: int = 0) -> Total | None:
    """Returns the job's total, or None unless the monitor's records of it are all there.

    `hooks_bytes` is the hooks' code in one process. By its `kernel_peak`, one process took `missed_bytes` more than
    any reading of it shows. That may have come on top of all that the readings are sure of.
    """
    moments = {record.moment: _Moment(record, capture, hooks_bytes) for record in capture.all(TotalRecord)}
    if moments.keys() != {"least", "likely", "most"}:
        return None
    peak = max((moments["likely"], moments["most"]), key=lambda moment: moment.likely)
    least = max(moment.least for moment in moments.values())
    highest = max(moments.values(), key=lambda moment: moment.most)
    with_missed = least + missed_bytes
    least = max(least, min(kernel_peak, with_missed))
    most = max(highest.most, with_missed)
    reason = _reason(highest) if most == highest.most else "the kernel saw a peak that no reading caught"
    return Total(
        bytes=max(peak.likely, with_missed),
        bounds=Bounds(least_bytes=least, most_bytes=most, reason=reason) if most - least > RESOLUTION else None,
        outside_rss=_outside_rss(peak),
        ram_files=peak.record.mapped + peak.pools.get(_RAM_FILES, 0),
        most_resident=max(
            moments["least"].record.least + missed_bytes, *(each.record.most for each in moments.values())
        ),
        confirmed=max(moment.confirmed for moment in moments.values()),
    )

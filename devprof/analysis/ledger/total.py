"""Works out a job's total and its bounds. docs/total.md has the method."""

from typing import NamedTuple

from devprof.analysis.ledger.outside_rss import HELD_SLAB, KERNEL, PINNED, RAM_FILES, name_outside_rss
from devprof.base.units import KIB, MIB
from devprof.capture.parsing import Records
from devprof.capture.total_records import CmaRecord, DriverPartRecord, DriversRecord, ShareRecord, TotalRecord
from devprof.model import Bounds, OutsideRss

# The board's counters lag by about this much, so a smaller doubt says nothing.
RESOLUTION = 512 * KIB
# On a busy machine, other programs give back nearly this much at any time.
_LEAST_RELEASE = 4 * MIB


class Total(NamedTuple):
    """A job's total in bytes, with its bounds if it is in doubt.

    `ram_files` is its own shared memory and files in RAM, mapped or not. `confirmed` is the part of the total that was
    in doubt while the job ran, and that the board got back as it ended. `most_resident` is the most that its
    resident pages and swap can have been. `cma` and `driver_rss` are as in `JobMemory`.
    """

    bytes: int
    bounds: Bounds | None
    outside_rss: tuple[OutsideRss, ...]
    ram_files: int
    confirmed: int
    most_resident: int
    cma: int | None
    driver_rss: int


class _Moment:
    """One moment of the job, without the `hooks_bytes` of the hooks' code."""

    def __init__(self, record: TotalRecord, capture: Records, hooks_bytes: int) -> None:
        self.record = record
        self._shares = [share for share in capture.all(ShareRecord) if share.moment == record.moment]
        self._drivers = next((one for one in capture.all(DriversRecord) if one.moment == record.moment), None)
        self._driver_parts = [part for part in capture.all(DriverPartRecord) if part.moment == record.moment]
        self.driver_rss = self._drivers.mapped if self._drivers else 0
        self.earlier_drivers = self._drivers.earlier if self._drivers else 0
        self._beside_shares = record.page_tables - (hooks_bytes if record.with_hooks else 0)
        self.pools = {share.pool: max(share.likely, self._confirmed(share)) for share in self._shares}

    def _confirmed(self, share: ShareRecord) -> int:
        """Returns the bytes of a share that the board got back when the job ended, and that were thus the job's."""
        released = share.released - {RAM_FILES: self.record.mapped, KERNEL: self.driver_rss}.get(share.pool, 0)
        confirmed = min(share.most, released)
        # The pages of any process look pinned while it ends.
        return confirmed if confirmed > share.least + _LEAST_RELEASE and share.pool != PINNED else 0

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
        shares = sum(self.pools[share.pool] if share.pool == HELD_SLAB else share.most for share in self._shares)
        return self.record.most + self.unseen + self._beside_shares + shares

    @property
    def unseen(self) -> int:
        """The most that the job can have held beyond all that a reading shows."""
        return self.record.beyond + self.record.earlier + self.earlier_drivers

    def outside_rss(self, cma: int) -> tuple[OutsideRss, ...]:
        return name_outside_rss(self.record, self._drivers, self._driver_parts, self.pools, cma)


def _reason(moment: _Moment) -> str:
    """Returns the largest cause of the doubt at a moment, as a clause."""
    record = moment.record
    resident = record.most - record.least
    causes = {
        "some of its processes' memory could not be read page by page, or ended before it was read": resident,
        "its peak came between two readings": record.beyond,
        "this login may not read its descriptors, through which it may hold files in RAM": record.earlier,
        "it has a device open, or descriptors that cannot be seen, and so may hold buffers from before the watch": (
            moment.earlier_drivers
        ),
        "other programs were running, and some of what the board gained may be theirs": (
            moment.most - moment.least - resident - moment.unseen
        ),
    }
    return max(causes, key=lambda cause: causes[cause])


def _cma(record: CmaRecord | None, peak: _Moment) -> int | None:
    """Returns the most bytes that drivers held for the job in CMA. What its end has settled may lie there too."""
    if record is None:
        return None
    cma = max(record.likely, min(record.most, peak.pools.get(KERNEL, 0)) if peak.confirmed else 0)
    return cma if cma > RESOLUTION else 0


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
    cma = _cma(capture.last(CmaRecord), peak)
    outside_rss = peak.outside_rss(cma or 0)
    in_files = sum(part.bytes for part in outside_rss if part.kind == "ram-files")
    return Total(
        bytes=max(peak.likely, with_missed),
        bounds=Bounds(least_bytes=least, most_bytes=most, reason=reason) if most - least > RESOLUTION else None,
        outside_rss=outside_rss,
        ram_files=peak.record.mapped + in_files,
        cma=cma,
        driver_rss=peak.driver_rss if peak.driver_rss > RESOLUTION else 0,
        most_resident=max(
            moments["least"].record.least + missed_bytes, *(each.record.most for each in moments.values())
        ),
        confirmed=max(moment.confirmed for moment in moments.values()),
    )

"""Memory over time, and over the runs of a leak test."""

from typing import Literal

from devprof.model.stacks import Site
from devprof.model.value import Share, Value
from devprof.model.verdicts import GrowthWord, LeakWord

Measure = Literal["heap", "anonymous", "total", "addresses"]
Resource = Literal["descriptors", "threads", "children", "ram-files"]


class TimelinePoint(Value, frozen=True, kw_only=True):
    """The whole job at its highest since the point before, counted as in `JobMemory`. `seconds` are from its start.

    The total may be up to `total_doubt_bytes` higher, where the board gained memory that may be another program's.
    `address_bytes` is the address space of the process that has the most. A watch of the whole board has only
    `in_use_bytes`.
    """

    seconds: float
    rss_bytes: int | None
    anonymous_bytes: int | None
    heap_bytes: int | None
    total_bytes: int | None = None
    total_doubt_bytes: int = 0
    address_bytes: int | None = None
    in_use_bytes: int | None = None


class Mark(Value, frozen=True, kw_only=True):
    """An event on the timeline: a phase begins, a process starts or ends, or devprof tells the program to stop."""

    seconds: float
    kind: Literal["phase", "start", "end", "stop"]
    name: str


class GrowingSite(Value, frozen=True, kw_only=True):
    """A site that gains memory while the program runs. `stack` leads to it, by its fastest way, from `main` on.

    `bytes_each` is the gain for each block that this stack adds; None if it grows by enlarging its blocks.
    """

    site: Site
    bytes_per_second: float
    bytes_each: int | None = None
    stack: tuple[str, ...] = ()


class SteadyGrowth(Value, frozen=True, kw_only=True):
    """Whether memory kept rising between `from_seconds` and `to_seconds`.

    `bytes_per_second` is the slope of the `measure`. `resident_bytes_per_second` is that of the total, and
    `address_bytes_per_second` that of the address space, each if it rises steadily. At those rates `limit` is reached
    in `seconds_until_full`, counted from the end. With `no-growth`, a rate of `detectable_bytes_per_second` would have
    shown in the total. With `inconclusive`, `doubt` gives the reason.
    """

    verdict: GrowthWord
    from_seconds: float
    to_seconds: float
    measure: Measure | None = None
    bytes_per_second: float | None = None
    resident_bytes_per_second: float | None = None
    detectable_bytes_per_second: float | None = None
    address_bytes_per_second: float | None = None
    seconds_until_full: float | None = None
    limit: str | None = None
    sites: tuple[GrowingSite, ...] = ()
    doubt: str | None = None


class Growth(Value, frozen=True, kw_only=True):
    """Memory that one site gains with each inference, construct-init-destroy cycle or second.

    With a `resource`, the process gains `count_each` of those, and `bytes_each` is the least that they cost the kernel.
    """

    work: str
    bytes_each: float
    site: Site
    resource: Resource | None = None
    count_each: float | None = None


class Leak(Value, frozen=True, kw_only=True):
    """The outcome of a leak test.

    `series` is memory in use after each run, and `segments` the indexes at which a new session starts.
    """

    verdict: LeakWord
    bytes_per_run: int
    runs: int
    interval_bytes: tuple[int, int] | None = None
    detectable_bytes: int | None = None
    two_point_bytes_per_run: int | None = None
    idle_bytes_per_run: int | None = None
    measure: str = ""
    where: tuple[Share, ...] = ()
    in_process: tuple[Growth, ...] = ()
    series: tuple[int, ...] = ()
    segments: tuple[int, ...] = ()

"""The memory that a board's kernel has to give, just before a program starts."""

from devprof.model import Value


class Watermarks(Value, frozen=True, kw_only=True):
    """The levels of free memory at which the kernel acts, in bytes, summed over its `zones`, and without any boost.

    Below `least` (the kernel's "min") it gives a program nothing. Where memory is fragmented it raises them all for a
    time, by `boost_factor` ten-thousandths of `high`, or by one page block if that is more.
    """

    least: int
    low: int
    high: int
    zones: int
    boost_factor: int
    block_bytes: int


class CgroupLimit(Value, frozen=True, kw_only=True):
    """A cgroup that the program will be in, and that limits memory. Of what it uses, `cache_bytes` are file pages."""

    path: str
    limit_bytes: int
    used_bytes: int
    cache_bytes: int


class Headroom(Value, frozen=True, kw_only=True):
    """The kernel's own figures for the memory that it can give.

    `meminfo` is /proc/meminfo, in bytes, and `watermarks` is None if the kernel does not tell them. `unused_dentries`
    is the fraction of the cached directory entries that nothing holds, if that is known.
    """

    meminfo: dict[str, int]
    watermarks: Watermarks | None = None
    unused_dentries: float | None = None
    cgroups: tuple[CgroupLimit, ...] = ()

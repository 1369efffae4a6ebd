"""The memory that a board's kernel has to give, just before a program starts."""

import re

from devprof.model import Value


def kernel_version(release: str) -> tuple[int, int] | None:
    """Returns the first two numbers of a kernel's release, or None if it does not begin with them."""
    version = re.match(r"(\d{1,4})\.(\d{1,4})", release)
    return (int(version[1]), int(version[2])) if version else None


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


class ProcessLimits(Value, frozen=True, kw_only=True):
    """A process's `ulimit -v` and `ulimit -d` in bytes, and the address at which its stack starts. None is no limit."""

    address_bytes: int | None = None
    data_bytes: int | None = None
    stack_start: int | None = None


class Headroom(Value, frozen=True, kw_only=True):
    """The kernel's own figures for the memory that it can give.

    `meminfo` is /proc/meminfo, in bytes, and `watermarks` is None if the kernel does not tell them. `unused_dentries`
    is the fraction of the cached directory entries that nothing holds, if that is known. `commit_reserve_bytes` is what
    strict overcommit keeps back of CommitLimit, and None if overcommit is not strict. `free_pool_bytes` are the huge
    pages that are reserved and unused. `core_list_bytes` are free pages on each core's list, which MemFree leaves out;
    they are read only on a board with CMA.
    """

    meminfo: dict[str, int]
    watermarks: Watermarks | None = None
    unused_dentries: float | None = None
    cgroups: tuple[CgroupLimit, ...] = ()
    commit_reserve_bytes: int | None = None
    free_pool_bytes: int = 0
    core_list_bytes: int = 0


class CmaFailures(Value, frozen=True, kw_only=True):
    """The requests that CMA could not serve during a run, whichever program they were for.

    `count` is None before Linux 5.13, which does not count them. `lines` are those of the kernel's log that tell of
    them, as far as the login may read it.
    """

    count: int | None = None
    lines: tuple[str, ...] = ()

"""Chooses the memory limit to try next, from the outcomes so far."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from devprof.analysis.fit.demand import bytes_of, held_by_drivers
from devprof.analysis.minimum.outcome import cached_file_bytes
from devprof.base.units import KIB, MIB, round_up
from devprof.capture.trials import CgroupCounts
from devprof.model import Result, Trial

# The search ends when a limit that fails is this near to one that will do.
_PRECISION_SHARE = 0.025
_PRECISION_BYTES = 64 * KIB
# Every limit is a multiple of this, which the kernel then takes as it is, whatever its page size.
_STEP = 64 * KIB
# What a small process costs the kernel itself: its stack, its page tables and the records of its mappings.
KERNEL_OVERHEAD = 256 * KIB
_MOST_TRIALS = 14
# One run at the edge may have been lucky, so the answer is run again while the search has taken fewer than this.
_USUAL_TRIALS = 8
_CONFIRMING_RUNS = 2


class ExpectedRange(NamedTuple):
    """The bytes between which the minimum is likely to lie.

    It is near `unreclaimable` if the job can do without its cached files, and else near `with_files`.
    """

    unreclaimable: int
    with_files: int


def expected_range(measured: Result, unlimited: CgroupCounts) -> ExpectedRange:
    """Returns the range that the measurement and the kernel's counts of the run without a limit suggest."""
    job, files = measured.job, cached_file_bytes(unlimited)
    unreclaimable = KERNEL_OVERHEAD
    if job:
        outside_rss = bytes_of(job.outside_rss, "kernel", "ram-files") or job.page_table_bytes
        unreclaimable += (job.anonymous_bytes or 0) + (outside_rss or 0)
    if unlimited.peak_bytes is None:  # so it is not known whether the cgroup counts what drivers hold
        return ExpectedRange(unreclaimable, unreclaimable + files + (held_by_drivers(job) if job else 0))
    # Files may have been read after the peak of the rest, so that this is too little; the measurement covers that.
    unreclaimable = max(unreclaimable, unlimited.peak_bytes - files)
    return ExpectedRange(min(unreclaimable, unlimited.peak_bytes), unlimited.peak_bytes)


class Bracket(NamedTuple):
    """The largest limit that failed, and the smallest above it that worked, in bytes."""

    fails: int | None
    works: int | None


def bracket_of(trials: Sequence[Trial]) -> Bracket:
    """Returns the two limits between which the minimum is known to lie."""
    fails = max((trial.limit_bytes for trial in trials if trial.outcome != "ok"), default=None)
    works = min((trial.limit_bytes for trial in trials if trial.limit_bytes > (fails or 0)), default=None)
    return Bracket(fails, works)


def _precision(limit: int) -> int:
    """Returns the bytes within which a minimum of this size is sought."""
    return max(_PRECISION_BYTES, int(limit * _PRECISION_SHARE) // _STEP * _STEP)


def _downwards(works: int, tried: int) -> int | None:
    """Returns a lower limit, while nothing has failed yet. Each step is longer than the last."""
    limit = max(works - _precision(works) * 3 ** (tried - 1), works // 2) // _STEP * _STEP
    return limit or None


def _upwards(fails: int, tried: int, expected: ExpectedRange) -> int | None:
    """Returns a higher limit, while nothing has worked yet, or None to give up.

    It tries a little more, then all that the job took without a limit, then up to twice that.
    """
    if tried == 1:
        return round_up(fails + max(_precision(fails), 512 * KIB), _STEP)
    if fails < expected.with_files:
        return round_up(expected.with_files, _STEP)
    if fails > 2 * expected.with_files + 4 * MIB:
        return None
    return round_up(fails + _precision(fails) * 2 ** (tried - 1), _STEP)


def _between(fails: int, works: int, expected: ExpectedRange) -> int:
    """Returns a limit between one that failed and one that worked."""
    if works == round_up(expected.with_files, _STEP):  # a job that keeps using its files needs nearly all of them
        return works - _precision(works)
    middle = round(math.sqrt(fails * works) / _STEP) * _STEP
    return min(max(middle, fails + _STEP), works - _STEP)


def is_narrow(fails: int, works: int) -> bool:
    """Says whether the two limits are near enough to end the search."""
    return works - fails <= _precision(works)


def next_limit(trials: Sequence[Trial], expected: ExpectedRange) -> int | None:
    """Returns the limit to try next, in bytes, or None when the search is over."""
    if len(trials) >= _MOST_TRIALS:
        return None
    fails, works = bracket_of(trials)
    if fails is None:
        return _downwards(works, len(trials)) if works else round_up(expected.unreclaimable, _STEP)
    if works is None:
        return _upwards(fails, len(trials), expected)
    if not is_narrow(fails, works):
        return _between(fails, works, expected)
    confirming_runs = sum(trial.limit_bytes == works for trial in trials)
    if confirming_runs < _CONFIRMING_RUNS and len(trials) < _USUAL_TRIALS:
        return works
    return None

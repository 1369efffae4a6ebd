"""Judges what each run of a leak test leaves behind on the board, and says where that memory went."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from devprof.analysis.growth.leak.samples import (
    USED_IN_WORDS,
    SampleSeries,
    classic_used,
    meminfo_sum,
    shared_memory,
    swap_slots,
    swapped_by_job,
    unreclaimable_slab,
)
from devprof.analysis.growth.trend import Trend
from devprof.base.text import listing
from devprof.base.units import KIB, size
from devprof.model import Code, Finding, Leak, Share
from devprof.model.verdicts import Figure, Verdict, judge, worst

# A kernel's own bookkeeping grows by about this much with each process for a while, whatever the program does.
FLOOR_BYTES = 4 * KIB
# Shared memory and files in RAM come in whole pages, and have no such growth of their own.
SHARED_FLOOR_BYTES = 2 * KIB
# A test that could miss more than this for each run has not shown that there is no leak.
PRECISION_BYTES = 48 * KIB


class _SystemGain(NamedTuple):
    """The bytes that the system gains with each run, and the places that they go to, the largest first.

    A gain up to `floor` is no leak.
    """

    total: Trend
    where: tuple[Share, ...]
    floor: int


def _combined(trends: Collection[Trend]) -> Trend:
    """Returns the sum of independent trends."""
    return Trend(sum(trend.slope for trend in trends), math.hypot(*(trend.spread for trend in trends)))


def shares_of_gain(total: float, places: Mapping[str, float], cma_taken: float | None) -> tuple[Share, ...]:
    """Splits a gain of `total` among the places that it went to, the largest share first.

    All are bytes a run. `cma_taken` is None if nothing is known of CMA.
    """
    parts = dict(places)
    rest = total - sum(parts.values())
    if cma_taken is not None:
        # The page cache may borrow CMA, so only what nothing else explains is put there.
        parts["CMA"] = in_cma = max(0.0, min(rest, cma_taken))
        rest -= in_cma
    parts["unaccounted"] = rest
    shares = [Share(name=name, bytes=round(slope)) for name, slope in parts.items()]
    return tuple(sorted(shares, key=lambda share: -share.bytes))


def _gain(series: SampleSeries) -> _SystemGain:
    total = series.trend(series.used)
    # On a busy machine the total is noisy, while these two are counted exactly.
    counted = {
        "shared memory or tmpfs files": series.trend(shared_memory),
        "processes left behind": series.trend(series.left_behind),
    }
    certain = {name: trend for name, trend in counted.items() if trend.low > SHARED_FLOOR_BYTES}
    certain_total = _combined(certain.values())
    floor = FLOOR_BYTES
    if certain and (total.spread > certain_total.slope / 5 or total.low <= FLOOR_BYTES):
        total, places, floor = certain_total, certain, SHARED_FLOOR_BYTES
    else:
        places = counted | {"kernel slab": series.trend(unreclaimable_slab)}
        if any(swap_slots(sample) for segment in series.runs for sample in segment):
            in_swap = series.trend(swapped_by_job)
            places["swap"] = in_swap._replace(slope=max(0.0, in_swap.slope))
    slopes = {name: trend.slope for name, trend in places.items()}
    cma_taken = series.trend(lambda sample: -meminfo_sum(sample, "CmaFree"))
    return _SystemGain(total, shares_of_gain(total.slope, slopes, cma_taken.slope), floor)


def _checks(series: SampleSeries, gain: _SystemGain) -> Iterator[tuple[Verdict, str]]:
    """Yields the verdict on the gain, and on each thing that could hide a leak, with what to say if it is no pass."""
    total = gain.total
    spread = size(total.spread) if total.is_bounded else "any amount"
    moved = f"Memory moved by {size(total.slope, signed=True)} a run, give or take {spread}."
    yield total.verdict(gain.floor, PRECISION_BYTES), f"{moved} Use more --runs, or a quieter board."
    others = series.others_gain()
    message = f"Other processes grew by {size(others.slope)} a run."
    yield _unless_it_grows(others), f"{message} If the program talks to a service, that service may leak."
    shared = series.trend(shared_memory)
    message = f"Shared memory or tmpfs files grew by {size(shared.slope)} a run, but unevenly. Use more --runs."
    yield shared.verdict(SHARED_FLOOR_BYTES, math.inf), message
    slab = series.trend(unreclaimable_slab)
    yield _unless_it_grows(slab), f"Kernel slab grew by {size(slab.slope)} a run, while other memory was given back."
    # What the idle board gives back in the time of a run, a run may take without its showing.
    returned = -series.drift(series.used).high
    message = f"The idle board gave back {size(returned)} in the time of a run, which may hide a leak. Let it settle."
    yield judge(Figure(None, -math.inf, total.slope + returned if returned > 0 else 0), PRECISION_BYTES), message


def _unless_it_grows(trend: Trend) -> Verdict:
    """Returns the verdict on a part whose certain growth may be the program's leak, and may be something else."""
    return judge(Figure(trend.slope, -math.inf, trend.low), FLOOR_BYTES)


def _judge_gain(series: SampleSeries, gain: _SystemGain) -> tuple[Verdict, list[Finding]]:
    """Returns the verdict on a gain, and the finding that explains it."""
    if missing := series.missing_fields():
        message = f"Some readings of the board's /proc/meminfo lack {listing(missing)}. Check that it can be read."
        return Verdict.UNKNOWN, [Finding.of(Code.LEAK_INCONCLUSIVE, message)]
    checks = list(_checks(series, gain))
    verdict = worst(one for one, _ in checks)
    if verdict is Verdict.FAIL:
        total, place = gain.total, gain.where[0].name
        message = f"Each run leaves {size(total.slope)} behind (± {size(total.spread)}), most of it in: {place}."
        return verdict, [Finding.of(Code.LEAK, message, bytes=round(total.slope))]
    doubts = [Finding.of(Code.LEAK_INCONCLUSIVE, message) for one, message in checks if one is Verdict.UNKNOWN]
    return verdict, doubts[:1]


def _leak(series: SampleSeries, gain: _SystemGain, verdict: Verdict) -> Leak:
    total = gain.total
    detectable = idle = None
    if total.is_bounded:
        detectable = round(gain.floor + total.spread)
    if series.idle:
        idle = round(series.drift(series.used).slope)
    classic_gain = sum(classic_used(segment[-1]) - classic_used(segment[0]) for segment in series.runs)
    starts = itertools.accumulate(map(len, series.runs[:-1]), initial=0)
    return Leak(
        verdict=verdict.in_leak,
        bytes_per_run=round(total.slope),
        runs=series.run_count,
        interval_bytes=total.rounded_interval(),
        detectable_bytes=detectable,
        two_point_bytes_per_run=round(classic_gain / series.run_count),
        idle_bytes_per_run=idle,
        measure=USED_IN_WORDS,
        where=gain.where,
        series=tuple(series.used(sample) for segment in series.runs for sample in segment),
        segments=tuple(starts),
    )


def judge_system(series: SampleSeries) -> tuple[Verdict, Leak, list[Finding]]:
    """Returns the verdict and the figures for memory outside the process, and the finding that explains them."""
    gain = _gain(series)
    verdict, findings = _judge_gain(series, gain)
    return verdict, _leak(series, gain, verdict), findings

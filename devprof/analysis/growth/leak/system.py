"""Judges what each run of a leak test leaves behind on the board, and says where that memory went."""

import itertools
import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from devprof.analysis.growth.leak.samples import (
    USED_IN_WORDS,
    SampleSeries,
    classic_used,
    meminfo_sum,
    shared_memory,
    swap_slots,
    swapped_by_job,
)
from devprof.analysis.growth.trend import Trend
from devprof.analysis.growth.verdict import Verdict
from devprof.base.units import KIB, size
from devprof.model import Code, Finding, Leak, Share

# A kernel's own bookkeeping grows by about this much with each process for a while, whatever the program does.
FLOOR_BYTES = 4 * KIB
# A test that could miss more than this for each run has not shown that there is no leak.
PRECISION_BYTES = 48 * KIB


class _SystemGain(NamedTuple):
    """The bytes that the system gains with each run, and the places that they go to, the largest first."""

    total: Trend
    where: tuple[Share, ...]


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
    certain = {name: trend for name, trend in counted.items() if trend.low > FLOOR_BYTES}
    certain_total = _combined(certain.values())
    if certain and total.spread > certain_total.slope / 5:
        total, places = certain_total, certain
    else:
        places = counted | {"kernel slab": series.trend(lambda sample: meminfo_sum(sample, "SUnreclaim"))}
        if any(swap_slots(sample) for segment in series.runs for sample in segment):
            in_swap = series.trend(swapped_by_job)
            places["swap"] = in_swap._replace(slope=max(0.0, in_swap.slope))
    slopes = {name: trend.slope for name, trend in places.items()}
    cma_taken = series.trend(lambda sample: -meminfo_sum(sample, "CmaFree"))
    return _SystemGain(total, shares_of_gain(total.slope, slopes, cma_taken.slope))


def _judge_gain(series: SampleSeries, gain: _SystemGain) -> tuple[Verdict, list[Finding]]:
    """Returns the verdict on a gain, and the finding that explains it."""
    total = gain.total
    verdict = total.verdict(FLOOR_BYTES, PRECISION_BYTES)
    if verdict is Verdict.GROWS:
        place = gain.where[0].name
        message = f"Each run leaves {size(total.slope)} behind (± {size(total.spread)}), most of it in: {place}."
        return verdict, [Finding.of(Code.LEAK, message, bytes=round(total.slope))]
    others = series.others_gain()
    if verdict is Verdict.INCONCLUSIVE:
        spread = size(total.spread) if total.is_bounded else "any amount"
        message = (
            f"Memory moved by {size(total.slope, signed=True)} a run, give or take {spread}. "
            "Use more --runs, or a quieter board."
        )
    elif others.low > FLOOR_BYTES:
        message = (
            f"Other processes grew by {size(others.slope)} a run. "
            "If the program talks to a service, that service may leak."
        )
    else:
        return Verdict.LEVEL, []
    return Verdict.INCONCLUSIVE, [Finding.of(Code.LEAK_INCONCLUSIVE, message)]


def _leak(series: SampleSeries, gain: _SystemGain, verdict: Verdict) -> Leak:
    total = gain.total
    detectable = idle = None
    if total.is_bounded:
        detectable = round(FLOOR_BYTES + total.spread)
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


def judge_system(series: SampleSeries) -> tuple[Leak, list[Finding]]:
    """Returns the figures and the verdict for memory outside the process, and the finding that explains them."""
    gain = _gain(series)
    verdict, findings = _judge_gain(series, gain)
    return _leak(series, gain, verdict), findings

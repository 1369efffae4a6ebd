"""Says when a job that grows steadily will reach a limit."""

import statistics
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from devprof.analysis.ledger.ranking import name_with_source, place_of
from devprof.base.units import long_duration, size
from devprof.model import Code, Finding, LimitKind, Result, SteadyGrowth, TimelinePoint
from devprof.model.metrics import BY_BUDGET_ON, COUNTER_NOISE, TOTAL

_MEASURES = {"heap": "heap", "anonymous": "anonymous memory", "total": "total memory", "addresses": "address space"}


def _rate_of_total(growth: SteadyGrowth) -> float | None:
    takes_memory = growth.measure != "addresses"
    return growth.resident_bytes_per_second or (growth.bytes_per_second if takes_memory else None)


def _rate_of_addresses(growth: SteadyGrowth) -> float | None:
    """Returns the bytes a second that the job maps. A heap needs addresses, even while it takes them in rare steps."""
    needs_addresses = growth.measure in ("heap", "addresses")
    return growth.address_bytes_per_second or (growth.bytes_per_second if needs_addresses else None)


def _slope(result: Result, growth: SteadyGrowth, read: Callable[[TimelinePoint], int | None]) -> float | None:
    """Returns the bytes a second by which a figure of the timeline rose while the job grew."""
    curve = {
        point.seconds: value
        for point in result.timeline
        if growth.from_seconds <= point.seconds <= growth.to_seconds and (value := read(point)) is not None
    }
    return statistics.linear_regression(list(curve), list(curve.values())).slope if len(curve) > 1 else None


def _rate_of_budgeted(result: Result, growth: SteadyGrowth) -> float | None:
    """Returns the bytes a second by which the figure grows that the budget is on."""
    metric = BY_BUDGET_ON[result.budget_on] if result.budget_on else TOTAL
    if metric is TOTAL or metric.timeline_field is None:
        return _rate_of_total(growth)
    if metric.budget_on == growth.measure:
        return growth.bytes_per_second
    field = metric.timeline_field
    return _slope(result, growth, lambda point: getattr(point, field))


def _beside_anonymous(point: TimelinePoint) -> int | None:
    return None if point.total_bytes is None else point.total_bytes - (point.anonymous_bytes or 0)


def _rate_of_cma(result: Result, growth: SteadyGrowth) -> float | None:
    """Returns the most bytes a second that the job can be gaining in CMA.

    The timeline has no figure for it. But it is no anonymous memory, and it has gained no more than it holds.
    """
    rate, seconds = _slope(result, growth, _beside_anonymous), growth.to_seconds - growth.from_seconds
    if rate is None or rate * seconds < COUNTER_NOISE or result.job is None:
        return None
    return min(rate, (result.job.cma_bytes or 0) / seconds)


def _rate_towards(kind: LimitKind, result: Result, growth: SteadyGrowth) -> float | None:
    """Returns the bytes a second by which the job nears a limit of this kind."""
    match kind:
        case "board":
            return _rate_of_total(growth)
        case "budget":
            return _rate_of_budgeted(result, growth)
        case "addresses" | "ulimit":
            return _rate_of_addresses(growth)
        case "overcommit":  # files in RAM are committed too
            return max(_rate_of_addresses(growth) or 0, _rate_of_total(growth) or 0)
        case "cma":
            return _rate_of_cma(result, growth)


def _times_until_full(result: Result, growth: SteadyGrowth) -> Iterator[tuple[float, str]]:
    """Yields the seconds in which the job reaches each limit that it nears, with the limit's name.

    A budget that is broken already is left out: it has a finding of its own, and ends nothing.
    """
    fit = result.fit
    if fit is None or result.rss is None or result.status == "out-of-memory":
        return
    rooms = [(limit.kind, limit.name, limit.available_bytes - limit.needed_bytes) for limit in fit.limits]
    if fit.gives and fit.needs:
        room = sum(share.bytes for share in fit.gives) - sum(share.bytes for share in fit.needs)
        rooms.append(("board", "the board's memory", max(0, room)))
    for kind, name, room in rooms:
        rate = _rate_towards(kind, result, growth)
        if rate and rate > 0 and room >= 0:
            yield round(room / rate, 1), name


def with_time_until_full(result: Result) -> Result:
    """Returns the result with a `steady-growth` warning and `seconds_until_full`, if its memory grows steadily.

    The time is for the limit that the job reaches first, which need not be the one with the least room.
    """
    growth = result.growth
    if growth is None or growth.verdict != "grows" or not growth.bytes_per_second:
        return result
    assert growth.measure
    rate = growth.bytes_per_second
    message = f"The {_MEASURES[growth.measure]} grows steadily, by {size(rate)} a second."
    if growth.sites:
        top = growth.sites[0]
        each = f", in blocks of {size(top.bytes_each)}" if top.bytes_each else ""
        name = name_with_source(top.site.function, place_of(top.site))
        message += f" {name} gains {size(top.bytes_per_second)} a second{each}."
    elif result.heap and growth.measure == "anonymous":
        message += " No site gains: it may be filling memory that it already has, or its heap may be fragmenting."
    if first := min(_times_until_full(result, growth), default=None):
        seconds, limit = first
        growth = replace(growth, seconds_until_full=seconds, limit=limit)
        message += f" At this rate {limit} is full in {long_duration(seconds)}."
    finding = Finding.of(Code.STEADY_GROWTH, message, bytes=round(rate))
    return replace(result, growth=growth).adding(finding)

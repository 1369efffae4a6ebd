"""Says when a job that grows steadily will reach a limit."""

from msgspec.structs import replace

from devprof.analysis.ledger.owners import name_with_source
from devprof.analysis.ledger.ranking import place_of
from devprof.base.units import long_duration, size
from devprof.model import Code, Finding, Result

_MEASURES = {"heap": "heap", "anonymous": "anonymous memory", "total": "total memory", "addresses": "address space"}


def _room_left(result: Result) -> int | None:
    """Returns the bytes that the board had left at the job's peak, or None if that is unknown."""
    fit = result.fit
    if fit is None or not fit.gives or not fit.needs or result.rss is None or result.status == "out-of-memory":
        return None
    return max(0, sum(share.bytes for share in fit.gives) - sum(share.bytes for share in fit.needs))


def with_time_until_full(result: Result) -> Result:
    """Returns the result with a `steady-growth` warning and `seconds_until_full`, if its memory grows steadily.

    The time comes from the memory that the result's fit leaves, and the rate at which resident memory grows.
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
    resident_rate = growth.resident_bytes_per_second or {"addresses": None}.get(growth.measure, rate)
    if resident_rate and (room := _room_left(result)) is not None:
        seconds = round(room / resident_rate, 1)
        growth = replace(growth, seconds_until_full=seconds, limit="the board's memory")
        message += f" At this rate the board is full in {long_duration(seconds)}."
    finding = Finding.of(Code.STEADY_GROWTH, message, bytes=round(rate))
    return replace(result, growth=growth).adding(finding)

"""Turns the guard passes' records of accesses outside a buffer into findings."""

import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from devprof.analysis.stacks.sites import SiteNamer
from devprof.base.units import exact
from devprof.capture.hooks import Capture
from devprof.capture.names import InlineFrame, Names
from devprof.capture.records import CodeRecord, OverrunCallRecord, OverrunExtentRecord, OverrunRecord
from devprof.model import Code, Finding


class _Side(NamedTuple):
    """One end of a buffer."""

    name: str
    before: bool


class Overrun(NamedTuple):
    """An access outside a buffer, and its innermost frame in the project.

    `extent` is how many bytes outside the buffer the farthest access on that side went.
    """

    record: OverrunRecord
    by_canary: bool
    frame: InlineFrame | None
    extent: int


def _frame_in_project(callers: Sequence[int], namer: SiteNamer) -> InlineFrame | None:
    """Returns the innermost frame in the project's own source, which alone has relative paths."""
    for call in map(namer.caller_at, callers):
        if call is None or call.name is None:
            continue
        for frame in call.name.frames:
            if frame.source and not posixpath.isabs(frame.source):
                return frame
    return None


def _with_callers(capture: Capture) -> list[tuple[OverrunRecord, list[int]]]:
    """Returns each overrun with its return addresses, the innermost first."""
    found: list[tuple[OverrunRecord, list[int]]] = []
    for record in capture.in_order:
        if isinstance(record, OverrunRecord):
            found.append((record, []))
        elif isinstance(record, OverrunCallRecord) and found:
            found[-1][1].append(record.caller)
    return found


def read_overruns(capture: Capture, names: Names) -> list[Overrun]:
    """Returns the overruns that one guard pass recorded."""
    namer = SiteNamer(capture.all(CodeRecord), names)
    overruns = []
    for record, callers in _with_callers(capture):
        side = _Side(record.name, record.before)
        extents = [each.bytes for each in capture.all(OverrunExtentRecord) if _Side(each.name, each.before) == side]
        extent = max([record.gap + 1, *extents])
        overruns.append(Overrun(record, not callers, _frame_in_project(callers, namer), extent))
    return overruns


def _rank(overrun: Overrun) -> tuple[bool, bool, int]:
    """Returns a key that sorts the most informative overrun first.

    A write says more than a read, and a fault more than a canary. The nearest is from that side's own pass.
    """
    return overrun.record.access == "read", overrun.by_canary, overrun.record.gap


def one_for_each_side(overruns: Sequence[Overrun]) -> list[Overrun]:
    """Returns the most informative overrun at each end of a buffer, with the largest extent of them all."""
    by_side: dict[_Side, list[Overrun]] = {}
    for overrun in overruns:
        by_side.setdefault(_Side(overrun.record.name, overrun.record.before), []).append(overrun)
    return [min(found, key=_rank)._replace(extent=max(each.extent for each in found)) for found in by_side.values()]


def _distance(record: OverrunRecord) -> str:
    if record.before:
        return f"{exact(record.gap + 1)} before the start of"
    if record.gap:
        return f"{exact(record.gap)} after the end of"
    return "right after the end of"


def _location(overrun: Overrun) -> str:
    record, frame = overrun.record, overrun.frame
    place = f"in the layer {record.layer}" if record.layer else f"in the phase {record.phase}"
    if overrun.by_canary:
        return f"{place}. It stayed in the padding that alignment leaves, so its line is not known."
    if frame is None:
        return f"{place}. No line of the project was found on its stack."
    return f"{place}, by {frame.function or 'the code'} at {frame.source}."


def overrun_finding(overrun: Overrun, *, explains_crash: bool) -> Finding:
    """Returns the error for an overrun. With `explains_crash`, it is named as the likely cause of a crash."""
    record = overrun.record
    access = f"A {record.access}" if record.access else "An access"
    message = f"{access} {_distance(record)} {record.name}, which has {exact(record.bytes)}, {_location(overrun)}"
    if overrun.extent > record.gap + 1:
        message += f" Accesses went at least {exact(overrun.extent)} outside it."
    if explains_crash:
        message += " With room around its buffers the program did not crash, so this is the likely cause."
    return Finding.of(Code.OVERRUN, message, bytes=overrun.extent, buffers=(record.name,))

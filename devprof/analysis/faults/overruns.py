"""Accesses outside a buffer: from the records of the guard passes to findings."""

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
    """An access, and its innermost frame in the project. `reach` is the farthest of any on that side, in bytes."""

    record: OverrunRecord
    by_canary: bool
    frame: InlineFrame | None
    reach: int


def _frame_in_project(callers: Sequence[int], namer: SiteNamer) -> InlineFrame | None:
    """Only the project's own lines have relative paths."""
    for call in map(namer.caller_at, callers):
        if call is None or call.name is None:
            continue
        for frame in call.name.frames:
            if frame.source and not posixpath.isabs(frame.source):
                return frame
    return None


def _with_callers(capture: Capture) -> list[tuple[OverrunRecord, list[int]]]:
    found: list[tuple[OverrunRecord, list[int]]] = []
    for record in capture.in_order:
        if isinstance(record, OverrunRecord):
            found.append((record, []))
        elif isinstance(record, OverrunCallRecord) and found:
            found[-1][1].append(record.caller)
    return found


def read_overruns(capture: Capture, names: Names) -> list[Overrun]:
    namer = SiteNamer(capture.all(CodeRecord), names)
    overruns = []
    for record, callers in _with_callers(capture):
        side = _Side(record.name, record.before)
        reaches = [each.bytes for each in capture.all(OverrunExtentRecord) if _Side(each.name, each.before) == side]
        reach = max([record.gap + 1, *reaches])
        overruns.append(Overrun(record, not callers, _frame_in_project(callers, namer), reach))
    return overruns


def _rank(overrun: Overrun) -> tuple[bool, bool, int]:
    """A write says more than a read, and a fault more than a canary. The nearest is from that side's own pass."""
    return overrun.record.access == "read", overrun.by_canary, overrun.record.gap


def most_telling(overruns: Sequence[Overrun]) -> list[Overrun]:
    """One for each end of a buffer, with the farthest reach of them all."""
    by_side: dict[_Side, list[Overrun]] = {}
    for overrun in overruns:
        by_side.setdefault(_Side(overrun.record.name, overrun.record.before), []).append(overrun)
    return [min(found, key=_rank)._replace(reach=max(each.reach for each in found)) for found in by_side.values()]


def _distance(record: OverrunRecord) -> str:
    if record.before:
        return f"{exact(record.gap + 1)} before the start of"
    if record.gap:
        return f"{exact(record.gap)} after the end of"
    return "right after the end of"


def _whereabouts(overrun: Overrun) -> str:
    record, frame = overrun.record, overrun.frame
    place = f"in the layer {record.layer}" if record.layer else f"in the phase {record.phase}"
    if overrun.by_canary:
        return f"{place}. It stayed in the padding that alignment leaves, so its line is not known."
    if frame is None:
        return f"{place}. No line of the project was found on its stack."
    return f"{place}, by {frame.function or 'the code'} at {frame.source}."


def overrun_finding(overrun: Overrun, *, explains_crash: bool) -> Finding:
    record = overrun.record
    access = f"A {record.access}" if record.access else "An access"
    message = f"{access} {_distance(record)} {record.name}, which has {exact(record.bytes)}, {_whereabouts(overrun)}"
    if overrun.reach > record.gap + 1:
        message += f" Accesses went at least {exact(overrun.reach)} outside it."
    if explains_crash:
        message += " With room around its buffers the program did not crash, so this is the likely cause."
    return Finding.of(Code.OVERRUN, message, bytes=overrun.reach, buffers=(record.name,))

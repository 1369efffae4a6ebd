"""Reads what a program announces, and finds the buffers that it leaves out."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation

from msgspec.structs import replace

from devprof.base.text import listing
from devprof.base.units import exact
from devprof.engines.interface import Dialect, Survey, Term
from devprof.model import Announced, Buffer, Finding, overlap_bytes

_MOST_SUMS = 200_000
_GROUPS = {
    "static": "of scratch made before main",
    "construct": "made by the constructor",
    "init": "of what init() itself allocates",
}


def read_announcement(match: re.Match[str], dialect: Dialect) -> Announced | None:
    written = (match[1] or "").strip()
    grouped = dialect.digits is None and re.fullmatch(r"\d{1,3}(,\d{3})+(\.\d+)?", written)
    try:
        number = Decimal(written.replace(",", "" if grouped else "."))
    except InvalidOperation:
        return None
    if not number.is_finite() or abs(number.adjusted()) > 30:
        return None
    last_digit = (
        number.adjusted() - dialect.digits + 1 if dialect.digits and number else int(number.as_tuple().exponent)
    )
    half_step = Decimal(10) ** last_digit * dialect.unit / 2 if number else Decimal(0)
    tolerance = 0 if half_step <= Decimal("0.5") else math.ceil(half_step)
    start = match.string.rfind("\n", 0, match.start()) + 1
    line = match.string[start:].partition("\n")[0].strip()[:300]
    return Announced(bytes=round(number * dialect.unit), origin="program", tolerance_bytes=tolerance, line=line)


def _size(buffer: Buffer) -> int | None:
    return next(
        (size for size in (buffer.measured_bytes, buffer.announced_bytes, buffer.estimated_bytes) if size is not None),
        None,
    )


def _left_out_by_source(terms: Sequence[Term], buffers: list[Buffer]) -> list[Buffer] | None:
    """Crosses off a buffer for each term: the one that its line names first, else one of its size."""
    rest = dict(enumerate(buffers))
    by_name = {buffer.name: index for index, buffer in rest.items()}
    unnamed: Counter[int] = Counter()
    for term in terms:
        named = (by_name.get(word) for word in re.findall(r"\w+", re.sub(r"(?<=_raw)(?=[a-z])", " ", term.source)))
        index = next((index for index in named if index is not None), None)
        if index in rest and index is not None and _size(rest[index]) == term.bytes:
            del rest[index]
        else:
            unnamed[term.bytes] += 1
    for size, count in unnamed.items():
        alike = [index for index, buffer in rest.items() if _size(buffer) == size]
        # A layer's buffer would have been named, and hidden scratch is not known to init().
        likeliest = [i for i in alike if rest[i].phase == "init" and rest[i].kind != "activation"]
        chosen = alike if len(alike) == count else likeliest
        if len(chosen) != count:
            return None
        for index in chosen:
            del rest[index]
    return list(rest.values())


def _left_out_by_size(buffers: list[Buffer], missing: int, tolerance: int) -> list[Buffer] | None:
    """The only group of buffers, or else the only set, that adds up to what is missing."""
    groups: dict[tuple[str, str], list[Buffer]] = defaultdict(list)
    for buffer in buffers:
        groups[buffer.phase, buffer.kind].append(buffer)
    for parts in (list(groups.values()), [[buffer] for buffer in buffers]):
        # For each sum, the one way to reach it; None if there are several.
        ways: dict[int, tuple[int, ...] | None] = {0: ()}
        for index, part in enumerate(parts):
            size = sum(_size(buffer) or 0 for buffer in part)
            for total, way in list(ways.items()) if size else ():
                if total + size <= missing + tolerance:
                    ways[total + size] = None if way is None or total + size in ways else (*way, index)
            if len(ways) * len(parts) > _MOST_SUMS * 20:
                return None
        found = [way for total, way in ways.items() if abs(total - missing) <= tolerance]
        if found:
            return [buffer for index in found[0] for buffer in parts[index]] if len(found) == 1 and found[0] else None
    return None


def _describe(left_out: list[Buffer]) -> str:
    groups: dict[str, list[Buffer]] = defaultdict(list)
    for buffer in left_out:
        groups[buffer.phase].append(buffer)
    parts = [
        (exact(sum(_size(buffer) or 0 for buffer in group)), _GROUPS.get(phase, f"in the phase {phase}"), group)
        for phase, group in groups.items()
    ]
    described = [f"{what} ({listing([buffer.name for buffer in group], 10)})" for _, what, group in parts]
    if len(parts) == 1:
        return f" {described[0]}"
    return ": " + "; ".join(f"{part[0]} {text}" for part, text in zip(parts, described, strict=True))


def check_announcement(
    announced: Announced, rows: Sequence[Buffer], survey: Survey | None
) -> tuple[Announced, list[Finding]]:
    """Also sharpens a rounded figure, where the source's own sum or the buffers round to the same line."""
    buffers = [row for row in rows if row.persistent and _size(row) is not None]
    overlap = overlap_bytes(buffers)
    total, tolerance = sum(_size(buffer) or 0 for buffer in buffers) - overlap, announced.tolerance_bytes
    if not buffers:
        return announced, []
    terms = survey.announcement if survey and announced.origin == "program" else None
    stated = sum(term.bytes for term in terms or ())
    wrapped = (stated if terms else total) >= 1 << 31 and announced.origin == "program" and announced.bytes < 1 << 31
    if wrapped or announced.bytes < 0:
        message = (
            f"The announcement is summed in a 32-bit int, which has wrapped around; the buffers take {exact(total)}."
        )
        return announced, [
            Finding(code="announcement-incomplete", severity="warning", message=message, bytes=total - announced.bytes)
        ]
    left_out = None
    if terms and abs(stated - announced.bytes) <= tolerance:
        announced, tolerance = replace(announced, bytes=stated, tolerance_bytes=0), 0
        left_out = _left_out_by_source(terms, buffers)
    missing = total - announced.bytes
    if abs(missing) <= tolerance:
        return announced, []
    if missing < 0:
        message = f"The announcement is {exact(-missing)} more than the {exact(total)} that the known buffers take."
        return announced, [Finding(code="announcement-excess", message=message, bytes=-missing)]
    if announced.origin == "hooks":
        left_out = [buffer for buffer in buffers if buffer.announced_bytes is None] or None
    if left_out is None or abs(sum(_size(buffer) or 0 for buffer in left_out) - missing) > tolerance:
        left_out = None if overlap else _left_out_by_size(buffers, missing, tolerance)
    if left_out:
        missing = sum(_size(buffer) or 0 for buffer in left_out)
    where = f", summed at {survey.announcement_site}," if survey and terms else ""
    message = f"The announcement{where} leaves out {'about ' * bool(tolerance and not left_out)}{exact(missing)}"
    message += f"{_describe(left_out)}." if left_out else ". Nothing shows which buffers those are."
    names = tuple(buffer.name for buffer in left_out or ())
    return announced, [
        Finding(code="announcement-incomplete", severity="warning", message=message, bytes=missing, buffers=names)
    ]

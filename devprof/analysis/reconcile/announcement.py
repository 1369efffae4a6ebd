"""Compares the memory that a program announces with its buffers, and finds those that it leaves out."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from devprof.base.text import listing
from devprof.base.units import exact
from devprof.engines.prediction import AnnouncedSum, AnnouncedTerm
from devprof.model import Announced, Buffer, Code, Finding, overlap_bytes

# The search for a set of buffers gives up when the sums to keep, times the parts, come to this.
_MOST_WORK = 4_000_000
_PHASE_PHRASES = {
    "static": "of scratch made before main",
    "construct": "made by the constructor",
    "init": "of what init() itself allocates",
}


class CheckedAnnouncement(NamedTuple):
    """An announcement, and the findings on it. It is made exact if the source's own sum rounds to the printed line."""

    announced: Announced
    findings: list[Finding]


def _known_size(buffer: Buffer) -> int | None:
    """Returns a buffer's size in bytes: measured, or else announced, or else estimated."""
    for size in (buffer.measured_bytes, buffer.announced_bytes, buffer.estimated_bytes):
        if size is not None:
            return size
    return None


def _total(buffers: Sequence[Buffer]) -> int:
    return sum(_known_size(buffer) or 0 for buffer in buffers)


def _buffers_of_unnamed_terms(rest: dict[int, Buffer], size: int, count: int) -> list[int] | None:
    """Returns the indexes of the buffers that `count` terms of one size stand for, if only one choice is likely."""
    alike = [index for index, buffer in rest.items() if _known_size(buffer) == size]
    if len(alike) == count:
        return alike
    # A layer's buffer would have been named, and scratch that is made earlier is not known to set-up.
    likeliest = [index for index in alike if rest[index].phase == "init" and rest[index].kind != "activation"]
    return likeliest if len(likeliest) == count else None


def _left_out_by_source(terms: Sequence[AnnouncedTerm], buffers: list[Buffer]) -> list[Buffer] | None:
    """Returns the buffers for which the source's sum has no term, or None if that is ambiguous.

    Each term crosses off one buffer: the one that its line names first, or else one of its size.
    """
    rest = dict(enumerate(buffers))
    by_name = {buffer.name: index for index, buffer in rest.items()}
    unnamed: Counter[int] = Counter()
    for term in terms:
        named = [by_name[name] for name in term.names if name in by_name]
        if named and named[0] in rest and _known_size(rest[named[0]]) == term.bytes:
            del rest[named[0]]
        else:
            unnamed[term.bytes] += 1
    for size, count in unnamed.items():
        meant = _buffers_of_unnamed_terms(rest, size, count)
        if meant is None:
            return None
        for index in meant:
            del rest[index]
    return list(rest.values())


# The indexes of the sizes that give a sum; None if several choices give it.
_Choice = tuple[int, ...] | None


def _choices_by_sum(sizes: list[int], most: int) -> dict[int, _Choice] | None:
    """Returns every sum up to `most` that some of `sizes` give, or None if there are too many to try."""
    choices: dict[int, _Choice] = {0: ()}
    for index, size in enumerate(sizes):
        if not size:
            continue
        for total, choice in list(choices.items()):
            if total + size > most:
                continue
            is_ambiguous = choice is None or total + size in choices
            choices[total + size] = None if is_ambiguous else (*(choice or ()), index)
        if len(choices) * len(sizes) > _MOST_WORK:
            return None
    return choices


def _left_out_by_size(buffers: list[Buffer], missing: int, tolerance: int) -> list[Buffer] | None:
    """Returns the only groups of buffers, or else the only single ones, that add up to what is missing."""
    groups: dict[tuple[str, str], list[Buffer]] = defaultdict(list)
    for buffer in buffers:
        groups[buffer.phase, buffer.kind].append(buffer)
    for parts in (list(groups.values()), [[buffer] for buffer in buffers]):
        choices = _choices_by_sum([_total(part) for part in parts], missing + tolerance)
        if choices is None:
            return None
        fitting = [choice for total, choice in choices.items() if abs(total - missing) <= tolerance]
        if len(fitting) == 1 and fitting[0]:
            return [buffer for index in fitting[0] for buffer in parts[index]]
        if fitting:
            return None
    return None


def _left_out(
    announced: Announced, buffers: list[Buffer], terms: Sequence[AnnouncedTerm], missing: int
) -> list[Buffer] | None:
    """Returns the buffers that the announcement leaves out, or None if nothing shows which they are.

    `terms` are given only if they are known to be the announcement's.
    """
    suspects = None
    if announced.origin == "hooks":
        suspects = [buffer for buffer in buffers if buffer.announced_bytes is None]
    elif terms:
        suspects = _left_out_by_source(terms, buffers)
    if suspects and abs(_total(suspects) - missing) <= announced.tolerance_bytes:
        return suspects
    if overlap_bytes(buffers):
        return None
    return _left_out_by_size(buffers, missing, announced.tolerance_bytes)


def _describe(left_out: list[Buffer]) -> str:
    by_phase: dict[str, list[Buffer]] = defaultdict(list)
    for buffer in left_out:
        by_phase[buffer.phase].append(buffer)
    parts = []
    for phase, group in by_phase.items():
        when = _PHASE_PHRASES.get(phase, f"in the phase {phase}")
        parts.append(f"{exact(_total(group))} {when} ({listing([buffer.name for buffer in group], 10)})")
    if len(parts) == 1:
        return parts[0]
    return f"{exact(_total(left_out))}: {'; '.join(parts)}"


def _incomplete(left_out: list[Buffer] | None, missing: int, *, rounded: bool, source: AnnouncedSum | None) -> Finding:
    subject = f"The announcement, summed at {source.site}," if source else "The announcement"
    if left_out:
        message = f"{subject} leaves out {_describe(left_out)}."
        names = tuple(buffer.name for buffer in left_out)
        return Finding.of(Code.ANNOUNCEMENT_INCOMPLETE, message, bytes=_total(left_out), buffers=names)
    amount = f"about {exact(missing)}" if rounded else exact(missing)
    message = f"{subject} leaves out {amount}. Nothing shows which buffers those are."
    return Finding.of(Code.ANNOUNCEMENT_INCOMPLETE, message, bytes=missing)


def _has_wrapped(announced: Announced, true_sum: int, sum_bits: int | None) -> bool:
    """Says whether the program's sum has overflowed its signed integer."""
    if announced.bytes < 0:
        return True
    if sum_bits is None or announced.origin != "program":
        return False
    return announced.bytes < 1 << (sum_bits - 1) <= true_sum


def _wrapped(announced: Announced, total: int, sum_bits: int | None) -> Finding:
    message = (
        f"The announcement is summed in a {sum_bits or 32}-bit int, which has wrapped around; the buffers take "
        f"{exact(total)}."
    )
    return Finding.of(Code.ANNOUNCEMENT_INCOMPLETE, message, bytes=total - announced.bytes)


def _difference(
    announced: Announced, buffers: list[Buffer], source: AnnouncedSum | None, terms: Sequence[AnnouncedTerm]
) -> list[Finding]:
    total = _total(buffers) - overlap_bytes(buffers)
    missing = total - announced.bytes
    if abs(missing) <= announced.tolerance_bytes:
        return []
    if missing < 0:
        message = f"The announcement is {exact(-missing)} more than the {exact(total)} that the known buffers take."
        return [Finding.of(Code.ANNOUNCEMENT_EXCESS, message, bytes=-missing)]
    left_out = _left_out(announced, buffers, terms, missing)
    return [_incomplete(left_out, missing, rounded=announced.tolerance_bytes > 0, source=source)]


def check_announcement(
    announced: Announced, rows: Sequence[Buffer], source: AnnouncedSum | None = None, sum_bits: int | None = None
) -> CheckedAnnouncement:
    """Compares an announcement with the persistent buffers.

    `source` is how the program's source sums its announcement, and `sum_bits` the width of that sum.
    """
    buffers = [row for row in rows if row.persistent and _known_size(row) is not None]
    if not buffers:
        return CheckedAnnouncement(announced, [])
    total = _total(buffers) - overlap_bytes(buffers)
    if announced.origin != "program":
        source = None
    stated = source.total_bytes if source else total
    if _has_wrapped(announced, stated, sum_bits):
        return CheckedAnnouncement(announced, [_wrapped(announced, total, sum_bits)])
    terms: Sequence[AnnouncedTerm] = ()
    if source and abs(stated - announced.bytes) <= announced.tolerance_bytes:
        announced, terms = replace(announced, bytes=stated, tolerance_bytes=0), source.terms
    return CheckedAnnouncement(announced, _difference(announced, buffers, source, terms))

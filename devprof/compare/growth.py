"""What grew between two runs."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from devprof.base.text import listing
from devprof.base.units import KIB, parse_size, size
from devprof.errors import InputError
from devprof.model import Change, Finding, Result, Run, overlap_bytes

# How far each figure moves between runs of one binary. Pages of files come in by the 64 KiB around
# each fault, so their number depends on where the libraries happen to be loaded.
_FILE_NOISE = 512 * KIB
_FILE_ROW_NOISE = 320 * KIB
_ANONYMOUS_NOISE = 40 * KIB
_HEAP_NOISE = 8 * KIB


class Allowance(NamedTuple):
    share: float
    bytes: int

    @classmethod
    def parse(cls, text: str) -> "Allowance":
        if match := re.fullmatch(r"\s*(\d{1,6}(?:\.\d{1,6})?)\s*%\s*", text):
            return cls(float(match[1]) / 100, 0)
        if not re.fullmatch(r"\s*(0|[\d.]+\s*[a-zA-Z]+)\s*", text):
            raise InputError(f"{text!r} is not an allowed growth.", "Give a share such as 5% or a size such as 64KiB.")
        return cls(0, parse_size(text))

    def __str__(self) -> str:
        return size(self.bytes) if self.bytes else f"{self.share * 100:g}%"


def counterpart(result: Result, others: Sequence[Result], *, alone: bool) -> Result | None:
    """`alone` says that `result` is its target's only one, so that a renamed program can be matched too."""
    same_target = [other for other in others if other.target == result.target]
    same_program = [other for other in same_target if other.program == result.program]
    exact = [other for other in same_program if other.threads == result.threads]
    return next(
        iter(
            exact or same_program[:1] * (len(same_program) == 1) or same_target[:1] * (alone and len(same_target) == 1)
        ),
        None,
    )


def _buffers(result: Result, *, measured: bool) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for buffer in result.buffers:
        sizes[buffer.name] += (buffer.measured_bytes if measured else buffer.estimated_bytes) or 0
    return sizes


def _totals(result: Result, *, measured: bool) -> dict[str, tuple[int | None, int]]:
    """Each figure and its noise."""
    rss, heap, estimate = result.rss, result.heap, result.estimate
    persistent = [buffer.measured_bytes or 0 for buffer in result.buffers if buffer.persistent]
    huge = 2048 * KIB if rss and rss.huge_page_bytes else 0
    if not measured:
        return {
            "estimated buffers": (estimate and estimate.persistent_bytes, 0),
            "predicted RSS": (estimate and estimate.rss_bytes, _FILE_NOISE),
        }
    return {
        "peak RSS": (rss and rss.peak_bytes, _FILE_NOISE + huge + (rss.peak_bytes // 100 if rss else 0)),
        "anonymous RSS": (
            rss and rss.anonymous_bytes,
            _ANONYMOUS_NOISE + huge + ((rss.anonymous_bytes or 0) // 200 if rss else 0),
        ),
        "peak heap": (heap and heap.peak_bytes, _HEAP_NOISE),
        "buffers": (sum(persistent) - overlap_bytes(result.buffers) if persistent else None, 0),
    }


def _conditions(result: Result) -> dict[str, object]:
    board = result.board
    return {
        "kernel": board and board.kernel,
        "threads": result.threads,
        "huge pages": board and board.huge_pages,
        "page size": board and board.page_bytes,
        "architecture": board and board.abi,
        "link mode": result.build and result.build.runtime,
    }


def compare_results(old: Result, new: Result, allowance: Allowance) -> tuple[tuple[Change, ...], list[Finding]]:
    """The totals decide; buffers and ledger rows say where a change lies."""
    if old.error or old.status not in ("ok", "failed"):
        return (), [
            Finding(
                code="no-baseline",
                severity="warning",
                message=f"The older run ended as {old.status}, so there is nothing to compare with.",
            )
        ]
    measured = all(result.heap or result.rss for result in (old, new))
    changes, before = [], _totals(old, measured=measured)
    for name, (now, noise) in _totals(new, measured=measured).items():
        if now is not None and (then := before[name][0]) is not None:
            grew = now - then > max(noise, allowance.bytes, allowance.share * then)
            changes.append(Change(scope="total", name=name, old_bytes=then, new_bytes=now, grew=grew))
    if not changes:
        return (), [
            Finding(code="nothing-to-compare", severity="error", message="The two results have no figure in common.")
        ]
    was, is_now = _buffers(old, measured=measured), _buffers(new, measured=measured)
    details = [
        Change(scope="buffer", name=n, old_bytes=was[n], new_bytes=is_now[n], grew=is_now[n] > was[n])
        for n in {**was, **is_now}
        if was[n] != is_now[n]
    ]
    if old.rss and new.rss and old.rss.ledger and new.rss.ledger:
        rows = [{row.name: row for row in result.ledger} for result in (old.rss, new.rss)]
        for name, row in (rows[0] | rows[1]).items():
            then, now = (side[name].bytes if name in side else 0 for side in rows)
            if abs(now - then) > (
                _FILE_ROW_NOISE if row.group == "libraries" else 64 * KIB if row.file_bytes else _ANONYMOUS_NOISE
            ):
                details.append(Change(scope="ledger", name=name, old_bytes=then, new_bytes=now, grew=now > then))
    details.sort(key=lambda change: (change.scope, change.old_bytes - change.new_bytes))

    def describe(selected: list[Change]) -> str:
        return listing([f"{change.name} by {size(change.new_bytes - change.old_bytes)}" for change in selected], 5)

    findings = []
    if over := [change for change in changes if change.grew]:
        findings.append(
            Finding(code="growth", severity="error", message=f"Grew by more than {allowance}: {describe(over)}.")
        )
    if grown := [change for change in details if change.scope == "buffer" and change.grew]:
        names, total = (
            tuple(change.name for change in grown),
            sum(change.new_bytes - change.old_bytes for change in grown),
        )
        findings.append(
            Finding(code="buffer-grew", message=f"Buffers that grew: {describe(grown)}.", buffers=names, bytes=total)
        )
    earlier = _conditions(old)
    if differing := [
        f"{name} ({earlier[name]}, now {value})" for name, value in _conditions(new).items() if value != earlier[name]
    ]:
        findings.append(
            Finding(
                code="conditions-differ",
                severity="warning",
                message=f"The runs differ in {listing(differing)}, which moves the figures too.",
            )
        )
    return (*changes, *details), findings


def diff_runs(old: Run, new: Run, allowance: Allowance) -> list[Result]:
    results, matched = [], []
    for result in new.results:
        shell = Result(target=result.target, program=result.program, threads=result.threads)
        alone = sum(other.target == result.target for other in new.results) == 1
        earlier = (
            old.results[0]
            if len(old.results) == len(new.results) == 1
            else counterpart(result, old.results, alone=alone)
        )
        matched.append(earlier)
        if result.error or result.status not in ("ok", "failed"):
            shell = shell.adding(
                Finding(code="not-measured", severity="error", message=f"The newer run ended as {result.status}.")
            )
        elif earlier is None:
            shell = shell.adding(
                Finding(code="no-baseline", message="The older run has no result for this program and target.")
            )
        else:
            changes, findings = compare_results(earlier, result, allowance)
            shell = Result(
                target=result.target, program=result.program, threads=result.threads, changes=changes
            ).adding(*findings)
        results.append(shell)
    if not any(matched):
        raise InputError("The two runs have no program and target in common.", "Compare runs of the same targets.")
    gone = Finding(
        code="not-measured", severity="warning", message="The newer run has no result for this program and target."
    )
    return results + [
        Result(target=r.target, program=r.program, threads=r.threads).adding(gone)
        for r in old.results
        if not any(r is m for m in matched)
    ]

"""Finds what grew between two runs."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from devprof.base.text import listing
from devprof.base.units import KIB, parse_percent, parse_size, size
from devprof.compare.runs.sites import site_changes
from devprof.compare.runs.totals import Pairing, Totals, failed_at_its_work, pair_totals
from devprof.errors import InputError
from devprof.model import Change, Code, Finding, LedgerRow, Result, RowId, Run, SystemMemory, metrics
from devprof.model.verdicts import Verdict, judge

# How far a ledger's row moves between runs of one binary.
_LIBRARY_ROW_NOISE = 320 * KIB
_FILE_ROW_NOISE = 64 * KIB
_SYSTEM_ROW_NOISE = 256 * KIB

# What comes of growth: it fails the result, it is told and accepted, or it is only among the changes.
OnGrowth = Literal["fail", "accept", "ignore"]

_HOW_TO_ACCEPT = "If that is meant, take this run as the new baseline; in a folder of runs, with devprof accept."
_MOST_PLACES_NAMED = 3
# What moves the figures, apart from the program.
_CONDITIONS: dict[str, Callable[[Result], object]] = {
    "kernel": lambda result: result.board and result.board.kernel,
    "threads": lambda result: result.threads,
    "huge pages": lambda result: result.board and result.board.huge_pages,
    "page size": lambda result: result.board and result.board.page_bytes,
    "architecture": lambda result: result.board and result.board.abi,
    "link mode": lambda result: result.build and result.build.runtime,
    "view of the board": lambda result: (
        result.system and ("partial" if result.has(Code.BOARD_PARTLY_SEEN) else "whole")
    ),
    "board image": lambda result: result.board and result.board.image,
}


class Allowance(NamedTuple):
    """How much a total may grow: a share of its old size, or a number of bytes."""

    share: float
    bytes: int

    @classmethod
    def parse(cls, text: str) -> "Allowance":
        if (share := parse_percent(text)) is not None:
            return cls(share, 0)
        if not re.fullmatch(r"\s*(0|[\d.]+\s*[a-zA-Z]+)\s*", text):
            raise InputError(f"{text!r} is not an allowed growth.", "Give a share such as 5% or a size such as 64KiB.")
        return cls(0, parse_size(text))

    def __str__(self) -> str:
        if self.bytes:
            return size(self.bytes)
        return f"{self.share * 100:g}%"


def arguments_of(result: Result) -> tuple[str, ...]:
    """Returns what a job was given: its program's arguments, and its engine's settings."""
    settings = result.engine.settings if result.engine else {}
    arguments = result.run.arguments if result.run else ()
    return (*arguments, *(f"{key}={value}" for key, value in sorted(settings.items())))


def counterpart(result: Result, others: Sequence[Result], *, is_only_one: bool) -> Result | None:
    """Chooses the one of `others` to compare `result` with.

    `is_only_one` says that `result` is its target's only one, so that a renamed program can be matched too. Jobs of one
    name on one target are told apart by their arguments, and then by their place in the plan.
    """

    def differences(other: Result) -> tuple[bool, bool]:
        return arguments_of(other) != arguments_of(result), other.folder != result.folder

    same_target = [other for other in others if other.target == result.target]
    same_program = [other for other in same_target if other.program == result.program]
    for other in sorted(same_program, key=differences):
        if result.threads in (None, other.threads):
            return other
    if len(same_program) == 1:
        return same_program[0]
    if is_only_one and len(same_target) == 1:
        return same_target[0]
    return None


def is_complete(result: Result) -> bool:
    """Says whether the job did its work to the end, and was watched until then."""
    return result.ran_to_end and not failed_at_its_work(result) and (result.job is None or result.job.complete)


def _total_changes(old: Totals, new: Totals, allowance: Allowance) -> Iterator[Change]:
    """Yields a change, with its verdict, for each total that both sides know."""
    for metric, now in new.items():
        if then := old.get(metric):
            verdict = judge(now.gain_since(then), max(now.noise, allowance.bytes, allowance.share * then.bytes))
            yield Change(
                scope="total",
                name=metric.label,
                metric=metric.key,
                old_bytes=then.bytes,
                new_bytes=now.bytes,
                grew=verdict is Verdict.FAIL,
                verdict=verdict.in_growth,
            )


def _outside_sizes(result: Result) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for part in result.job.outside_rss if result.job else ():
        sizes[part.name] += part.bytes
    return sizes


def _outside_changes(old: Result, new: Result) -> Iterator[Change]:
    """Yields a change for each part outside RSS that moved beyond its noise and doubt, if both have a total."""
    figures = metrics.TOTAL.figure(old), metrics.TOTAL.figure(new)
    doubts = [figure.value - figure.least for figure in figures if figure.value is not None]
    if len(doubts) < len(figures):
        return
    old_sizes, new_sizes = _outside_sizes(old), _outside_sizes(new)
    for name in {**old_sizes, **new_sizes}:
        then, now = old_sizes[name], new_sizes[name]
        if abs(now - then) > metrics.COUNTER_NOISE + max(doubts):
            yield Change(scope="outside-rss", name=name, old_bytes=then, new_bytes=now, grew=now > then)


def _system_sizes(system: SystemMemory) -> Counter[str]:
    """Returns the bytes in use, in RAM and swap, by name. Process numbers differ from boot to boot."""
    sizes: Counter[str] = Counter()
    for row in system.rows:
        if row.is_in_use:
            sizes[row.name] += row.bytes + row.swap_bytes
    return sizes


def _system_changes(old: Result, new: Result) -> Iterator[Change]:
    """Yields a change for each row of the whole board that moved beyond its noise."""
    if old.system and new.system:
        old_sizes, new_sizes = _system_sizes(old.system), _system_sizes(new.system)
        for name in {**old_sizes, **new_sizes}:
            then, now = old_sizes[name], new_sizes[name]
            if abs(now - then) > _SYSTEM_ROW_NOISE:
                yield Change(scope="system", name=name, old_bytes=then, new_bytes=now, grew=now > then)


def _buffer_sizes(result: Result, *, measured: bool) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for buffer in result.buffers:
        value = buffer.measured_bytes if measured else buffer.estimated_bytes
        sizes[buffer.name] += value or 0
    return sizes


def _buffer_changes(old: Result, new: Result, *, measured: bool) -> Iterator[Change]:
    old_sizes = _buffer_sizes(old, measured=measured)
    new_sizes = _buffer_sizes(new, measured=measured)
    for name in {**old_sizes, **new_sizes}:
        then, now = old_sizes[name], new_sizes[name]
        if now != then:
            yield Change(scope="buffer", name=name, old_bytes=then, new_bytes=now, grew=now > then)


def _row_noise(row: LedgerRow) -> int:
    if row.group == "libraries":
        return _LIBRARY_ROW_NOISE
    if row.file_bytes:
        return _FILE_ROW_NOISE
    return metrics.PEAK_ANONYMOUS.noise.bytes


def _programs_rows(result: Result) -> list[LedgerRow]:
    """Returns the ledger without devprof's own memory."""
    return [row for row in result.rss.ledger if row.id is not RowId.HOOKS] if result.rss else []


def _ledger_changes(old: list[LedgerRow], new: list[LedgerRow]) -> Iterator[Change]:
    """Yields a change for each row that moved by more than its noise, if both sides have a ledger."""
    if not old or not new:
        return
    old_sizes = {row.name: row.bytes for row in old}
    new_sizes = {row.name: row.bytes for row in new}
    noises = {row.name: _row_noise(row) for row in (*old, *new)}
    for name, noise in noises.items():
        then, now = old_sizes.get(name, 0), new_sizes.get(name, 0)
        if abs(now - then) > noise:
            yield Change(scope="ledger", name=name, old_bytes=then, new_bytes=now, grew=now > then)


def _by_gain(changes: Iterable[Change]) -> list[Change]:
    return sorted(changes, key=lambda change: change.gain, reverse=True)


def _describe(changes: list[Change]) -> str:
    return listing([f"{change.name} by {size(change.gain)}" for change in changes], 5)


def _place_sentence(change: Change) -> str:
    grew = f"{change.name} grew {size(change.gain)}"
    if change.source:
        return f"{grew}, {posixpath.basename(change.source)}."
    return f"{grew}."


def _growth_message(over: list[Change], places: list[Change], allowance: Allowance) -> str:
    sentences = [_place_sentence(change) for change in _by_gain(places)[:_MOST_PLACES_NAMED] if change.grew]
    return " ".join([*sentences, f"Grew by more than {allowance}: {_describe(over)}."])


def _gate_findings(code: Code, message: str, on_growth: OnGrowth, hint: str = "") -> list[Finding]:
    """Returns the finding for a check that did not pass."""
    if on_growth == "fail":
        return [Finding.of(code, f"{message} {hint}".rstrip())]
    if on_growth == "accept":
        return [Finding.of(Code.GROWTH_ACCEPTED, message)]
    return []


def _why_in_doubt(change: Change, pairing: Pairing) -> str:
    (metric,) = (metric for metric in pairing.new if metric.key == change.metric)
    then, now = pairing.old[metric].figure, pairing.new[metric].figure
    which, figure = ("newer", now) if now.most - now.least >= then.most - then.least else ("older", then)
    if figure.is_lower_bound:
        return f"In the {which} run, {figure.doubt}."
    return f"The {which} run's {metric.label} is between {size(figure.least)} and {size(figure.most)}: {figure.doubt}."


def _unchecked_findings(totals: list[Change], pairing: Pairing, on_growth: OnGrowth) -> Iterator[Finding]:
    """Yields the finding on the totals that may have grown: those in too much doubt, and those that are gone."""
    sentences = [_why_in_doubt(change, pairing) for change in totals if change.verdict == "inconclusive"]
    is_cut_short = any(total.figure.is_lower_bound for total in pairing.new.values())
    # An accepted run is the baseline from now on, whatever the older one knew.
    fails = on_growth == "fail" or (on_growth == "accept" and is_cut_short)
    if pairing.lost:
        sentences.append(f"The newer run has no figure for: {', '.join(metric.label for metric in pairing.lost)}.")
    if sentences:
        advice = "Measure again, or take this run as the new baseline."
        message = " ".join(["Growth could not be ruled out.", *dict.fromkeys(sentences), advice])
        yield Finding.of(Code.NOT_MEASURED, message, severity="error" if fails else "warning")


def _buffer_findings(buffers: list[Change]) -> Iterator[Finding]:
    if grown := [change for change in buffers if change.grew]:
        message = f"Buffers that grew: {_describe(grown)}."
        names = tuple(change.name for change in grown)
        yield Finding.of(Code.BUFFER_GREW, message, buffers=names, bytes=sum(change.gain for change in grown))


def differing_conditions(old: Result, new: Result) -> list[str]:
    """Names each condition that differs, as in `threads (2, now 1)`."""
    if new.threads is None:  # they do not act on this program
        old = replace(old, threads=None)
    values = [(name, read(old), read(new)) for name, read in _CONDITIONS.items()]
    return [f"{name} ({then or 'unknown'}, now {now or 'unknown'})" for name, then, now in values if then != now]


def _condition_findings(old: Result, new: Result) -> Iterator[Finding]:
    if differing := differing_conditions(old, new):
        message = f"The runs differ in {listing(differing)}, which moves the figures too."
        yield Finding.of(Code.CONDITIONS_DIFFER, message)


def compare_results(
    old: Result, new: Result, allowance: Allowance, on_growth: OnGrowth = "fail"
) -> tuple[tuple[Change, ...], list[Finding]]:
    """Returns what changed, and the findings on it. The totals decide, and the other changes say where it lies."""
    if not old.ran_to_end:
        message = f"The older run ended as {old.status}, so there is nothing to compare with."
        return (), [Finding.of(Code.NO_BASELINE, message)]
    pairing = pair_totals(old, new)
    totals = list(_total_changes(pairing.old, pairing.new, allowance))
    if not totals:
        return (), _gate_findings(Code.NOTHING_TO_COMPARE, "The two results have no figure in common.", on_growth)
    buffers = _by_gain(_buffer_changes(old, new, measured=pairing.basis == "measured"))
    ledger = _by_gain(_ledger_changes(_programs_rows(old), _programs_rows(new)))
    sites = _by_gain(site_changes(old, new, buffers))
    outside = _by_gain([*_outside_changes(old, new), *_system_changes(old, new)])
    findings = []
    if over := [change for change in totals if change.grew]:
        message = _growth_message(over, sites + buffers + outside, allowance)
        findings = _gate_findings(Code.GROWTH, message, on_growth, _HOW_TO_ACCEPT)
    findings += _unchecked_findings(totals, pairing, on_growth)
    findings += [*_buffer_findings(buffers), *pairing.findings, *_condition_findings(old, new)]
    return (*totals, *sites, *buffers, *outside, *ledger), findings


def _older_result(result: Result, old: Run, new: Run) -> Result | None:
    """Returns the counterpart of one of `new`'s results. Two runs of one result each always match."""
    if len(old.results) == len(new.results) == 1:
        return old.results[0]
    on_its_target = [other for other in new.results if other.target == result.target]
    return counterpart(result, old.results, is_only_one=len(on_its_target) == 1)


def named_like(result: Result) -> Result:
    """Returns an empty result that names the same job."""
    return Result(target=result.target, program=result.program, threads=result.threads)


def _diff(old: Result | None, new: Result, allowance: Allowance) -> Result:
    if not new.ran_to_end:
        message = f"The newer run ended as {new.status}."
        return named_like(new).adding(Finding.of(Code.NOT_MEASURED, message))
    if old is None:
        message = "The older run has no result for this program and target."
        return named_like(new).adding(Finding.of(Code.NO_BASELINE, message, severity="info"))
    changes, findings = compare_results(old, new, allowance)
    return replace(named_like(new), changes=changes).adding(*findings)


def diff_runs(old: Run, new: Run, allowance: Allowance) -> list[Result]:
    """Returns a result for each of `new`'s, and then one for each of `old`'s that is gone."""
    matches = [_older_result(result, old, new) for result in new.results]
    if not any(matches):
        raise InputError("The two runs have no program and target in common.", "Compare runs of the same targets.")
    results = [_diff(match, result, allowance) for match, result in zip(matches, new.results, strict=True)]
    if not any(result.changes or result.exit_code for result in results):
        message = "No job was measured in both runs, so growth could not be checked."
        results[0] = results[0].adding(Finding.of(Code.NOTHING_TO_COMPARE, message))
    # A run that is whole may have been asked for fewer jobs.
    message = "The newer run has no result for this program and target."
    missing = Finding.of(Code.NOT_MEASURED, message, severity="warning" if new.complete else "error")
    for result in old.results:
        if not any(result is match for match in matches):
            results.append(named_like(result).adding(missing))
    return results

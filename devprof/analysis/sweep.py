"""The result of a sweep: the worst case of its inputs, with the errors of them all."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from devprof.analysis.savings import with_savings
from devprof.analysis.touch import touched_in_either
from devprof.base.text import listing
from devprof.base.units import plural
from devprof.model import Buffer, Finding, InputResult, Result

# Gives the whole result of the input with this index. There may be too many to hold at once.
Loader = Callable[[int], Result]


def summarise_input(name: str, result: Result) -> InputResult:
    return InputResult(
        name=name,
        status=result.status,
        output_check=result.run.output_check if result.run else "not-checked",
        heap_peak_bytes=result.heap.peak_bytes if result.heap else None,
        rss_peak_bytes=result.rss.peak_bytes if result.rss else None,
    )


def _badness(entry: InputResult) -> tuple[bool, int, int]:
    return entry.status == "out-of-memory", entry.rss_peak_bytes or 0, entry.heap_peak_bytes or 0


def _touched_by_any_input(worst: int, count: int, load: Loader) -> tuple[Buffer, ...]:
    buffers = load(worst).buffers
    for index in range(count):
        if index == worst:
            continue
        others = load(index).buffers
        # An input that crashed had no touch pass, and is reported as such.
        if any(buffer.touched_bytes is not None for buffer in others):
            buffers = touched_in_either(buffers, others)
    return buffers


def _with_errors_of_all(result: Result, entries: Sequence[InputResult], load: Loader) -> Result:
    """One finding for each kind of error, which names the inputs that had it, in place of the worst case's own."""
    names: dict[str, list[str]] = defaultdict(list)
    first_of_kind: dict[str, Finding] = {}
    gravest = (result.exit_code, result.status)
    for index, entry in enumerate(entries):
        if entry.status == "ok":
            continue
        failed = load(index)
        gravest = max(gravest, (failed.exit_code, failed.status))
        for finding in failed.findings:
            if finding.severity == "error":
                names[finding.code].append(entry.name)
                first_of_kind.setdefault(finding.code, finding)
    findings = [finding for finding in result.findings if finding.severity != "error"]
    summaries = []
    for code, finding in first_of_kind.items():
        which = f"{plural(len(names[code]), 'input')} of {len(entries)} ({listing(names[code])})"
        summaries.append(replace(finding, message=f"{which}. For {names[code][0]}: {finding.message}"))
    return replace(result, status=gravest[1], findings=tuple(findings)).adding(*summaries)


def worst_case(entries: Sequence[InputResult], load: Loader, *, deep: bool) -> Result:
    indexes = range(len(entries))
    worst = max(indexes, key=lambda index: _badness(entries[index]))
    largest_heap = max(indexes, key=lambda index: entries[index].heap_peak_bytes or 0)
    # Each input's transfer includes that of the inputs before it.
    result = replace(
        load(worst), heap=load(largest_heap).heap, inputs=tuple(entries), transfer=load(indexes[-1]).transfer
    )
    if deep:
        result = replace(result, buffers=_touched_by_any_input(worst, len(entries), load))
    result = with_savings(_with_errors_of_all(result, entries, load))
    note = f"These are the figures of {entries[worst].name}, the worst case of {plural(len(entries), 'input')}."
    return result.adding(Finding(code="worst-case", message=note))

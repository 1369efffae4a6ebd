"""What a report says of a shrunk copy: before and after, the steps, the proof, and the slots of the arena."""

from devprof.base.units import plural, size
from devprof.model import ArenaSlot, Shrink, ShrinkCheck, ShrinkStep, TriedSettings
from devprof.model.metrics import PEAK_HEAP, PEAK_RSS, TOTAL
from devprof.model.verdicts import Figure, judge
from devprof.report.content.tabulation import Columns, tabulate, with_total
from devprof.report.document.prose import plain
from devprof.report.document.tables import UNKNOWN, Cell, Table, amount, seconds, words

_OUTCOMES = {
    "start": "as given",
    "taken": "passes",
    "no-gain": "no gain",
    "too-slow": "too slow",
    "differs": "output differs",
    "not-compared": "not compared",
    "failed": "failed",
}


def _from_to(name: str, before: int | None, after: int | None) -> list[str]:
    if before is None or after is None:
        return []
    return [f"{name} from {size(before)} to {size(after)}"]


def shrink_clauses(shrink: Shrink) -> list[str]:
    """Returns the clauses of a shrunk copy's verdict: what it saves, and how its output was checked."""
    before, after = shrink.before, shrink.after
    sizes = _from_to(PEAK_HEAP.label, before.heap_bytes, after.heap_bytes)
    sizes += _from_to(PEAK_RSS.label, before.rss_bytes, after.rss_bytes)
    timing = [f"{_change(before.seconds, after.seconds).text} in time"] if after.seconds else []
    if shrink.is_of_program:
        return [*_from_to(TOTAL.label, before.total_bytes, after.total_bytes), *timing, "it ends in the same way"]
    if shrink.tried:
        output = "the output is not the same" if shrink.output_change else "the output agrees"
        return [", ".join(reversed(sizes)), *timing, output]
    return [*filter(None, [", ".join(sizes)]), f"the same output, by {plural(len(shrink.checks), 'check')}"]


def _change(before: float | None, after: float | None) -> Cell:
    if not before or after is None:
        return UNKNOWN
    return Cell(f"{after / before - 1:+.0%}", after / before - 1)


def _before_and_after(shrink: Shrink) -> Table:
    before, after = shrink.before, shrink.after
    figures = (
        (PEAK_HEAP.label, amount, before.heap_bytes, after.heap_bytes),
        (PEAK_RSS.label, amount, before.rss_bytes, after.rss_bytes),
        (TOTAL.label, amount, before.total_bytes, after.total_bytes),
        ("time for a run" if shrink.is_of_program else "time for an inference", seconds, before.seconds, after.seconds),
    )
    rows: list[tuple[Cell, ...]] = [
        (cell(old), cell(new), _change(old, new), Cell(name)) for name, cell, old, new in figures if new is not None
    ]
    return Table("As measured", ("before", "after", "change", "what"), rows, importance="off")


def _what_a_step_did(step: ShrinkStep) -> Cell:
    return words(f"not taken: {step.not_taken}" if step.not_taken else step.description)


def _steps(shrink: Shrink) -> Table:
    columns: Columns[ShrinkStep] = {
        "saved": lambda step: amount(step.bytes),
        "step": lambda step: words(step.name),
        "what": _what_a_step_did,
    }
    table = tabulate("Steps", shrink.steps, columns, importance="spare" if shrink.tried else "main")
    return with_total(table, "all", shrink.steps, columns)


def _check_result(check: ShrinkCheck) -> Cell:
    word = judge(Figure.exact(not check.passed), 0).in_output_check
    return words(word if check.passed else word.upper())


def _checks(shrink: Shrink) -> Table:
    columns: Columns[ShrinkCheck] = {
        "check": lambda check: words(check.name),
        "result": _check_result,
        "what": lambda check: words(check.detail),
    }
    return tabulate("The proof", shrink.checks, columns, note=f"{shrink.proved} {shrink.not_proved}".strip())


def _memory(tried: TriedSettings) -> int | None:
    return tried.total_bytes or tried.rss_bytes


def _settings_tried(shrink: Shrink) -> Table:
    """Returns the table of memory against time, the smallest first."""
    start = shrink.tried[0] if shrink.tried else None
    chosen = [tried for tried in shrink.tried if tried.outcome == "taken"][-1:]
    metric, timed = (TOTAL, "run") if shrink.is_of_program else (PEAK_RSS, "inference")
    columns: Columns[TriedSettings] = {
        metric.label: lambda tried: amount(_memory(tried)),
        "of memory": lambda tried: _change(start and _memory(start), _memory(tried)),
        timed: lambda tried: seconds(tried.seconds),
        "of time": lambda tried: _change(tried.seconds_before, tried.seconds),
        "outcome": lambda tried: words("chosen" if tried in chosen else _OUTCOMES[tried.outcome]),
        "steps": lambda tried: words(" + ".join(tried.changes) or "none"),
    }
    is_timed = any(tried.seconds for tried in shrink.tried)
    if not is_timed:
        columns = {name: cell for name, cell in columns.items() if name not in (timed, "of time")}
    # Most of a program's settings are for libraries that it does not have. The steps list those.
    shown = [tried for tried in shrink.tried if not shrink.is_of_program or tried.outcome != "no-gain"]
    smallest_first = sorted(shown, key=lambda tried: (_memory(tried) is None, _memory(tried)))
    title = "Memory against time" if is_timed else "Memory of each trial"
    return tabulate(title, smallest_first, columns)._replace(has_prose=True)


def shrink_tables(shrink: Shrink | None) -> list[Table]:
    """Returns the tables that back up a shrunk copy's verdict."""
    if shrink is None:
        return []
    left = Table("Left as it was", ("why",), [(Cell(plain(sentence)),) for sentence in shrink.left], importance="spare")
    worded = [table._replace(has_prose=True) for table in (_steps(shrink), _checks(shrink), left)]
    return [_before_and_after(shrink), _settings_tried(shrink), *worded]


def arena_table(shrink: Shrink | None) -> Table:
    columns: Columns[ArenaSlot] = {
        "offset": lambda slot: Cell(f"{slot.offset:,}", slot.offset),
        "size": lambda slot: amount(slot.bytes),
        "from step": lambda slot: Cell(str(slot.first_step), slot.first_step),
        "to": lambda slot: Cell(str(slot.last_step), slot.last_step),
        "slot": lambda slot: words(slot.name),
        "same memory as": lambda slot: words(slot.shares),
    }
    return tabulate("Slots of the arena", shrink.arena if shrink else (), columns, detail=True)

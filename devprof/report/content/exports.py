"""The figures and rows that the data exports give to other programs."""

from collections.abc import Iterator
from typing import NamedTuple

from devprof.model import Buffer, InputResult, Layer, Result, Run, SystemMemory
from devprof.model.metrics import TOTAL, known_figures
from devprof.model.verdicts import Verdict
from devprof.report.content import history, summary
from devprof.report.content.names import Numbering
from devprof.report.content.outcome import outcome_of_figure
from devprof.report.content.total import outside_parts

_JOB_HEADINGS = ("target", "program", "threads")
_BUFFER_KEYS = ("estimated_bytes", "announced_bytes", "measured_bytes", "resident_bytes", "touched_bytes")
_LAYER_KEYS = ("output_bytes", "live_bytes", "temporary_bytes", "seconds")
_INPUT_KEYS = ("status", "heap_peak_bytes", "rss_peak_bytes", "job_peak_bytes", "job_total_bytes")
_POINT_KEYS = ("started", "label", "commit", "run", "status")


class Total(NamedTuple):
    """One figure of a result, under its metric's key, and how the check on that figure came out."""

    key: str
    bytes: int
    outcome: Verdict


class Sheet(NamedTuple):
    """Rows of raw values under their headings. None is an empty cell."""

    headings: tuple[str, ...]
    rows: Iterator[tuple[object, ...]]


class _Measurement(NamedTuple):
    section: str
    name: str
    metric: str
    value: object


def totals(result: Result) -> list[Total]:
    """Returns each figure that the result has."""
    known = known_figures(result)
    return [Total(metric.key, value, outcome_of_figure(result, metric)) for metric, value in known.items()]


def _fields(section: str, item: Buffer | Layer | InputResult, keys: tuple[str, ...]) -> list[_Measurement]:
    return [_Measurement(section, item.name, key, getattr(item, key)) for key in keys]


def _whole_job(result: Result) -> Iterator[_Measurement]:
    yield _Measurement("result", "budget-on", "text", result.budget_on)
    if TOTAL.read(result) is not None and (figure := TOTAL.figure(result)).least != figure.most:
        yield _Measurement("bounds", TOTAL.key, "least_bytes", figure.least)
        yield _Measurement("bounds", TOTAL.key, "most_bytes", None if figure.is_lower_bound else figure.most)
    for part in outside_parts(result):
        yield _Measurement("outside-rss", part.name, "bytes", part.bytes)
    if summary.has_several_processes(result):
        for number, process in enumerate(result.processes, 1):  # unlike its pid, the same in every run
            name = f"{number} {process.command}"
            yield _Measurement("process", name, "peak_rss_bytes", process.peak_rss_bytes)
            yield _Measurement("process", name, "peak_heap_bytes", process.peak_heap_bytes)
    if result.fit:
        for share in result.fit.needs:
            yield _Measurement("needs", share.name, "bytes", share.bytes)
        for share in result.fit.gives:
            yield _Measurement("gives", share.name, "bytes", share.bytes)
    if result.minimum:
        for number, trial in enumerate(result.minimum.trials, 1):
            yield _Measurement("trial", str(number), "limit_bytes", trial.limit_bytes)
            yield _Measurement("trial", str(number), "outcome", trial.outcome)


def _whole_board(system: SystemMemory) -> Iterator[_Measurement]:
    for key in ("total_bytes", "available_bytes", "swap_bytes"):
        yield _Measurement("system", "board", key, getattr(system, key))
    for row in system.rows:
        yield _Measurement(f"system-{row.kind}", row.name, "bytes", row.bytes)
        yield _Measurement(f"system-{row.kind}", row.name, "swap_bytes", row.swap_bytes or None)
        yield _Measurement(f"system-{row.kind}", row.name, "bytes_per_second", row.bytes_per_second)


def _measurements(result: Result) -> Iterator[_Measurement]:
    yield _Measurement("result", "status", "text", result.status)
    if result.board:
        yield _Measurement("result", "emulation", "text", result.board.emulation)
    for total in totals(result):
        yield _Measurement("total", total.key, "bytes", total.bytes)
    yield from _whole_job(result)
    if result.system:
        yield from _whole_board(result.system)
    for buffer in result.buffers:
        yield from _fields("buffer", buffer, _BUFFER_KEYS)
    for layer in result.layers:
        yield from _fields("layer", layer, _LAYER_KEYS)
    for row in summary.ledger_rows(result):
        yield _Measurement("ledger", row.name, "bytes", row.bytes)
    for item in result.inputs:
        yield from _fields("input", item, _INPUT_KEYS)
    for change in result.changes:
        yield _Measurement("change", change.name, "bytes", change.gain)


def _result_rows(result: Result) -> Iterator[tuple[object, ...]]:
    """Yields a row for each known measurement, and then for each finding."""
    job = result.target, result.program, result.threads
    numbering = Numbering(" #")  # two buffers or layers may have one name, and a spreadsheet would add them up
    for section, name, metric, value in _measurements(result):
        unique_name = numbering.unique(name, (section, metric))
        if value is not None:
            yield *job, section, unique_name, metric, value
    for finding in result.findings:
        yield *job, "finding", finding.code, finding.severity, finding.message


def _history_sheet(run: Run) -> Sheet:
    """Returns a row for each job in each run.

    A figure with no attribute in `HistoryPoint` has its column at the end, so that no other column moves.
    """
    first = {metric.history_field: metric for metric in history.FOLLOWED if metric.history_field}
    last = {f"{metric.key.replace('-', '_')}_bytes": metric for metric in history.FOLLOWED if not metric.history_field}

    def rows(result: Result) -> Iterator[tuple[object, ...]]:
        job_history = history.history_of(result)
        steps = {
            at.run: (total.gain, total.name, cause) for at, total, cause in map(history.explained, job_history.steps)
        }
        for point in job_history.points:
            figures = history.figures_by_key(point)
            yield (
                *(result.target, result.program, result.threads),
                *(getattr(point, key) for key in _POINT_KEYS),
                *(figures.get(metric.key) for metric in first.values()),
                *steps.get(point.run, (None, None, None)),
                *(figures.get(metric.key) for metric in last.values()),
            )

    headings = (*_JOB_HEADINGS, *_POINT_KEYS, *first, "step_bytes", "step_of", "step_cause", *last)
    return Sheet(headings, (row for result in run.results for row in rows(result)))


def sheet(run: Run) -> Sheet:
    """Returns all of a run's figures as one table."""
    if run.command == "history":
        return _history_sheet(run)
    headings = (*_JOB_HEADINGS, "section", "name", "metric", "value")
    return Sheet(headings, (row for result in run.results for row in _result_rows(result)))

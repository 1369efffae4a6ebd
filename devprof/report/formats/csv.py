"""The report for a spreadsheet: one measurement a row."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from devprof.model import Buffer, InputResult, Layer, Result, Run
from devprof.report.content import peaks, summary
from devprof.report.content.names import Numbering

_BUFFER_KEYS = ("estimated_bytes", "announced_bytes", "measured_bytes", "resident_bytes", "touched_bytes")
_LAYER_KEYS = ("output_bytes", "live_bytes", "temporary_bytes", "seconds")
_INPUT_KEYS = ("status", "heap_peak_bytes", "rss_peak_bytes", "job_peak_bytes")


class _CsvFigure(NamedTuple):
    section: str
    name: str
    metric: str
    value: object


def _fields(section: str, item: Buffer | Layer | InputResult, keys: tuple[str, ...]) -> list[_CsvFigure]:
    return [_CsvFigure(section, item.name, key, getattr(item, key)) for key in keys]


def _whole_job(result: Result) -> Iterator[_CsvFigure]:
    yield _CsvFigure("result", "budget-on", "text", result.budget_on)
    if peaks.has_several_processes(result):
        for number, process in enumerate(result.processes, 1):  # unlike its pid, the same in every run
            name = f"{number} {process.command}"
            yield _CsvFigure("process", name, "peak_rss_bytes", process.peak_rss_bytes)
            yield _CsvFigure("process", name, "peak_heap_bytes", process.peak_heap_bytes)
    if result.fit:
        for share in result.fit.needs:
            yield _CsvFigure("needs", share.name, "bytes", share.bytes)
        for share in result.fit.gives:
            yield _CsvFigure("gives", share.name, "bytes", share.bytes)
    if result.minimum:
        for number, trial in enumerate(result.minimum.trials, 1):
            yield _CsvFigure("trial", str(number), "limit_bytes", trial.limit_bytes)
            yield _CsvFigure("trial", str(number), "outcome", trial.outcome)


def _measurements(result: Result) -> Iterator[_CsvFigure]:
    yield _CsvFigure("result", "status", "text", result.status)
    if result.board:
        yield _CsvFigure("result", "emulation", "text", result.board.emulation)
    for name, value in summary.totals(result).items():
        yield _CsvFigure("total", name, "bytes", value)
    yield from _whole_job(result)
    for buffer in result.buffers:
        yield from _fields("buffer", buffer, _BUFFER_KEYS)
    for layer in result.layers:
        yield from _fields("layer", layer, _LAYER_KEYS)
    for row in summary.ledger_rows(result):
        yield _CsvFigure("ledger", row.name, "bytes", row.bytes)
    for item in result.inputs:
        yield from _fields("input", item, _INPUT_KEYS)
    for change in result.changes:
        yield _CsvFigure("change", change.name, "bytes", change.gain)
    for finding in result.findings:
        yield _CsvFigure("finding", finding.code, finding.severity, finding.message)


def _named_apart(figures: Iterator[_CsvFigure]) -> Iterator[_CsvFigure]:
    """Two buffers or layers may have one name, and a spreadsheet would add them up. A finding's name is its code."""
    numbering = Numbering(" #")
    for figure in figures:
        if figure.section == "finding":
            yield figure
        else:
            yield figure._replace(name=numbering.unique(figure.name, (figure.section, figure.metric)))


def _inert(value: object) -> object:
    """The value, with a quote before whatever a spreadsheet would take for a formula."""
    if not isinstance(value, str):
        return value
    # In some locales a semicolon starts a new cell.
    return re.sub(r"(^|;)(?=[\s\"]*[-=+@])", r"\1'", summary.plain(value))


def to_csv(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(headings)
    writer.writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def render(run: Run) -> str:
    rows = (
        (result.target, result.program, result.threads, *measurement)
        for result in run.results
        for measurement in _named_apart(_measurements(result))
        if measurement.value is not None
    )
    return to_csv(("target", "program", "threads", "section", "name", "metric", "value"), rows)

"""Reports for other programs: CSV, JUnit XML and LAVA signals."""

import csv
import io
import re
from collections.abc import Iterator
from xml.etree import ElementTree

from devprof.base.text import printable
from devprof.model import Result, Run
from devprof.report import summary
from devprof.report.summary import plain


def _totals(result: Result) -> dict[str, int]:
    found = {
        "announced": result.announced and result.announced.bytes,
        "estimated": result.estimate and result.estimate.persistent_bytes,
        "predicted-rss": result.estimate and result.estimate.rss_bytes,
        "peak-heap": result.heap and result.heap.peak_bytes,
        "peak-rss": result.rss and result.rss.peak_bytes,
        "margin": result.fit and result.fit.margin_bytes,
        "leak-per-run": result.leak and result.leak.bytes_per_run,
    }
    return {name: value for name, value in found.items() if value is not None}


def _measurements(result: Result) -> Iterator[tuple[str, str, str, object]]:
    yield "result", "status", "text", result.status
    yield "result", "emulation", "text", result.board and result.board.emulation
    yield from (("total", name, "bytes", value) for name, value in _totals(result).items())
    for buffer in result.buffers:
        for key in ("estimated_bytes", "announced_bytes", "measured_bytes", "resident_bytes", "touched_bytes"):
            yield "buffer", buffer.name, key, getattr(buffer, key)
    for layer in result.layers:
        yield from (
            ("layer", layer.name, key, getattr(layer, key))
            for key in ("output_bytes", "live_bytes", "temporary_bytes", "seconds")
        )
    yield from (("ledger", row.name, "bytes", row.bytes) for row in (result.rss.ledger if result.rss else ()))
    for item in result.inputs:
        yield from (
            ("input", item.name, key, getattr(item, key)) for key in ("status", "heap_peak_bytes", "rss_peak_bytes")
        )
    yield from (("change", change.name, "bytes", change.new_bytes - change.old_bytes) for change in result.changes)
    yield from (("finding", finding.code, finding.severity, finding.message) for finding in result.findings)


def _inert(value: object) -> object:
    """A spreadsheet takes text that starts with one of these for a formula, also after a semicolon in some locales."""
    if not isinstance(value, str):
        return value
    return re.sub(r"(^|;)(?=[\s\"]*[-=+@])", r"\1'", plain(value))


def render_csv(run: Run) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("target", "program", "threads", "section", "name", "metric", "value"))
    for result in run.results:
        for row in _measurements(result):
            if row[-1] is not None:
                writer.writerow(map(_inert, (result.target, result.program, result.threads, *row)))
    return text.getvalue()


def render_junit(run: Run) -> str:
    """A failed check is a failure; a build or a board that did not work is an error."""
    errors = sum(result.error is not None for result in run.results)
    counts = {
        "tests": str(len(run.results)),
        "errors": str(errors),
        "failures": str(sum(r.exit_code != 0 for r in run.results) - errors),
    }
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts | {"name": f"devprof {plain(run.command)}"})
    for result in run.results:
        seconds = f"{(result.run and result.run.seconds) or 0:.3f}"
        case = ElementTree.SubElement(
            suite,
            "testcase",
            classname=plain(result.target or "devprof"),
            name=summary.title(result) or plain(run.command),
            time=seconds,
        )
        properties = ElementTree.SubElement(case, "properties")
        for name, value in _totals(result).items():
            ElementTree.SubElement(properties, "property", name=f"{name}-bytes", value=str(value))
        if result.exit_code:
            problems = [plain(finding.message) for finding in result.findings if finding.severity == "error"] or [
                result.status
            ]
            element = ElementTree.SubElement(
                case, "error" if result.error else "failure", message=problems[0], type=result.status
            )
            element.text = "\n".join(problems)
        notes = [
            summary.emulation_notice(result),
            *(f"{finding.code}: {finding.message}" for finding in result.findings),
        ]
        ElementTree.SubElement(case, "system-out").text = printable(
            "\n".join(filter(None, [*notes, result.run and result.run.output]))
        )
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n"


def render_lava(run: Run) -> str:
    lines = []
    for result in run.results:
        name = re.sub(r"[^A-Za-z0-9.]+", "-", result.folder or summary.title(result)).strip("-") or "devprof"
        name += "-emulated" * bool(summary.emulation_notice(result))
        lines.append(f"<LAVA_SIGNAL_TESTCASE TEST_CASE_ID={name} RESULT={'fail' if result.exit_code else 'pass'}>")
        codes = {finding.code for finding in result.findings if finding.severity == "error"}
        failed = {
            "peak-rss": "over-budget",
            "margin": "over-budget",
            "estimated": "estimate-mismatch",
            "leak-per-run": "leak",
        }
        for key, value in _totals(result).items():
            outcome = "fail" if failed.get(key) in codes else "pass" if result.status in ("ok", "failed") else "unknown"
            lines.append(
                f"<LAVA_SIGNAL_TESTCASE TEST_CASE_ID={name}-{key} RESULT={outcome} UNITS=bytes MEASUREMENT={value}>"
            )
    return "".join(line + "\n" for line in lines)

"""Adds to an estimate the savings that `shrink` would deliver, and the overruns that its plan shows."""

from msgspec.structs import replace

from devprof.engines.blueoil.reader.summarise import Reading
from devprof.engines.blueoil.reader.summary import SourceSummary
from devprof.engines.blueoil.shrink.planning.outline import CannotShrink
from devprof.engines.blueoil.shrink.planning.outline_reader import read_outline
from devprof.engines.blueoil.shrink.planning.plan import make_plan
from devprof.engines.blueoil.shrink.planning.savings import overrun_finding, predicted_overruns, savings_of
from devprof.model import Code, Finding


def summary_with_advice(reading: Reading) -> SourceSummary:
    """Returns the reading's summary, with the savings and the findings of the plan for shrinking it."""
    summary = reading.summary
    try:
        outline = read_outline(reading)
    except CannotShrink:
        return summary
    findings, moved = [], frozenset[str]()
    try:
        (plan,) = make_plan([outline]).targets
        summary, moved = replace(summary, savings=savings_of(plan)), plan.changes.moved
    except CannotShrink as reason:
        findings.append(Finding.of(Code.CANNOT_SHRINK, str(reason)))
    for overrun in predicted_overruns(outline):
        findings.append(overrun_finding(overrun, shrink_mends_it=overrun.buffer.name in moved))
    return replace(summary, findings=tuple(findings))

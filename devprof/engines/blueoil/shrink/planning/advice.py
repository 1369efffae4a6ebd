"""Adds to an estimate the savings that `shrink` would deliver, and the overruns that the source shows."""

from msgspec.structs import replace

from devprof.engines.blueoil.reader.summarise import Reading
from devprof.engines.blueoil.reader.summary import SourceSummary
from devprof.engines.blueoil.shrink.planning.fixed_arrays import ArrayOverrun, array_overruns
from devprof.engines.blueoil.shrink.planning.outline import CannotShrink, Outline
from devprof.engines.blueoil.shrink.planning.outline_reader import read_outline
from devprof.engines.blueoil.shrink.planning.plan import TargetPlan, make_plan
from devprof.engines.blueoil.shrink.planning.savings import overrun_finding, predicted_overruns, savings_of
from devprof.model import Code, Finding, Unresolved

_UNDEFINED = "it is overrun, so the program may not run to its end"


def _array_finding(overrun: ArrayOverrun) -> Finding:
    message = (
        f"In the layer {overrun.layer}, {overrun.function} needs {overrun.needed:,} elements of the array "
        f"{overrun.array} ({overrun.site}), which has {overrun.length:,}. It will overrun that, and may crash or give "
        f"wrong output. Give the array at least {overrun.needed:,} elements."
    )
    return Finding.of(Code.OVERRUN_PREDICTED, message, buffers=(overrun.array,))


def refuse_unmended_overruns(plan: TargetPlan) -> None:
    """Raises CannotShrink if the copy would still have a predicted overrun. A proof can pass by luck with one."""
    left = [_array_finding(overrun) for overrun in array_overruns(plan.outline.trace)]
    for overrun in predicted_overruns(plan.outline):
        if overrun.buffer.name not in plan.changes.moved:
            left.append(overrun_finding(overrun, shrink_mends_it=False))
    if left:
        messages = " ".join(finding.message for finding in left)
        raise CannotShrink(f"On {plan.outline.arch}, a copy would keep an overrun of the original. {messages}")


def _with_overrun(summary: SourceSummary, finding: Finding, site: str, source: str) -> SourceSummary:
    """Adds an overrun as a finding, and as an unresolved item, which keeps any verdict from being a pass."""
    item = Unresolved(name=finding.buffers[0], site=site, source=source, reason=_UNDEFINED, persistent=False)
    return replace(summary, findings=(*summary.findings, finding), unresolved=(*summary.unresolved, item))


def _with_plan(summary: SourceSummary, outline: Outline, *, recommend: bool) -> SourceSummary:
    moved = frozenset[str]()
    try:
        (plan,) = make_plan([outline]).targets
        moved = plan.changes.moved
    except CannotShrink as reason:
        refusal = Finding.of(Code.CANNOT_SHRINK, str(reason))
        summary, recommend = replace(summary, findings=(*summary.findings, refusal)), False
    overruns = predicted_overruns(outline)
    recommend = recommend and all(overrun.buffer.name in moved for overrun in overruns)
    for overrun in overruns:
        buffer, finding = overrun.buffer, overrun_finding(overrun, shrink_mends_it=recommend)
        summary = _with_overrun(summary, finding, buffer.site or outline.network.name, buffer.name)
    return replace(summary, savings=savings_of(plan)) if recommend else summary


def summary_with_advice(reading: Reading) -> SourceSummary:
    """Returns the reading's summary, with its overruns, and the savings and findings of the plan for shrinking it.

    `shrink` is not recommended while there is an overrun that its copy would still have.
    """
    summary, in_arrays = reading.summary, array_overruns(reading.trace)
    for overrun in in_arrays:
        summary = _with_overrun(summary, _array_finding(overrun), overrun.site, overrun.source)
    try:
        outline = read_outline(reading)
    except CannotShrink:
        return summary
    return _with_plan(summary, outline, recommend=not in_arrays)

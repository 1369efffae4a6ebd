"""What could be saved, largest first."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from devprof.analysis.touch import idle_bytes, never_touched
from devprof.base.units import KIB, exact, plural, size
from devprof.model import Buffer, Finding, Result, Saving

_WORTH_MENTIONING = 4 * KIB
_NEVER_TOUCHED = "never-touched"


def _idle_savings(buffers: Sequence[Buffer]) -> Iterator[Saving]:
    for buffer in buffers:
        advice = (
            f"Inference touches {size(buffer.touched_bytes)} of its {size(buffer.measured_bytes)}; size it for "
            "what it uses."
        )
        yield Saving(kind="never-touched", name=buffer.name, bytes=idle_bytes(buffer), site=buffer.site, advice=advice)


def _thread_savings(buffers: Sequence[Buffer], threads: int) -> Iterator[Saving]:
    for buffer in buffers:
        advice = (
            f"It grows by {size(buffer.per_thread_bytes)} for each thread; this is what one thread instead of "
            f"{threads} saves."
        )
        saved = buffer.per_thread_bytes * (threads - 1)
        yield Saving(kind="per-thread", name=buffer.name, bytes=saved, site=buffer.site, advice=advice)


def _reuse_savings(result: Result) -> Iterator[Saving]:
    if result.estimate is None or result.estimate.activations is None:
        return
    activations = result.estimate.activations
    sites = [buffer.site for buffer in result.buffers if buffer.kind == "activation"]
    advice = (
        f"They take {size(activations.reused_bytes)}, but at most {size(activations.live_peak_bytes)} is alive "
        "at once; one arena could come close to that."
    )
    saved = activations.reused_bytes - activations.live_peak_bytes
    name = plural(len(sites), "activation buffer")
    yield Saving(kind="reuse", name=name, bytes=saved, site=next(iter(sites), None), advice=advice)


def _never_touched_findings(result: Result, savings: list[Saving]) -> list[Finding]:
    total = never_touched(result.buffers)
    if not total:
        return []
    idle = [saving for saving in savings if saving.kind == "never-touched"]
    message = exact(total)
    if result.heap and total <= result.heap.peak_bytes:
        message += f", {total / result.heap.peak_bytes:.0%} of the peak heap,"
    message += " is never read or written during inference"
    if idle and 2 * idle[0].bytes > total:
        message += f"; most of it is in {idle[0].name}"
    message += ". This holds for the inputs that were run."
    return [Finding(code=_NEVER_TOUCHED, message=message, bytes=total, buffers=tuple(saving.name for saving in idle))]


def with_savings(result: Result) -> Result:
    """Works out the savings and their finding afresh, in place of any that `result` has."""
    candidates = [
        *_idle_savings(result.buffers),
        *_thread_savings(result.buffers, result.threads or 1),
        *_reuse_savings(result),
    ]
    savings = [saving for saving in candidates if saving.bytes >= _WORTH_MENTIONING]
    savings.sort(key=lambda saving: -saving.bytes)
    others = tuple(finding for finding in result.findings if finding.code != _NEVER_TOUCHED)
    return replace(result, savings=tuple(savings), findings=others).adding(*_never_touched_findings(result, savings))

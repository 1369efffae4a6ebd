"""Whether it fits, and what could be saved."""

from typing import Literal

from msgspec.structs import replace

from devprof.analysis.touch import never_touched
from devprof.base.units import KIB, exact, plural, size
from devprof.model import Finding, Fit, Result, Saving

_WORTH_MENTIONING = 4 * KIB


def _against_budget(result: Result, measured: int | None, needed: int | None, budget: int) -> list[Finding]:
    """Without RSS, the prediction, or else what was really allocated, is the best there is to hold against it."""
    heap = result.heap.peak_bytes if result.heap else None
    figures = {"Peak RSS": measured, "Predicted peak RSS": needed, "The peak heap": heap}
    what, known = next(((what, known) for what, known in figures.items() if known is not None), ("", 0))
    if known > budget:
        message = f"{what} is {size(known)}, which is {size(known - budget)} over the budget of {size(budget)}."
        return [Finding(code="over-budget", severity="error", message=message, bytes=known - budget)]
    if measured is None:
        message = "RSS was not measured, so the budget is not assured."
        return [Finding(code="budget-unchecked", severity="warning", message=message)]
    return []


def judge_fit(result: Result, available: int | None, limit: str, budget: int | None) -> Result:
    """By the measured peak if the program ran to its end, and else by the predicted one."""
    finished = result.status in ("ok", "failed") and result.run is not None
    measured = result.rss.peak_bytes if result.rss and (finished or result.estimate is None) else None
    needed = result.estimate.rss_bytes if measured is None and result.estimate else measured
    findings = [] if budget is None else _against_budget(result, measured, needed, budget)
    if budget is not None and (available is None or budget < available):
        available, limit = budget, "the budget"
    margin = available - needed if available is not None and needed is not None else None
    # A program that ended early has shown only that it needs at least this much.
    ended_early = result.status == "out-of-memory" or (result.run is not None and not finished)
    if ended_early and margin is not None and margin >= 0:
        margin = None
    verdict: Literal["fits", "does-not-fit", "unknown"] = "unknown" if margin is None else "fits"
    if result.status == "out-of-memory":
        verdict = "does-not-fit"
    elif margin is not None and margin < 0:
        verdict = "does-not-fit"
        message = f"It needs {size(needed)}, which is {size(-margin)} more than {limit}."
        findings = findings or [Finding(code="does-not-fit", severity="warning", message=message, bytes=-margin)]
    fit = Fit(
        verdict=verdict,
        needed_bytes=needed,
        available_bytes=available,
        margin_bytes=margin,
        basis="measured" if measured is not None else "predicted",
        limit=limit,
    )
    return replace(result, fit=fit).adding(*findings)


def rank_savings(result: Result) -> Result:
    savings, threads = [], result.threads or 1
    idle = {b: (b.measured_bytes or 0) - b.touched_bytes for b in result.buffers if b.touched_bytes is not None}
    for buffer, unused in idle.items():
        advice = (
            f"Inference touches {size(buffer.touched_bytes)} of its {size(buffer.measured_bytes)}; size it for "
            "what it uses."
        )
        savings.append(Saving(kind="never-touched", name=buffer.name, bytes=unused, site=buffer.site, advice=advice))
    for buffer in result.buffers:
        advice = (
            f"It grows by {size(buffer.per_thread_bytes)} for each thread; this is what one thread instead of "
            f"{threads} saves."
        )
        savings.append(
            Saving(
                kind="per-thread",
                name=buffer.name,
                bytes=buffer.per_thread_bytes * (threads - 1),
                site=buffer.site,
                advice=advice,
            )
        )
    if result.estimate and (activations := result.estimate.activations):
        owned = [buffer for buffer in result.buffers if buffer.kind == "activation"]
        advice = (
            f"They take {size(activations.reused_bytes)}, but at most {size(activations.live_peak_bytes)} is alive "
            "at once; one arena could come close to that."
        )
        spare = activations.reused_bytes - activations.live_peak_bytes
        savings.append(
            Saving(
                kind="reuse",
                name=plural(len(owned), "activation buffer"),
                bytes=spare,
                site=owned[0].site if owned else None,
                advice=advice,
            )
        )
    ranked = sorted(
        (saving for saving in savings if saving.bytes >= _WORTH_MENTIONING), key=lambda saving: -saving.bytes
    )
    result = replace(result, savings=tuple(ranked))
    if not (total := never_touched(result.buffers)):
        return result
    names = tuple(saving.name for saving in ranked if saving.kind == "never-touched")
    share = (
        f", {total / result.heap.peak_bytes:.0%} of the peak heap,"
        if result.heap and total <= result.heap.peak_bytes
        else ""
    )
    most = f"; most of it is in {names[0]}" if names and 2 * max(idle.values()) > total else ""
    message = (
        f"{exact(total)}{share} is never read or written during inference{most}. This holds for the inputs "
        "that were run."
    )
    return result.adding(Finding(code="never-touched", message=message, bytes=total, buffers=names))

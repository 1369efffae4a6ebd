"""Whether a job fits in the memory that is available, and in its budget."""

from typing import Literal, NamedTuple

from msgspec.structs import replace

from devprof.base.units import size
from devprof.capture.folder import SavedExecution
from devprof.model import Finding, Fit, Result

_UNCHECKED = Finding(
    code="budget-unchecked", severity="warning", message="RSS was not measured, so the budget is not assured."
)


class Limit(NamedTuple):
    """An amount of memory, if it is known, and what to call it."""

    bytes: int | None
    name: str


class _Need(NamedTuple):
    """The memory that a job takes. One that `ended_early` has shown only that it takes at least this much."""

    bytes: int | None
    basis: Literal["measured", "predicted"]
    ended_early: bool = False


def _predicted(result: Result) -> int | None:
    return result.estimate.rss_bytes if result.estimate else None


def _need_of_run(result: Result) -> _Need:
    """The measured peak if the program ran to its end; else the predicted one, where there is an estimate."""
    ended_early = result.status not in ("ok", "failed")
    if result.rss and not (ended_early and result.estimate):
        return _Need(result.rss.peak_bytes, "measured", ended_early)
    return _Need(_predicted(result), "predicted", ended_early)


def _over_budget(result: Result, need: _Need, budget: int) -> Finding | None:
    """Without any figure for RSS, what was really allocated is the best there is to hold against it."""
    if need.bytes is not None:
        what, amount = ("Peak RSS" if need.basis == "measured" else "Predicted peak RSS"), need.bytes
    elif result.heap:
        what, amount = "The peak heap", result.heap.peak_bytes
    else:
        return None
    if amount <= budget:
        return None
    message = f"{what} is {size(amount)}, which is {size(amount - budget)} over the budget of {size(budget)}."
    return Finding(code="over-budget", severity="error", message=message, bytes=amount - budget)


def _tighter(limit: Limit, budget: int | None) -> Limit:
    if budget is not None and (limit.bytes is None or budget < limit.bytes):
        return Limit(budget, "the budget")
    return limit


def _margin(need: _Need, limit: Limit) -> int | None:
    if need.bytes is None or limit.bytes is None:
        return None
    margin = limit.bytes - need.bytes
    if need.ended_early and margin >= 0:
        return None
    return margin


def _fit(need: _Need, limit: Limit, *, out_of_memory: bool) -> Fit:
    margin = _margin(need, limit)
    verdict: Literal["fits", "does-not-fit", "unknown"]
    if out_of_memory or (margin is not None and margin < 0):
        verdict = "does-not-fit"
    elif margin is None:
        verdict = "unknown"
    else:
        verdict = "fits"
    return Fit(
        verdict=verdict,
        needed_bytes=need.bytes,
        available_bytes=limit.bytes,
        margin_bytes=margin,
        basis=need.basis,
        limit=limit.name,
    )


def _judge(result: Result, need: _Need, limit: Limit, budget: int | None, *, should_be_measured: bool) -> Result:
    out_of_memory = result.status == "out-of-memory"
    fit = _fit(need, _tighter(limit, budget), out_of_memory=out_of_memory)
    result = replace(result, fit=fit)
    if budget is not None:
        if over := _over_budget(result, need, budget):
            return result.adding(over)
        if should_be_measured and need.basis != "measured":
            return result.adding(_UNCHECKED)
    if fit.margin_bytes is not None and fit.margin_bytes < 0 and not out_of_memory:
        message = f"It needs {size(need.bytes)}, which is {size(-fit.margin_bytes)} more than {fit.limit}."
        return result.adding(Finding(code="does-not-fit", severity="warning", message=message, bytes=-fit.margin_bytes))
    return result


def with_measured_fit(result: Result, saved: SavedExecution) -> Result:
    facts = saved.facts
    if facts.under_qemu_user:
        limit = Limit(facts.profile_bytes, "the profile's memory")
    else:
        limit = Limit(saved.evidence.available_bytes, "the board's available memory")
    return _judge(result, _need_of_run(result), limit, facts.budget, should_be_measured=True)


def with_predicted_fit(result: Result, limit: Limit, budget: int | None) -> Result:
    return _judge(result, _Need(_predicted(result), "predicted"), limit, budget, should_be_measured=False)

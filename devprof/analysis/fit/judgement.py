"""The outcome of holding a job against one limit: the board's memory, or the budget."""

from typing import NamedTuple

from msgspec.structs import replace

from devprof.base.units import size
from devprof.model import Code, Estimate, Finding, Fit, LimitKind, Result
from devprof.model.metrics import Basis


class Judgement(NamedTuple):
    """The fit against one limit, and the finding that explains it if there is anything to say."""

    fit: Fit
    finding: Finding | None = None


def unjudged(needed: int | None, available: int | None, basis: Basis, limit: str, kind: LimitKind = "board") -> Fit:
    """Returns a fit with the verdict `unknown` and no margin. `needed` and `available` are bytes."""
    return Fit(
        verdict="unknown",
        needed_bytes=needed,
        available_bytes=available,
        margin_bytes=None,
        basis=basis,
        limit=limit,
        limit_kind=kind,
    )


def tight_fit(fit: Fit, message: str) -> Judgement:
    """Marks a fit as tight, with a finding that gives the reason."""
    finding = Finding.of(Code.TIGHT, message, bytes=fit.margin_bytes)
    return Judgement(replace(fit, tight=True), finding)


def too_close_to_call(fit: Fit, tolerance: int) -> Judgement:
    """Judges a prediction that is within its `tolerance`, in bytes, of the limit."""
    message = (
        f"It is too close to call: the prediction of {size(fit.needed_bytes)} may be off by {size(tolerance)}, and "
        f"{fit.limit} is {size(fit.available_bytes)}. Measure it on the board."
    )
    return tight_fit(replace(fit, verdict="unknown"), message)


def resolved_estimate(result: Result) -> Estimate | None:
    """Returns the result's estimate, unless an unresolved allocation makes it unfit to be judged."""
    return result.estimate if result.estimate and not result.estimate.unresolved else None

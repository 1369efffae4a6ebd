"""The outcome of holding a job against one limit."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from devprof.base.units import MIB, size
from devprof.model import Code, Estimate, Finding, Fit, LimitKind, Result
from devprof.model.metrics import MADE_UP_VALUES, Basis
from devprof.model.verdicts import Figure, Verdict, judge

# A fit is tight within this much of a limit, since the job and the board both differ between runs.
_TIGHT_FRACTION, _LEAST_TIGHT, _MOST_TIGHT = 0.05, MIB, 64 * MIB
# After each of these the job may not have done all its work, even if its first process ended well.
_FAILURES = {
    Code.ALLOCATION_REFUSED: "an allocation was refused, so the job may need more than it took",
    Code.PROCESS_CRASHED: "a process of the job crashed, so the job may need more than it took",
}


class Judgement(NamedTuple):
    """The verdict on one limit with its figures, and the finding that explains it if there is anything to say."""

    verdict: Verdict
    fit: Fit
    finding: Finding | None = None

    @property
    def room(self) -> int | None:
        """The bytes between the need and the limit. Unlike the margin, it is also given for a lower bound."""
        if self.fit.needed_bytes is None or self.fit.available_bytes is None:
            return None
        return self.fit.available_bytes - self.fit.needed_bytes

    def with_finding(self, code: Code, message: str, amount: int | None = None) -> "Judgement":
        return self._replace(finding=Finding.of(code, message, bytes=amount))

    def as_tight(self, message: str) -> "Judgement":
        """Returns a copy that is marked as tight, with a finding that gives the reason."""
        tight = self._replace(fit=replace(self.fit, tight=True))
        return tight.with_finding(Code.TIGHT, message, self.fit.margin_bytes)


def judged(need: Figure, basis: Basis, available: int | None, limit: str, kind: LimitKind) -> Judgement:
    """Holds a need against the `available` bytes of a limit. A lower bound that is within it has no margin."""
    needed, margin = None if need.value is None else round(need.value), None
    verdict = Verdict.UNKNOWN if available is None else judge(need, available)
    if needed is not None and available is not None and (needed > available or not need.is_lower_bound):
        margin = available - needed
    fit = Fit(
        verdict=verdict.in_fit,
        needed_bytes=needed,
        available_bytes=available,
        margin_bytes=margin,
        basis=basis,
        limit=limit,
        limit_kind=kind,
    )
    return Judgement(verdict, fit)


def tight_margin(available: int) -> int:
    """Returns the bytes that must be left of one of the kernel's limits, for a fit not to be tight."""
    return min(max(round(available * _TIGHT_FRACTION), _LEAST_TIGHT), _MOST_TIGHT)


def too_close_to_call(judgement: Judgement, need: Figure) -> Judgement:
    """Explains a prediction whose tolerance reaches to both sides of the limit."""
    fit = judgement.fit
    assert need.value is not None and fit.available_bytes is not None
    tolerance = need.value - need.least if need.value > fit.available_bytes else need.most - need.value
    return judgement.as_tight(
        f"It is too close to call: the prediction of {size(fit.needed_bytes)} may be off by {size(round(tolerance))}, "
        f"and {fit.limit} is {size(fit.available_bytes)}. Measure it on the board."
    )


class Chance(NamedTuple):
    """The bytes that a job may get beyond a limit, and a clause that says on what that depends."""

    bytes: int
    condition: str


def predicted_over(judgement: Judgement, need: Figure, chances: Sequence[Chance]) -> Judgement:
    """Explains a prediction that is clearly over a limit. It fails unless the `chances` could close the gap."""
    fit, chances = judgement.fit, [chance for chance in chances if chance.bytes]
    assert fit.margin_bytes is not None and fit.available_bytes is not None
    message = f"It needs {size(fit.needed_bytes)}, which is {size(-fit.margin_bytes)} more than {fit.limit}."
    if judge(need, fit.available_bytes + sum(chance.bytes for chance in chances)) is not Verdict.FAIL:
        conditions = "; ".join(f"{chance.condition} ({size(chance.bytes)})" for chance in chances)
        message += f" Whether it runs all the same depends on: {conditions}. Measure it on the board."
        judgement = Judgement(Verdict.UNKNOWN, replace(fit, verdict=Verdict.UNKNOWN.in_fit))
    return judgement.with_finding(Code.DOES_NOT_FIT, message, -fit.margin_bytes)


def failure_in(result: Result) -> str | None:
    """Returns a clause on a failure that the job's first process lived through, or None if there was none."""
    return next((reason for code, reason in _FAILURES.items() if result.has(code)), None)


def why_cut_short(result: Result) -> str | None:
    """Returns the reason why the job may need more than it was seen to take, or None if it did all its work."""
    if result.has(Code.SIZES_FROM_MADE_UP_VALUES):
        return MADE_UP_VALUES
    watched_to_end = result.ran_to_end and result.job is not None and result.job.complete
    return failure_in(result) or (None if watched_to_end else "the job was not watched to its end")


def resolved_estimate(result: Result) -> Estimate | None:
    """Returns the result's estimate, unless an unresolved allocation makes it unfit to be judged."""
    return result.estimate if result.estimate and not result.estimate.unresolved else None

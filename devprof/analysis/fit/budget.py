"""Holds one metric of a job against the user's budget."""

from typing import NamedTuple

from msgspec.structs import replace

from devprof.analysis.fit.judgement import Judgement, resolved_estimate, tight_fit, too_close_to_call, unjudged
from devprof.base.units import size
from devprof.model import Code, Finding, Result
from devprof.model.metrics import PEAK_HEAP, Basis, Metric

_LIMIT = "the budget"


class Budget(NamedTuple):
    """The most bytes that the user allows of one metric."""

    bytes: int
    on: Metric


class Figure(NamedTuple):
    """The value of the budget's metric, which may be off by `tolerance` bytes either way.

    Unless it is `complete`, it is only a lower bound.
    """

    bytes: int
    basis: Basis
    complete: bool = True
    tolerance: int = 0


def predicted_figure(result: Result, on: Metric) -> Figure | None:
    """Returns the metric as the estimate predicts it, or None if it does not."""
    estimate = resolved_estimate(result)
    predicted = on.predict(estimate) if estimate else None
    return None if predicted is None else Figure(predicted.bytes, "predicted", tolerance=predicted.tolerance)


def measured_figure(result: Result, on: Metric, *, complete: bool) -> Figure | None:
    """Returns the metric as it was measured, or None if it was not."""
    amount = on.read(result)
    return None if amount is None else Figure(amount, "measured", complete and not on.is_lower_bound(result))


def _over_budget(what: str, amount: int, budget: Budget) -> Finding:
    excess = amount - budget.bytes
    message = f"{what} is {size(amount)}, which is {size(excess)} over the budget of {size(budget.bytes)}."
    return Finding.of(Code.OVER_BUDGET, message, bytes=excess)


def _unchecked(budget: Budget, why: str) -> Finding:
    message = f"The budget of {size(budget.bytes)} could not be checked: {why}."
    return Finding.of(Code.BUDGET_UNCHECKED, message)


def _without_figure(result: Result, budget: Budget, basis: Basis) -> Judgement:
    """Judges a budget whose metric is unknown.

    The heap that was allocated may still show that the budget is broken, though never that it is kept.
    """
    fit = unjudged(None, budget.bytes, basis, _LIMIT, "budget")
    heap = PEAK_HEAP.read(result)
    if heap is not None and heap > budget.bytes:
        return Judgement(fit, _over_budget(f"The {PEAK_HEAP.in_words}", heap, budget))
    return Judgement(fit, _unchecked(budget, f"the {budget.on.in_words} could not be {basis}"))


def _figure_in_words(result: Result, figure: Figure, on: Metric) -> str:
    """Returns the figure's name as the subject of a sentence."""
    name = on.in_words
    if figure.basis == "predicted":
        return f"Predicted {name}"
    if on.adds_swap and result.job and result.job.swap_bytes:
        return f"The {name}, with {size(result.job.swap_bytes)} in swap,"
    return f"The {name}"


def _with_figure(result: Result, figure: Figure, budget: Budget) -> Judgement:
    """Judges a budget whose metric is known. A lower bound can break it, and never keep it."""
    spare = budget.bytes - figure.bytes
    fit = unjudged(figure.bytes, budget.bytes, figure.basis, _LIMIT, "budget")
    if spare >= 0 and not figure.complete:
        return Judgement(fit, _unchecked(budget, "the job was not watched to its end"))
    fit = replace(fit, margin_bytes=spare)
    if spare < 0:
        finding = _over_budget(_figure_in_words(result, figure, budget.on), figure.bytes, budget)
        if -spare <= figure.tolerance:
            return Judgement(replace(fit, tight=True), finding)
        return Judgement(replace(fit, verdict="does-not-fit"), finding)
    if spare < figure.tolerance:
        return too_close_to_call(fit, figure.tolerance)
    fit = replace(fit, verdict="fits")
    if spare < budget.on.budget_edge:
        noise = f"the {budget.on.in_words} differs by that much between runs"
        return tight_fit(fit, f"It is within {size(spare)} of the budget, and {noise}.")
    return Judgement(fit)


def judge_budget(result: Result, figure: Figure | None, budget: Budget, basis: Basis) -> Judgement:
    """Judges a figure against the budget. `basis` says how a figure that is None was to be obtained."""
    if figure is None:
        return _without_figure(result, budget, basis)
    return _with_figure(result, figure, budget)


def only_predicted(on: Metric) -> Finding:
    """Returns the warning for a measured run whose budget was kept only by its prediction."""
    message = f"The {on.in_words} was not measured, so the budget was held against the prediction, and is not assured."
    return Finding.of(Code.BUDGET_UNCHECKED, message, severity="warning")

"""Holds one metric of a job against the user's budget."""

from typing import NamedTuple

from msgspec.structs import replace

from devprof.analysis.fit.judgement import Judgement, judged, resolved_estimate, too_close_to_call
from devprof.base.units import size
from devprof.model import Code, Finding, Result
from devprof.model.metrics import PEAK_HEAP, Basis, Metric
from devprof.model.verdicts import Figure, Verdict


class Budget(NamedTuple):
    """The most bytes that the user allows of one metric."""

    bytes: int
    on: Metric


def predicted_figure(result: Result, on: Metric) -> Figure:
    """Returns the metric as the estimate predicts it."""
    estimate = resolved_estimate(result)
    predicted = on.predict(estimate) if estimate else None
    if predicted is None:
        return Figure.unknown(f"the {on.in_words} could not be predicted")
    return Figure.within(predicted.bytes, predicted.tolerance)


def _over_budget(judgement: Judgement, what: str, amount: int, budget: Budget) -> Judgement:
    excess = amount - budget.bytes
    message = f"{what} {size(amount)}, which is {size(excess)} over the budget of {size(budget.bytes)}."
    return judgement.with_finding(Code.OVER_BUDGET, message, excess)


def _unchecked(judgement: Judgement, figure: Figure, budget: Budget) -> Judgement:
    message = f"The budget of {size(budget.bytes)} could not be checked: {figure.doubt}."
    if not figure.is_lower_bound:
        message += f" The {budget.on.in_words} is between {size(round(figure.least))} and {size(round(figure.most))}."
    without_margin = judgement._replace(fit=replace(judgement.fit, margin_bytes=None))
    return without_margin.with_finding(Code.BUDGET_UNCHECKED, message)


def _figure_is(result: Result, figure: Figure, basis: Basis, on: Metric) -> str:
    """Returns the start of a sentence that goes on with the figure's size."""
    if basis == "predicted":
        return f"Predicted {on.in_words} is"
    verb = "is at least" if figure.is_lower_bound else "is"
    if on.adds_swap and result.job and result.job.swap_bytes:
        return f"The {on.in_words}, with {size(result.job.swap_bytes)} in swap, {verb}"
    return f"The {on.in_words} {verb}"


def judge_budget(result: Result, figure: Figure, basis: Basis, budget: Budget) -> Judgement:
    """Judges a figure against the budget.

    Where the figure is unknown, the heap may still show that the budget is broken, though never that it is kept.
    """
    judgement = judged(figure, basis, budget.bytes, "the budget", "budget")
    needed, heap = judgement.fit.needed_bytes, PEAK_HEAP.read(result)
    if needed is None:
        if heap is not None and heap > budget.bytes:
            return _over_budget(judgement, f"The {PEAK_HEAP.in_words} is", heap, budget)
        return _unchecked(judgement, figure, budget)
    if judgement.verdict is Verdict.FAIL:
        return _over_budget(judgement, _figure_is(result, figure, basis, budget.on), needed, budget)
    if judgement.verdict is Verdict.PASS:
        if (spare := budget.bytes - needed) >= budget.on.budget_edge:
            return judgement
        noise = f"the {budget.on.in_words} differs by that much between runs"
        return judgement.as_tight(f"It is within {size(spare)} of the budget, and {noise}.")
    if basis == "predicted" and needed > budget.bytes:
        tight = too_close_to_call(judgement, figure)
        return _over_budget(tight, _figure_is(result, figure, basis, budget.on), needed, budget)
    if basis == "predicted" and not figure.is_lower_bound:
        close = too_close_to_call(judgement, figure)
        assert close.finding
        return close.with_finding(Code.BUDGET_UNCHECKED, close.finding.message)
    return _unchecked(judgement, figure, budget)


def only_predicted(on: Metric) -> Finding:
    """Returns the warning for a measured run whose budget was kept only by its prediction."""
    message = f"The {on.in_words} was not measured, so the budget was held against the prediction, and is not assured."
    return Finding.of(Code.BUDGET_UNCHECKED, message, severity="warning")

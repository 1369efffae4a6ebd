"""Whether a result, or one of its figures, counts as a pass for a CI server."""

from collections.abc import Iterable

from devprof.model import Code, Result, Run
from devprof.model.metrics import IN_USE, MARGIN, NEEDED, Metric
from devprof.model.verdicts import Figure, Verdict, judge
from devprof.report.content import summary


def _judged(failures: Iterable[object], doubts: Iterable[object]) -> Verdict:
    """Holds the number of failed checks against 0. Each check in doubt may be one more."""
    failed = sum(map(bool, failures))
    return judge(Figure(failed, failed, failed + sum(map(bool, doubts))), 0)


def was_not_compared(result: Result) -> bool:
    """Says whether a comparison with an earlier run left open if the job grew."""
    if result.has(Code.NOT_MEASURED) or any(change.verdict == "inconclusive" for change in result.changes):
        return True
    return result.has(Code.NO_BASELINE) and not result.changes


def watch_in_doubt(result: Result) -> bool:
    """Says whether a watch of the whole board, which has growth as its question, did not rule that out."""
    return result.is_of_whole_board and result.growth is not None and result.growth.verdict != "no-growth"


def _may_not_fit(result: Result) -> bool:
    return result.fit is not None and result.fit.verdict != "fits"


def outcome_of(result: Result) -> Verdict:
    """Returns the verdict on a whole result. It fails with its exit code, and is unknown if a question stays open."""
    doubts = (
        _may_not_fit(result) and not (result.leak or result.shrink),
        result.leak and result.leak.verdict != "no-leak",
        result.growth and result.growth.verdict == "grows",
        watch_in_doubt(result),
        was_not_compared(result),
    )
    return _judged([result.exit_code], doubts)


def outcome_of_figure(result: Result, metric: Metric) -> Verdict:
    """Returns the verdict of the checks on one figure of a result."""
    is_budgeted = metric is summary.budgeted_metric(result)
    changes = [change for change in result.changes if change.metric == metric.key]
    failures = (
        metric.failed_by and summary.has_error(result, metric.failed_by),
        is_budgeted and summary.has_error(result, Code.OVER_BUDGET),
        summary.has_error(result, Code.GROWTH) and any(change.grew for change in changes),
    )
    doubts = (
        not result.ran_to_end or metric.figure(result).is_lower_bound,
        is_budgeted and result.has(Code.BUDGET_UNCHECKED),
        metric is IN_USE and watch_in_doubt(result),
        metric in (MARGIN, NEEDED) and _may_not_fit(result),
        metric.failed_by is Code.LEAK and result.leak and result.leak.verdict != "no-leak",
        any(change.verdict == "inconclusive" for change in changes),
    )
    return _judged(failures, doubts)


def untold_failure(run: Run) -> str | None:
    """Returns what is wrong with a run as a whole, if none of its results has failed to show it."""
    if any(result.exit_code for result in run.results):
        return None
    if run.error:
        return run.error.message
    if not run.complete:
        return "This run is not complete; --resume runs what is missing."
    return None if run.results else "This run has no results."

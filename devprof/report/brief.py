"""A run's verdicts as single lines, for a traceback or a failed test."""

from collections.abc import Iterator

from devprof.model import Result, Run
from devprof.model.verdicts import Verdict
from devprof.report.content import summary
from devprof.report.content.chapter import headline
from devprof.report.content.history import trend_verdict
from devprof.report.content.outcome import outcome_of, untold_failure
from devprof.report.document.prose import Headline, plain


def verdict_line(result: Result) -> str:
    """Returns the line with which a terminal's report of the result begins."""
    first = Headline(summary.title(result), trend_verdict(result)) if result.history else headline(result, "screen")
    return f"{first.verdict.word}  {first.about}".strip()


def failures(run: Run, *, strict: bool) -> Iterator[str]:
    """Yields the verdict's line and the errors of each result that failed, and what is wrong with the whole run.

    If `strict`, a result that leaves a question open has failed too.
    """
    for result in run.results:
        if result.exit_code or (strict and outcome_of(result) is not Verdict.PASS):
            yield verdict_line(result)
            yield from (f"  {finding.code}: {plain(finding.message)}" for finding in summary.errors(result))
    if failure := untold_failure(run) or (run.error and run.error.message):
        yield plain(failure)

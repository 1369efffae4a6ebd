"""A history for a pull request or a job's summary."""

from collections.abc import Iterator

from devprof.model import Result, Run
from devprof.report.formats.markdown import escape, table_lines
from devprof.report.history import content
from devprof.report.history.text import MOST_STEPS, trend_table


def _job(result: Result) -> Iterator[str]:
    history, verdict = content.history_of(result), content.trend_verdict(result)
    yield from (f"### {escape(verdict.word)}: {escape(content.job_name(result))}", "")
    yield from (escape(verdict.as_sentence), "", escape(content.span_of(history)), "")
    for finding in content.remarks(result):
        yield from (f"> **{finding.severity}:** {escape(finding.message)}", "")
    for table in (trend_table(result), content.steps_table(history, MOST_STEPS)):
        if table.rows:
            yield from table_lines(table)


def render(run: Run) -> str:
    lines = []
    if len(run.results) > 1:
        lines += ["## devprof history", "", *table_lines(content.jobs_table(run))]
    for result in run.results:
        lines += _job(result)
    return "\n".join(lines).rstrip() + "\n"

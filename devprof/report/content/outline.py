"""Builds the document of a run: a chapter for each result, and around them what is said of the whole run."""

import shlex
from collections.abc import Iterator, Sequence

from devprof.model import Code, Run
from devprof.model.verdicts import Verdict
from devprof.report.content import summary
from devprof.report.content.chapter import result_chapter
from devprof.report.content.fit_table import fit_tables, how_many_fit, shared_findings
from devprof.report.content.glossary import DEFINITIONS
from devprof.report.content.outcome import outcome_of, untold_failure
from devprof.report.content.overview import overview, side_by_side
from devprof.report.content.tabulation import table_section
from devprof.report.document import Chapter, Document, Medium, Section
from devprof.report.document.prose import AdviceList, Commands, Paragraph, plain
from devprof.report.document.tables import Table

_EXIT_WORTH_A_RETRY = 4
# A screen has room for so many jobs, each with its figures. More get a row each.
_MOST_CHAPTERS_ON_SCREEN = 3
# These measure no job and have no --verbose. Their few lines hold paths and checksums, which must not be shortened.
_ALWAYS_WHOLE = ("accept", "build", "clean", "targets check")


def _with_overview(document: Document, table: Table, heading: str, medium: Medium) -> Document:
    """Adds the table of all jobs where its reader looks first: the top of a comment, or the end in a terminal."""
    if medium == "comment":
        return document._replace(heading=heading, opening=[table_section(table, medium)._replace(title="")])
    return document._replace(closing=[Section(table.title, table, importance="essential")])


def _farm_problems(run: Run) -> Iterator[Paragraph]:
    """Yields each job's errors, and then the warning that names the jobs that were not compared."""
    in_a_log = run.command == "farm"
    for result in run.results:
        for finding in summary.errors(result):
            yield Paragraph(plain(finding.message), "bad", label=summary.title(result), one_line=in_a_log)
    for result in run.results:
        for finding in result.findings:
            if finding.code == Code.NOT_COMPARED:
                yield Paragraph(finding.message, "unsure", one_line=True)


def _where_saved(run: Run) -> str:
    text = f"Saved in {run.run_dir}"
    worth_a_retry = any(result.exit_code == _EXIT_WORTH_A_RETRY for result in run.results)
    if run.can_resume and not run.complete and (run.error or worth_a_retry):
        text += "; --resume runs what is missing"
    return text


def _how_to_see_the_rest(run: Run) -> list[Section]:
    if not run.run_dir:
        return []
    text = shlex.join(["devprof", "report", str(run.run_dir)])
    commands = Commands([text, f"{text} --format html -o report.html"])
    return [Section("To see the rest, as text or as a page with charts", commands, importance="essential")]


def _footer(run: Run, medium: Medium) -> Iterator[str]:
    if medium == "page":
        yield from filter(None, (f"devprof {run.devprof}", run.command, run.started))
    if medium == "screen" and not run.run_dir and run.command not in _ALWAYS_WHOLE:
        yield "Add --verbose to see the rest."
    if medium in ("screen", "text") and run.run_dir:
        yield _where_saved(run)


def _as_index(document: Document, run: Run) -> Document:
    """Adds what a page says above its cards, and the tables that set the results side by side."""
    notes = []
    if not run.complete:
        notes.append(Paragraph("This run is not complete; --resume runs what is missing.", "unsure"))
    if any(map(summary.is_emulated, run.results)):
        notes.append(Paragraph("Results marked “emulated” come from QEMU, not from a physical board.", "unsure"))
    passed = sum(outcome_of(result) is Verdict.PASS for result in run.results)
    return document._replace(
        title=f"{len(run.results)} results",
        heading=f"{passed} of {len(run.results)} results pass",
        notes=notes,
        opening=[Section(table.title, table) for table in side_by_side(run.results)],
    )


def _shared_findings(run: Run, *, with_errors: bool = True) -> list[Section]:
    advice = [item for item in shared_findings(run.results) if with_errors or item.severity != "error"]
    return [Section("Findings", AdviceList(advice), importance="urgent")] if advice else []


def _estimates_document(document: Document, run: Run, medium: Medium) -> Document:
    """Leads with the table of what fits where. A screen has only that, and the findings that bear on it."""
    heading = how_many_fit(run.results)
    opening = [table_section(table, medium, "answer") for table in fit_tables(run.results, in_parts=medium == "screen")]
    if medium == "screen":
        return document._replace(heading=heading, opening=[*opening, *_shared_findings(run)])
    document = document._replace(chapters=[result_chapter(run, result, medium) for result in run.results])
    if medium == "page":
        document = _as_index(document, run)
    return document._replace(heading=heading, opening=[*opening, *document.opening])


def _jobs_on_screen(document: Document, run: Run) -> Document:
    """Gives each job one row, after all errors. A farm's warnings are in its reports."""
    passed = sum(outcome_of(result) is Verdict.PASS for result in run.results)
    document = document._replace(
        heading=f"{passed} of {len(run.results)} results pass",
        notes=list(_farm_problems(run)),
        opening=[] if run.command == "farm" else _shared_findings(run, with_errors=False),
    )
    return _with_overview(document, overview(run), "devprof", "screen")


def _with_one_leading(chapters: Sequence[Chapter], run: Run) -> list[Chapter]:
    """Gives a screen's room to the result that did worst, or else to the first. The others keep what is urgent."""
    exit_codes = [result.exit_code for result in run.results]
    leading = exit_codes.index(max(exit_codes)) if exit_codes else None

    def spare(section: Section) -> Section:
        return section._replace(importance="spare") if section.importance == "main" else section

    return [
        chapter if index == leading else chapter._replace(sections=list(map(spare, chapter.sections)))
        for index, chapter in enumerate(chapters)
    ]


def _results_document(run: Run, medium: Medium) -> Document:
    document = Document(footer=list(_footer(run, medium)), definitions=() if medium == "screen" else DEFINITIONS)
    if run.command == "estimate" and len(run.results) > 1:
        return _estimates_document(document, run, medium)
    ran_jobs = run.run_dir and run.command != "accept"
    are_many = len(run.results) > _MOST_CHAPTERS_ON_SCREEN and (ran_jobs or run.command == "diff")
    if medium == "screen" and (run.command == "farm" or are_many):
        return _jobs_on_screen(document, run)
    document = document._replace(chapters=[result_chapter(run, result, medium) for result in run.results])
    if medium == "screen":
        return document._replace(chapters=_with_one_leading(document.chapters, run))
    if medium in ("comment", "page") and (failure := untold_failure(run)):
        document = document._replace(notes=[Paragraph(plain(failure), "bad")])
    if medium == "page":
        return document if len(run.results) == 1 else _as_index(document, run)
    if len(run.results) > 1 and (ran_jobs or medium == "comment"):
        return _with_overview(document, overview(run), "devprof", medium)
    return document


def _history_document(run: Run, medium: Medium) -> Document:
    # Every command prints a report, and only one needs these.
    from devprof.report.content.history import has_grown
    from devprof.report.content.history_chapter import history_chapter, history_overview

    chapters = [history_chapter(result, medium) for result in run.results]
    document = Document(chapters=chapters, footer=list(_footer(run, medium)))
    if len(chapters) == 1:
        return document._replace(title=f"History of {chapters[0].headline.subject}")
    if medium != "page":
        return _with_overview(document, history_overview(run), "devprof history", medium)
    grown = sum(map(has_grown, run.results))
    return document._replace(title=f"History of {len(chapters)} jobs", heading=f"{grown} of {len(chapters)} jobs grew")


def build_document(run: Run, medium: Medium) -> Document:
    """Returns the report of a run. That for a screen ends with how to see the rest."""
    document = _history_document(run, medium) if run.command == "history" else _results_document(run, medium)
    if medium != "screen" or run.command in _ALWAYS_WHOLE:
        return document
    return document._replace(closing=[*document.closing, *_how_to_see_the_rest(run)], is_for_screen=True)

"""The chapter of one result: the verdict, the largest owners, what to do, and then the rest."""

from collections.abc import Sequence

from devprof.base.text import printable
from devprof.model import Result, Run
from devprof.report.content import arena, leak, summary, timeline
from devprof.report.content.advice import other_findings, what_to_do
from devprof.report.content.owners import OWNERS_TITLE, largest_owners, owners_chart, owners_table
from devprof.report.content.phrases import time_span
from devprof.report.content.system import system_sections
from devprof.report.content.tables import leading_tables, tables
from devprof.report.content.tabulation import table_section
from devprof.report.content.verdict import share_used, verdict_of
from devprof.report.document import Block, Chapter, Medium, Place, Section
from devprof.report.document.prose import Advice, AdviceList, Drawing, Headline, Output, Paragraph, Verdict, plain
from devprof.report.document.tables import Figures

_LAST_OUTPUT_LINES = 10
_WIDEST_OUTPUT_LINE = 200
_EXIT_ABNORMAL_END = 5


def _section(title: str, block: Block | None, place: Place = "body") -> list[Section]:
    return [Section(title, block, place)] if block else []


def _drawing(title: str, lines: Sequence[str], medium: Medium) -> list[Section]:
    return [Section(title, Drawing(lines))] if lines and medium != "comment" else []


def _advice(title: str, items: Sequence[Advice], place: Place) -> list[Section]:
    return [Section(title, AdviceList(items), place)] if items else []


def _with_reason(verdict: Verdict, result: Result) -> Verdict:
    """Begins the verdict's sentence with what went wrong, which a card on an index would otherwise lack."""
    if result.error:
        reason = result.error.message
    elif not verdict.sentence and (errors := summary.errors(result)):
        reason = errors[0].message
    else:
        return verdict
    sentence = f"{reason} {verdict.as_sentence}".strip().removesuffix(".")
    return verdict._replace(sentence=sentence, begins_with_a_name=True)


def _headline(result: Result, medium: Medium) -> Headline:
    verdict, notice = verdict_of(result), summary.emulation_notice(result)
    return Headline(
        subject=summary.title(result),
        verdict=_with_reason(verdict, result) if medium == "page" else verdict,
        notes=[Paragraph(notice, "unsure", one_line=True)] if notice else [],
        share_used=share_used(result),
        tag="emulated" if notice else "",
    )


def _leak_chart(result: Result, medium: Medium) -> list[Section]:
    if medium == "page":
        return _section("Memory in use after each run", leak.line_chart(result.leak))
    return _drawing("", leak.sparkline(result.leak), medium)


def _evidence(result: Result, medium: Medium) -> list[Section]:
    """Returns the sections that back up a verdict on something other than size."""
    title = "The arena over the layers"
    sections = [table_section(table, medium) for table in leading_tables(result)]
    if medium == "page":
        return [*sections[:1], *_section(title, arena.picture(result.shrink)), *sections[1:]]
    return [*sections, *_drawing(title, arena.lines(result.shrink), medium)]


def _owners(result: Result, medium: Medium) -> list[Section]:
    ranking = largest_owners(result)
    if ranking is None or (medium == "screen" and (result.leak or result.shrink)):
        return []
    if medium == "page":
        return [Section(OWNERS_TITLE, owners_chart(ranking), "answer")]
    return [table_section(owners_table(ranking), medium, "answer")]


def _timeline(result: Result, medium: Medium) -> list[Section]:
    """Returns memory over time. A terminal has it only for a program that was watched, or that did not end well."""
    if medium == "page":
        return _section("Memory over time", timeline.plot(result), "answer")
    watched = result.growth or (result.run and (result.run.stopped or result.run.attached))
    if not (watched or result.error or result.exit_code == _EXIT_ABNORMAL_END):
        return []
    return _drawing(f"Memory over {time_span(timeline.length_in_seconds(result))}", timeline.lines(result), medium)


def _figures(result: Result) -> list[Section]:
    figures = summary.figures(result)
    return [Section("", Figures(figures), "answer")] if figures else []


def _appendix(result: Result, medium: Medium) -> list[Section]:
    """Returns all the other tables. A screen has none that is a detail."""
    shown = [table for table in tables(result) if not (table.detail and medium == "screen")]
    return [table_section(table, medium, "detail" if table.detail else "appendix") for table in shown]


def _rest(run: Run, result: Result, medium: Medium) -> list[Section]:
    """Returns what follows the answer. Where the appendix can collapse, it comes last."""
    findings, appendix = _advice("Findings", other_findings(result), "body"), _appendix(result, medium)
    if medium == "comment":
        return findings + appendix
    if medium != "page":
        return appendix + findings
    from devprof.report.content import charts  # every command prints a report, and only a page needs these

    open_first = sorted(appendix, key=lambda section: section.place == "detail")
    return [*charts.main_sections(run, result), *findings, *open_first, *charts.layer_sections(result)]


def _output(result: Result, medium: Medium) -> list[Section]:
    """Returns what the program printed. A screen has only its end, and only if it broke off or no buffers are known."""
    if result.run is None or not result.run.output or medium == "comment":
        return []
    lines = printable(result.run.output).splitlines()
    if medium != "screen":
        return [Section("The program's output" if medium == "page" else "Output", Output(lines), "appendix")]
    if result.buffers and result.exit_code != _EXIT_ABNORMAL_END:
        return []
    title = "The end of the output" if len(lines) > _LAST_OUTPUT_LINES else "Output"
    return [Section(title, Output([plain(line, _WIDEST_OUTPUT_LINE) for line in lines[-_LAST_OUTPUT_LINES:]]))]


def result_chapter(run: Run, result: Result, medium: Medium) -> Chapter:
    """Returns all that the report says of one of the run's results."""
    sections = [
        *_leak_chart(result, medium),
        *_evidence(result, medium),
        *_owners(result, medium),
        *system_sections(result.system, medium),
        *_advice("What to do", what_to_do(result), "answer"),
        *_timeline(result, medium),
        *_figures(result),
        *_rest(run, result, medium),
        *_output(result, medium),
    ]
    return Chapter(_headline(result, medium), sections, page_name=result.folder or summary.title(result))


def has_more_when_verbose(result: Result) -> bool:
    """Says whether the full text shows more of a result's memory than a screen does."""
    has_figures = bool(summary.figures(result) or result.system)
    return has_figures and any(table.detail or table.fold for table in tables(result))

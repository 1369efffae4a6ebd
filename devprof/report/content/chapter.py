"""The chapter of one result: the verdict, the figures, the largest owners, what to do, and then the rest."""

from collections.abc import Sequence

from devprof.base.text import printable
from devprof.model import Result, Run
from devprof.model.metrics import DEFAULT
from devprof.report.content import arena, leak, summary, timeline
from devprof.report.content.advice import other_findings, what_to_do
from devprof.report.content.owners import OWNERS_TITLE, largest_owners, owners_chart, owners_table
from devprof.report.content.phrases import time_span
from devprof.report.content.system import system_sections
from devprof.report.content.tables import largest_layers, leading_tables, tables
from devprof.report.content.tabulation import table_section
from devprof.report.content.verdict import share_used, verdict_of
from devprof.report.document import Block, Chapter, Medium, Place, Section
from devprof.report.document.prose import Advice, AdviceList, Drawing, Headline, Output, Paragraph, Verdict
from devprof.report.document.tables import Figures, Importance

_LAST_OUTPUT_LINES = 10
_EXIT_ABNORMAL_END = 5


def _section(title: str, block: Block | None, place: Place = "body") -> list[Section]:
    return [Section(title, block, place)] if block else []


def _drawing(title: str, lines: Sequence[str], medium: Medium, importance: Importance = "main") -> list[Section]:
    return [Section(title, Drawing(lines), importance=importance)] if lines and medium != "comment" else []


def _advice(title: str, items: Sequence[Advice], place: Place, importance: Importance) -> list[Section]:
    return [Section(title, AdviceList(items), place, importance)] if items else []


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


def headline(result: Result, medium: Medium) -> Headline:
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
    sections = [table_section(table, medium) for table in leading_tables(result, medium)]
    if medium == "page":
        return [*sections[:1], *_section(title, arena.picture(result.shrink)), *sections[1:]]
    return [*sections, *_drawing(title, arena.lines(result.shrink), medium, "off")]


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
    lines = timeline.lines(result, brief=medium == "screen")
    return _drawing(f"Memory over {time_span(timeline.length_in_seconds(result))}", lines, medium)


def _announcement(result: Result) -> list[Section]:
    """Returns the line in which the program said how much it would allocate, as it printed it."""
    if not (result.announced and result.announced.line) or result.leak or result.shrink:
        return []
    label = "The program announced" if result.announced.origin == "program" else "The hooks announced for it"
    line = Paragraph(result.announced.line, label=label)
    return [Section("", line, "answer", "essential")]


def _figures(result: Result, medium: Medium) -> list[Section]:
    """Returns the headline sizes. A screen leaves out the total if the verdict's line has it."""
    figures = summary.figures(result)
    if medium == "screen" and summary.budgeted_metric(result) is DEFAULT and not result.changes:
        figures = [figure for figure in figures if figure.name != DEFAULT.label]
    importance: Importance = "off" if result.leak or result.shrink else "essential"
    return [Section("", Figures(figures), "answer", importance)] if figures else []


def _layers(result: Result, medium: Medium) -> list[Section]:
    """Returns the layers that matter. A page has half its width for them."""
    table = None if result.leak or result.shrink else largest_layers(result, narrow=medium == "page")
    return [table_section(table, medium, "answer")] if table else []


def _appendix(result: Result, medium: Medium) -> list[Section]:
    """Returns all the other tables."""
    return [table_section(table, medium, "detail" if table.detail else "appendix") for table in tables(result)]


def _rest(run: Run, result: Result, medium: Medium) -> list[Section]:
    """Returns what follows the answer. Where the appendix can collapse, it comes last."""
    findings = _advice("Findings", other_findings(result, brief=medium == "screen"), "body", "main")
    appendix = _appendix(result, medium)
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
    broke_off = result.exit_code == _EXIT_ABNORMAL_END
    if (result.buffers or result.leak or result.shrink) and not broke_off:
        return []
    last = Output(lines[-_LAST_OUTPUT_LINES:])
    return [Section("The end of the output", last, importance="urgent" if broke_off else "spare")]


def result_chapter(run: Run, result: Result, medium: Medium) -> Chapter:
    """Returns all that the report says of one of the run's results."""
    sections = [
        *_announcement(result),
        *_leak_chart(result, medium),
        *_evidence(result, medium),
        *_figures(result, medium),
        *(_layers(result, medium) if medium == "screen" else []),
        *_owners(result, medium),
        *system_sections(result.system, medium),
        *_advice("What to do", what_to_do(result, brief=medium == "screen"), "answer", "urgent"),
        *(_layers(result, medium) if medium == "page" else []),
        *_timeline(result, medium),
        *_rest(run, result, medium),
        *_output(result, medium),
    ]
    if medium == "screen":
        sections = [section for section in sections if section.importance != "off"]
    return Chapter(headline(result, medium), sections, page_name=result.folder or summary.title(result))

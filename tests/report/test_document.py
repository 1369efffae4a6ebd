"""Each renderer shows any document, and each medium gets as much of a run as it has room for."""

import ast
import re
from pathlib import Path

import pytest
from msgspec.structs import replace
from report.samples import RADIO

from devprof.model import Code, Execution, Finding, InputResult, Run
from devprof.report.content.outline import build_document
from devprof.report.document import Chapter, Document, Section
from devprof.report.document.glossary import Definition
from devprof.report.document.prose import Advice, AdviceList, Drawing, Headline, Output, Paragraph, Verdict
from devprof.report.document.tables import Figure, Figures, Table, count, words
from devprof.report.formats import html, markdown, text

each_renderer = pytest.mark.parametrize("renderer", [text, markdown, html], ids=["text", "markdown", "html"])


def numbered_document(suffix=""):
    """Returns a document with every part but charts, whose texts are part1, part2 and so on; and their number."""
    texts = []

    def part():
        texts.append(f"part{len(texts) + 1}{suffix}")
        return texts[-1]

    document = Document(
        title="title",
        heading=part(),
        notes=[Paragraph(label=part(), text=part(), tone="bad")],
        opening=[Section(part(), Paragraph(part()))],
        chapters=[
            Chapter(
                Headline("subject", Verdict("WORD", "good", part(), begins_with_a_name=True), [Paragraph(part())]),
                [
                    Section(part(), Figures([Figure(part(), 1, part())]), "answer"),
                    Section(part(), AdviceList([Advice("saving", heading=part(), text=part())])),
                    Section(part(), Drawing([part()])),
                    Section(part(), Table("", ("size", "what"), [(count(1), words(part()))]), "appendix"),
                    Section(part(), Output([part()]), "detail"),
                ],
            )
        ],
        closing=[Section(part(), Paragraph(part()))],
        footer=[part()],
    )
    return document, len(texts)


def sections(result, medium):
    (chapter,) = build_document(Run(results=(result,)), medium).chapters
    return {section.title: section.block for section in chapter.sections}


@each_renderer
def test_every_part_is_shown_once_and_in_order(renderer):
    document, parts = numbered_document()
    assert list(map(int, re.findall(r"part(\d+)", renderer.render(document)))) == list(range(1, parts + 1))


@each_renderer
def test_every_part_is_escaped(renderer):
    made = renderer.render(numbered_document("\x1b[2J<img src=x><LAVA_SIGNAL>")[0])
    assert "\x1b" not in made and "<LAVA_" not in made
    assert renderer is text or "<img" not in made


@each_renderer
def test_a_term_is_explained_after_its_first_use_and_never_for_a_programs_output(renderer):
    blocks = Output(["slab"]), Paragraph("first slab"), Paragraph("second slab")
    chapter = Chapter(Headline("net", Verdict("OK", "good", "")), [Section("", block) for block in blocks])
    made = renderer.render(Document(chapters=[chapter], definitions=[Definition("slab", "a cache", "slab")]))
    assert made.index("first slab") < made.index("a cache") == made.rindex("a cache") < made.index("second slab")


@each_renderer
def test_a_renderer_knows_nothing_of_results(renderer):
    nodes = ast.walk(ast.parse(Path(renderer.__file__).read_text()))
    ours = {node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("devprof")}
    assert ours and all(module.startswith(("devprof.base", "devprof.report.document")) for module in ours)


@pytest.mark.parametrize(
    ("medium", "rows", "omission"),
    [
        ("comment", 100, "And 30 more rows."),
        ("text", 130, ""),
        ("page", 130, ""),
    ],
)
def test_a_long_table_says_how_many_rows_were_cut(medium, rows, omission):
    inputs = tuple(InputResult(name=str(number), status="ok", output_check="passed") for number in range(130))
    table = sections(replace(RADIO, inputs=inputs), medium)["Inputs"]
    assert (len(table.rows), table.omission) == (rows, omission)


def test_a_screen_has_the_end_of_the_output_and_a_comment_has_none():
    result = replace(RADIO, run=Execution(output="\n".join(map(str, range(12)))))
    assert sections(result, "screen")["The end of the output"].lines == list(map(str, range(2, 12)))
    assert len(sections(result, "text")["Output"].lines) == 12
    assert not any(isinstance(block, Output) for block in sections(result, "comment").values())


def test_a_farm_on_a_screen_gives_each_error_on_one_line_and_every_job():
    message = "It takes far too much. " * 9 + "Really."
    jobs = (*[RADIO] * 70, RADIO.adding(Finding.of(Code.OVER_BUDGET, message)))
    lines = text.render(build_document(Run(command="farm", results=jobs), "screen")).splitlines()
    assert lines[:5] == ["70 of 71 results pass", "", f"radio on board: {message}", "", "All results"]
    assert sum("FITS" in line for line in lines) == 70 and "OVER BUDGET" in lines[-3]

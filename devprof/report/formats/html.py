"""Renders a document as self-contained pages: one for each chapter, and an index with a card for each."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import PurePath

import jinja2

from devprof.base.text import printable, slug
from devprof.base.units import exact, size
from devprof.report.document import Document, Section, charts
from devprof.report.document.glossary import Glossary
from devprof.report.document.prose import AdviceList, Drawing, Output, Paragraph, plain
from devprof.report.document.tables import Figures, Table

# The macro in blocks.html that shows each kind of block. Its name is also the CSS class of the block's section.
_MACROS = {
    Paragraph: "paragraph",
    Table: "table",
    Figures: "totals",
    AdviceList: "advice",
    Drawing: "preformatted",
    Output: "preformatted",
    charts.BarChart: "bars",
    charts.OwnerChart: "owners",
    charts.Plot: "timeline",
    charts.LineChart: "line_chart",
    charts.FlameGraph: "flame",
    charts.ArenaPicture: "arena_picture",
    charts.TrendCharts: "trend_charts",
}
# The CSS class of the box around neighbouring sections, by their place.
_BOXES = {"answer": "answer", "body": "body", "appendix": "more", "detail": "more"}


def _in_boxes(sections: Sequence[Section]) -> list[tuple[str, list[Section]]]:
    return [(box, list(group)) for box, group in itertools.groupby(sections, lambda section: _BOXES[section.place])]


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("devprof.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"size": size, "exact": exact, "printable": printable, "plain": plain}
    environment.filters |= {"macro_name": lambda block: _MACROS[type(block)], "in_boxes": _in_boxes}
    environment.globals["Glossary"] = Glossary
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("page.html")


def _page(document: Document, links: Sequence[str] = (), *, is_index: bool = False, back: str = "") -> str:
    """Returns one page. `links` lead from a card to each chapter, and an index has those cards without the chapters."""
    cards = [(chapter.headline, link) for chapter, link in zip(document.chapters, links, strict=False)]
    return _template().render(document=document, cards=cards, chapters=() if is_index else document.chapters, back=back)


def _file_names(page_names: Sequence[str], index_name: str) -> list[str]:
    """Returns a file name for each page, unlike the others and the index's."""
    stem = PurePath(index_name).stem
    prefix = "" if stem == "index" else f"{slug(stem)}-"
    names: list[str] = []
    for number, page_name in enumerate(page_names, 1):
        name = f"{prefix}{slug(page_name)}.html"
        if name in names or name == index_name:
            name = f"{number}-{name}"
        names.append(name)
    return names


def render(document: Document) -> str:
    """Returns the whole document on one page."""
    if len(document.chapters) == 1:
        return _page(document)
    return _page(document, [f"#result-{number}" for number in range(1, len(document.chapters) + 1)])


def pages(document: Document, name: str) -> Iterator[tuple[str, str]]:
    """Yields the name and text of each file. If several chapters each have a page, `name` is their index."""
    page_names = [chapter.page_name for chapter in document.chapters if chapter.page_name is not None]
    if len(page_names) < max(2, len(document.chapters)):
        yield name, render(document)
        return
    links = _file_names(page_names, name)
    for chapter, link in zip(document.chapters, links, strict=True):
        alone = Document(chapters=[chapter], footer=document.footer, definitions=document.definitions)
        yield link, _page(alone, back=name)
    yield name, _page(document, links, is_index=True)

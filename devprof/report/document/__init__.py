"""The report as a document: chapters of sections, each with a paragraph, a table or a chart.

`content` builds it from a run, and each of `formats` renders it. It knows nothing of results.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from devprof.report.document.charts import Chart
from devprof.report.document.glossary import Definition
from devprof.report.document.prose import AdviceList, Commands, Drawing, Headline, Output, Paragraph
from devprof.report.document.tables import Figures, Importance, Table

# What a document is built for, which decides how much it holds.
#   screen:  the short report that a command prints
#   text:    everything that plain text can show
#   comment: a pull request's, with sections that collapse, and no pictures
#   page:    a browser's, and the only one with charts
Medium = Literal["screen", "text", "comment", "page"]

# Where a section belongs. A page sets the `answer` side by side on its first screen. Where sections can collapse,
# an `appendix` does, and a `detail` also starts collapsed.
Place = Literal["answer", "body", "appendix", "detail"]

Block = Paragraph | Table | Figures | AdviceList | Drawing | Output | Commands | Chart


class Section(NamedTuple):
    """One block under a title, which may be empty."""

    title: str
    block: Block
    place: Place = "body"
    importance: Importance = "main"

    @property
    def is_collapsible(self) -> bool:
        return self.place in ("appendix", "detail")

    @property
    def wording(self) -> str:
        """The text in which the glossary looks for its terms."""
        return f"{self.title}\n{self.block.wording}"


class Chapter(NamedTuple):
    """All that a report says of one job. With a `page_name`, it may have a page of its own under that name."""

    headline: Headline
    sections: Sequence[Section]
    page_name: str | None = None


class Document(NamedTuple):
    """A whole report, whose parts are shown in the order of these fields.

    `title` is for a window or a tab. Each of the `definitions` is given where a chapter first uses its term. One
    that `is_for_screen` is shortened to the terminal's width and height.
    """

    title: str = ""
    heading: str = ""
    notes: Sequence[Paragraph] = ()
    opening: Sequence[Section] = ()
    chapters: Sequence[Chapter] = ()
    closing: Sequence[Section] = ()
    footer: Sequence[str] = ()
    definitions: Sequence[Definition] = ()
    is_for_screen: bool = False

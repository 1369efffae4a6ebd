"""Reports, made from a saved run alone. `content` builds a `document` of it, and each of `formats` renders that.

A format is one module and one line below. The module offers `render(document) -> str` if the line names a medium, and
is otherwise a data export, with `render(run)`. If it writes several files, it also offers `pages(document, name)` or
`pages(run, name)`, which yields the name and text of each; `name`, if among them, is the one to open.
"""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from devprof.report.document import Medium


class ReportFormat(NamedTuple):
    """A format, whose `module` is imported only when it is used. `file_name` is its name in a folder of reports."""

    name: str
    module: str
    file_name: str
    medium: "Medium | None" = None

    @property
    def shows_history(self) -> bool:
        """Says whether it gives each run of a history. Every document does, and of the data exports only CSV."""
        return self.medium is not None or self.name == "csv"


REPORT_FORMATS = (
    ReportFormat("text", "devprof.report.formats.text", "report.txt", "text"),
    ReportFormat("html", "devprof.report.formats.html", "index.html", "page"),
    ReportFormat("markdown", "devprof.report.formats.markdown", "report.md", "comment"),
    ReportFormat("csv", "devprof.report.formats.csv", "report.csv"),
    ReportFormat("junit", "devprof.report.formats.junit", "junit.xml"),
    ReportFormat("lava", "devprof.report.formats.lava", "lava.txt"),
    ReportFormat("folded", "devprof.report.formats.folded", "heap.folded"),
    ReportFormat("massif", "devprof.report.formats.massif", "massif.out"),
)

FORMATS = tuple(entry.name for entry in REPORT_FORMATS)

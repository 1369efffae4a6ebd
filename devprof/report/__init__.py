"""Reports, made from a saved run alone.

`verdict`, `owners`, `advice`, `summary` and `tables` decide what is said, in that order; a format says it.

A format is one module and one line below. The module offers `render(run) -> str`. If it writes several files, it
also offers `pages(run, name)`, which yields the name and text of each; `name`, if among them, is the one to open.
"""

from typing import NamedTuple


class ReportFormat(NamedTuple):
    """`module` is imported only when the format is used. `file_name` is the report's name in a folder of reports."""

    name: str
    module: str
    file_name: str


REPORT_FORMATS = (
    ReportFormat("text", "devprof.report.formats.text", "report.txt"),
    ReportFormat("html", "devprof.report.formats.html", "index.html"),
    ReportFormat("markdown", "devprof.report.formats.markdown", "report.md"),
    ReportFormat("csv", "devprof.report.formats.csv", "report.csv"),
    ReportFormat("junit", "devprof.report.formats.junit", "junit.xml"),
    ReportFormat("lava", "devprof.report.formats.lava", "lava.txt"),
    ReportFormat("folded", "devprof.report.formats.folded", "heap.folded"),
    ReportFormat("massif", "devprof.report.formats.massif", "massif.out"),
)

FORMATS = tuple(entry.name for entry in REPORT_FORMATS)

# The result of `history` has these of its own.
HISTORY_FORMATS = (
    ReportFormat("text", "devprof.report.history.text", "history.txt"),
    ReportFormat("html", "devprof.report.history.html", "history.html"),
    ReportFormat("markdown", "devprof.report.history.markdown", "history.md"),
    ReportFormat("csv", "devprof.report.formats.csv", "history.csv"),
)

"""The export for a spreadsheet: one measurement a row, or for a history, one job in one run."""

import csv
import io
import re

from devprof.model import Run
from devprof.report.content.exports import sheet
from devprof.report.document.prose import plain

# In some locales a semicolon starts a new cell.
_FORMULA_START = re.compile(r"(^|;)(?=[\s\"]*[-=+@])")


def _escape(value: object) -> object:
    """Returns the value with a quote before whatever a spreadsheet would take for a formula."""
    if not isinstance(value, str):
        return value
    return _FORMULA_START.sub(r"\1'", plain(value))


def render(run: Run) -> str:
    headings, rows = sheet(run)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(headings)
    writer.writerows(map(_escape, row) for row in rows)
    return text.getvalue()

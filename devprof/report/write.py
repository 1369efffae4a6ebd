"""Finds a format's module, and writes its files."""

import contextlib
import importlib
from pathlib import Path

from devprof.base import strict
from devprof.base.files import write_atomically, write_file
from devprof.errors import InputError
from devprof.model import Run
from devprof.report import FORMATS, HISTORY_FORMATS, REPORT_FORMATS, ReportFormat
from devprof.report.content.names import told_apart
from devprof.report.content.stacks import NoStacks


def _find(run: Run, format: str) -> ReportFormat:
    own = HISTORY_FORMATS if run.command == "history" else ()
    for entry in (*own, *REPORT_FORMATS):
        if entry.name == format:
            return entry
    raise InputError(f"There is no report format {format!r}.", strict.suggest(format, FORMATS))


def render(run: Run, format: str) -> str:
    """The whole report, as one text."""
    module = importlib.import_module(_find(run, format).module)
    text: str = module.render(told_apart(run))
    return text


def _write(path: Path, text: str) -> None:
    if path.exists() and not path.is_file():  # such as /dev/stdout
        write_file(path, text.encode(errors="replace"))
    else:
        write_atomically(path, text.encode(errors="replace"))


def write_report(run: Run, format: str, path: Path) -> Path:
    """Writes to `path`, a file or a folder, and returns the file to open. Any further pages go beside that."""
    entry, run = _find(run, format), told_apart(run)
    if path.is_dir():
        path /= entry.file_name
    module = importlib.import_module(entry.module)
    if not hasattr(module, "pages"):
        _write(path, module.render(run))
        return path
    written = []
    for name, text in module.pages(run, path.name):
        written.append(path.with_name(name))
        _write(written[-1], text)
    return path if path in written else written[0]


def write_all(run: Run, folder: Path) -> None:
    """Writes the report in every format that the run has the data for."""
    folder.mkdir(exist_ok=True)
    for format in FORMATS:
        with contextlib.suppress(NoStacks):
            write_report(run, format, folder)

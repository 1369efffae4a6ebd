"""Finds a format's module, and writes its files."""

import contextlib
import importlib
from pathlib import Path

from devprof.base import strict
from devprof.base.files import write_atomically, write_file
from devprof.errors import InputError
from devprof.model import Run
from devprof.report import FORMATS, REPORT_FORMATS, ReportFormat
from devprof.report.content.names import told_apart
from devprof.report.content.outline import build_document
from devprof.report.content.stacks import NoStacks
from devprof.report.document import Document


def _find(format: str) -> ReportFormat:
    for entry in REPORT_FORMATS:
        if entry.name == format:
            return entry
    raise InputError(f"There is no report format {format!r}.", strict.suggest(format, FORMATS))


def _source(run: Run, entry: ReportFormat) -> Document | Run:
    """Returns what the format renders: a document, or for a data export the run itself."""
    run = told_apart(run)
    return build_document(run, entry.medium) if entry.medium else run


def _file_name(run: Run, entry: ReportFormat) -> str:
    if run.command == "history" and entry.shows_history:
        return Path(entry.file_name).with_stem("history").name
    return entry.file_name


def render(run: Run, format: str) -> str:
    """Returns the whole report as one text."""
    entry = _find(format)
    text: str = importlib.import_module(entry.module).render(_source(run, entry))
    return text


def _write(path: Path, text: str) -> None:
    if path.exists() and not path.is_file():  # such as /dev/stdout
        write_file(path, text.encode(errors="replace"))
    else:
        write_atomically(path, text.encode(errors="replace"))


def write_report(run: Run, format: str, path: Path) -> Path:
    """Writes to `path`, a file or a folder, and returns the file to open. Any further pages go beside that."""
    entry = _find(format)
    if path.is_dir():
        path /= _file_name(run, entry)
    module, source = importlib.import_module(entry.module), _source(run, entry)
    if not hasattr(module, "pages"):
        _write(path, module.render(source))
        return path
    written = []
    for name, text in module.pages(source, path.name):
        written.append(path.with_name(name))
        _write(written[-1], text)
    return path if path in written else written[0]


def write_all(run: Run, folder: Path) -> None:
    """Writes the report in every format that the run has the data for."""
    folder.mkdir(exist_ok=True)
    for format in FORMATS:
        with contextlib.suppress(NoStacks):
            write_report(run, format, folder)

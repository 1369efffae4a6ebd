"""Chooses the format, and writes the files."""

from pathlib import Path

from devprof.base import strict
from devprof.base.files import write_atomically
from devprof.base.text import slug
from devprof.errors import InputError
from devprof.model import Run
from devprof.report import FORMATS, machine, summary
from devprof.report.markdown import render_markdown
from devprof.report.text import render_text

_FILE_NAMES = {
    "text": "report.txt",
    "html": "index.html",
    "markdown": "report.md",
    "csv": "report.csv",
    "junit": "junit.xml",
    "lava": "lava.txt",
}


def render(run: Run, format: str) -> str:
    if format not in FORMATS:
        raise InputError(f"There is no report format {format!r}.", strict.suggest(format, FORMATS))
    if format == "html":
        from devprof.report import html

        return html.render_page(run, run.results[0]) if len(run.results) == 1 else html.render_index(run)
    if format == "text":
        return render_text(run)
    return {
        "markdown": render_markdown,
        "csv": machine.render_csv,
        "junit": machine.render_junit,
        "lava": machine.render_lava,
    }[format](run)


def _write(path: Path, text: str) -> None:
    if path.exists() and not path.is_file():  # such as /dev/stdout
        path.write_text(text, errors="replace")
    else:
        write_atomically(path, text.encode(errors="replace"))


def write_report(run: Run, format: str, path: Path) -> Path:
    """For HTML of several results, `path` is the index and their pages go beside it."""
    if path.is_dir() and format in FORMATS:
        path /= _FILE_NAMES[format]
    if format != "html" or len(run.results) == 1:
        _write(path, render(run, format))
        return path
    from devprof.report import html

    prefix, names = "" if path.stem == "index" else f"{slug(path.stem)}-", list[str]()
    for number, result in enumerate(run.results, 1):
        name = f"{prefix}{slug(result.folder or summary.title(result))}.html"
        names.append(name if name not in (*names, path.name) else f"{number}-{name}")
        _write(path.with_name(names[-1]), html.render_page(run, result, path.name))
    _write(path, html.render_index(run, names))
    return path


def write_all(run: Run, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for format in FORMATS:
        write_report(run, format, folder)

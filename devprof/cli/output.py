"""Prints results and errors. With --json, stdout gets exactly one object, whatever happens."""

import os
import shutil
import sys
from typing import TYPE_CHECKING

import click

from devprof import __version__
from devprof.cli.interrupts import begin_output
from devprof.errors import DevprofError, InputError

if TYPE_CHECKING:
    from devprof.model import Failure, Result, Run

_COLOURS = {"good": "green", "bad": "red", "unsure": "yellow"}


def _style(text: str, role: str) -> str:
    return click.style(text, fg=_COLOURS.get(role), bold=role != "quiet", dim=role == "quiet")


def say(text: str, *, error: bool = False) -> None:
    """Prints a line, with `?` for any character that the terminal cannot show."""
    stream = sys.stderr if error else sys.stdout
    encoding = stream.encoding or "utf-8"
    click.echo(text.encode(encoding, "replace").decode(encoding), nl=not text.endswith("\n"), err=error)


def say_json(value: object) -> None:
    """Prints the one JSON object of a command."""
    from devprof.base.documents import to_json

    begin_output()
    sys.stdout.buffer.write(to_json(value))
    sys.stdout.flush()


def _say_failure(failure: "Failure", target: str | None = None) -> None:
    from devprof.base.text import printable

    text = f"{failure.message}\n{failure.hint}"
    if target:
        text = f"{target}, {failure.stage}: {text}"
    say(_style("Error: ", "bad") + printable(text.strip()), error=True)


def _without_failure_finding(result: "Result") -> "Result":
    """Returns the result without the finding that repeats its error."""
    from msgspec.structs import replace

    if result.error is None:
        return result
    return replace(result, findings=tuple(finding for finding in result.findings if finding.code != result.error.code))


def _has_report(run: "Run") -> bool:
    """Says whether there is more to tell than one failure."""
    from devprof.report.content.summary import never_ran

    return len(run.results) > 1 or not all(map(never_ran, run.results))


def _say_report(run: "Run", *, verbose: bool) -> None:
    """Prints the text report, without the failures, which stderr is about to get."""
    from msgspec.structs import replace

    from devprof.report.content.names import told_apart
    from devprof.report.content.outline import build_document
    from devprof.report.formats import text

    width = min(text.COLUMNS, max(60, shutil.get_terminal_size((text.COLUMNS, 24)).columns))
    style = text.unstyled if os.environ.get("NO_COLOR") else _style
    results = tuple(map(_without_failure_finding, told_apart(run).results))
    document = build_document(replace(run, results=results), "text" if verbose else "screen")
    say(text.render(document, style=style, width=width))


def show(run: "Run", *, as_json: bool, verbose: bool = False) -> int:
    """Prints a run and returns its exit code. What stopped a job goes to stderr, where scripts look for it."""
    begin_output()
    if as_json:
        say_json(run)
    elif _has_report(run):
        _say_report(run, verbose=verbose)
    for result in run.results:
        if result.error:
            _say_failure(result.error, result.target)
    if run.error:
        _say_failure(run.error)
    return run.exit_code


def _failed_run(failure: "Failure") -> "Run":
    from devprof.model import Run

    return Run(devprof=__version__, complete=False, error=failure)


def failed(error: DevprofError, *, as_json: bool) -> int:
    """Prints an error that stopped the whole command, and returns its exit code."""
    from devprof.model import Failure

    return show(_failed_run(Failure.of(error, "setup")), as_json=as_json)


def usage_error(error: click.ClickException, *, as_json: bool) -> None:
    if as_json:
        failed(InputError(error.format_message(), "See --help."), as_json=True)
    else:
        error.show()


def interrupted(error: BaseException, *, as_json: bool) -> int:
    """Prints what was finished before Ctrl-C, and returns the exit code."""
    from devprof.model import Failure
    from devprof.runs.interrupted import Interrupted

    if isinstance(error, Interrupted):
        return show(error.run, as_json=as_json)
    failure = Failure(stage="run", message="Interrupted.", hint="", exit_code=130)
    return show(_failed_run(failure), as_json=as_json)

"""Prints results and errors. With --json, stdout gets exactly one object, whatever happens."""

import os
import shutil
import sys
from typing import TYPE_CHECKING

import click

from devprof import __version__
from devprof.errors import DevprofError, InputError

if TYPE_CHECKING:
    from devprof.model import Failure, Run

_COLOURS = {"good": "green", "bad": "red", "unsure": "yellow"}


def _style(text: str, role: str) -> str:
    return click.style(text, fg=_COLOURS.get(role), bold=role != "quiet", dim=role == "quiet")


def say(text: str, *, error: bool = False) -> None:
    """For a terminal that may not be able to show every character."""
    encoding = (sys.stderr if error else sys.stdout).encoding or "utf-8"
    click.echo(text.encode(encoding, "replace").decode(encoding), nl=not text.endswith("\n"), err=error)


def say_json(value: object) -> None:
    from devprof.base.documents import to_json

    sys.stdout.buffer.write(to_json(value))
    sys.stdout.flush()


def _complain(failure: "Failure", target: str | None = None) -> None:
    from devprof.base.text import printable

    where = f"{target}, {failure.stage}: " if target else ""
    say(_style("Error: ", "bad") + printable(f"{where}{failure.message}\n{failure.hint}".strip()), error=True)


def show(run: "Run", *, as_json: bool, verbose: bool = False) -> int:
    """Returns the exit code. What stopped a job goes to stderr as well, where scripts look for it."""
    from msgspec.structs import replace

    if as_json:
        say_json(run)
    elif run.results and (any(result.run or not result.error for result in run.results) or len(run.results) > 1):
        from devprof.report.text import render

        width = min(120, max(60, shutil.get_terminal_size((110, 24)).columns))
        style = (lambda text, _: text) if os.environ.get("NO_COLOR") else _style
        told = tuple(
            replace(r, findings=tuple(f for f in r.findings if not r.error or r.error.message not in f.message))
            for r in run.results
        )
        say(render(replace(run, results=told), full=verbose, style=style, width=width))
    for result in run.results:
        if result.error:
            _complain(result.error, result.target)
    if run.error:
        _complain(run.error)
    return run.exit_code


def _failed_run(failure: "Failure") -> "Run":
    from devprof.model import Run

    return Run(devprof=__version__, complete=False, error=failure)


def failed(error: DevprofError, *, as_json: bool) -> int:
    from devprof.model import Failure

    return show(_failed_run(Failure.of(error, "setup")), as_json=as_json)


def usage_error(error: click.ClickException, *, as_json: bool) -> None:
    if as_json:
        failed(InputError(error.format_message(), "See --help."), as_json=True)
    else:
        error.show()


def interrupted(error: BaseException, *, as_json: bool) -> int:
    from devprof.base.progress import Interrupted
    from devprof.model import Failure

    bare = _failed_run(Failure(stage="run", message="Interrupted.", hint="", exit_code=130))
    return show(error.run if isinstance(error, Interrupted) else bare, as_json=as_json)

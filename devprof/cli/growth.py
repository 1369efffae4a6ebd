"""The commands that follow memory from run to run."""

from typing import TYPE_CHECKING

import click

from devprof.cli import options
from devprof.cli.output import say, show
from devprof.errors import InputError
from devprof.options import commands

if TYPE_CHECKING:
    from devprof.model import Run

_FORMATS_BY_SUFFIX = {".html": "html", ".htm": "html", ".md": "markdown", ".csv": "csv"}


def _check_format(format: str | None, output: str | None, *, as_json: bool) -> None:
    commands.GrowthReport.format.checked(format)
    if as_json and format and output is None:
        raise InputError("--json and --format would both go to stdout.", "Add -o FILE for the report.")


def _deliver(run: "Run", format: str | None, output: str | None, *, as_json: bool, verbose: bool) -> int:
    """Prints or writes the report, and returns the exit code. With `output`, the terminal still gets the verdict."""
    from pathlib import Path

    from devprof import api

    if output is not None:
        written = api.report(run, format or _FORMATS_BY_SUFFIX.get(Path(output).suffix.lower(), "text"), output=output)
        code = show(run, as_json=as_json, verbose=verbose)
        say(f"Wrote {written}", error=True)
        return code
    if format in (None, "text"):
        return show(run, as_json=as_json, verbose=verbose or format == "text")
    say(api.report(run, format))
    return run.exit_code


@click.command(short_help="Show what grew between two runs.")
@click.argument("old", type=options.PATH)
@click.argument("new", type=options.PATH)
@options.declared_in(commands.Diff)
@options.declared_in(commands.GrowthReport)
@options.flag(commands.Report.output, "-o")
@options.as_json
@options.verbose
def diff(
    old: str, new: str, max_growth: str, format: str | None, output: str | None, as_json: bool, verbose: bool
) -> int:
    """Show what grew from the run OLD to the run NEW, by target, function, buffer and ledger row. OLD may be a folder
    of runs, as a farm's baseline may.

    \b
    Examples:
      devprof diff runs/release runs/tonight --max-growth 2%
      devprof diff nights change --format markdown -o comment.md
    """
    from devprof import api

    _check_format(format, output, as_json=as_json)
    return _deliver(api.diff(old, new, max_growth=max_growth), format, output, as_json=as_json, verbose=verbose)


@click.command(short_help="Follow each job's memory over many runs.")
@click.argument("runs", nargs=-1, required=True, type=options.PATH, metavar="RUN...")
@options.declared_in(commands.History)
@options.declared_in(commands.GrowthReport)
@options.flag(commands.Report.output, "-o")
@options.as_json
@options.verbose
def history(
    runs: tuple[str, ...], max_growth: str | None, format: str | None, output: str | None, as_json: bool, verbose: bool
) -> int:
    """Show how each job's memory changed over many runs. For each step up or down, name the run in which it came and
    the buffer or function behind it. A RUN is a run's folder, or a folder of them.

    \b
    Examples:
      devprof history nights --max-growth 5%
      devprof history nights/2026-03-* -o history.html
    """
    from devprof import api

    _check_format(format, output, as_json=as_json)
    return _deliver(api.history(runs, max_growth=max_growth), format, output, as_json=as_json, verbose=verbose)


@click.command(short_help="Accept a run's growth.")
@click.argument("run", type=options.PATH)
@options.declared_in(commands.Accept)
@options.as_json
def accept(run: str, jobs: tuple[str, ...], as_json: bool) -> int:
    """Make RUN the baseline, or the latest run if RUN is a folder of runs. From then on, history and any farm that
    compares with that folder count growth from this run.

    \b
    Example:
      devprof accept nights/2026-03-14 --job detector
    """
    from devprof import api

    return show(api.accept(run, jobs), as_json=as_json)


COMMANDS = (diff, history, accept)

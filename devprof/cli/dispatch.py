"""Finds the command, runs it, and reports whatever stops it.

`--help` loads only click, this folder and the declarations of options; a command imports what it needs when it runs.
"""

import gc
import shutil
import sys

import click

from devprof import __version__
from devprof.cli import analyse, boards, debug, growth, host_memory, interrupts, measure, output, streams
from devprof.errors import DevprofError, InputError, from_os_error
from devprof.options.option import called_from


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="devprof")
def cli() -> None:
    """Will this neural network fit on that board, and where does every byte go?

    \b
    Example:
      devprof flash-and-measure --example -t x86-avx -t armv7-neon
    """


for _command in (*measure.COMMANDS, *analyse.COMMANDS, *growth.COMMANDS, *boards.COMMANDS):
    cli.add_command(_command)
debug.add_option(cli)


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Returns devprof's own arguments, and the program's, which follow `--`."""
    if "--" not in arguments:
        return arguments, []
    end = arguments.index("--")
    return arguments[:end], arguments[end + 1 :]


def _invoke(arguments: list[str], program_arguments: list[str]) -> int:
    try:
        with called_from("command line"):
            status = cli.main(arguments, "devprof", standalone_mode=False, obj=program_arguments)
    finally:
        interrupts.begin_output()
    return status if isinstance(status, int) else 0


def _as_devprof_error(error: Exception) -> DevprofError:
    """Returns the error to report for an exception that no part of devprof has handled."""
    if shortage := host_memory.shortage(error):
        return shortage
    if isinstance(error, OSError):
        return from_os_error(error)
    if debug.wants_traces():
        raise error
    return InputError(
        f"devprof itself failed: {error!r}.", "Please report it, with the trace that DEVPROF_DEBUG=1 prints."
    )


def _dispatch(arguments: list[str]) -> int:
    """Runs a command, reports whatever stops it, and returns the exit code."""
    own, program_arguments = _split(arguments)
    as_json = "--json" in own
    try:
        return _invoke(arguments, program_arguments)
    except click.ClickException as error:
        output.usage_error(error, as_json=as_json)
        return 2
    except (click.Abort, KeyboardInterrupt) as error:
        return output.interrupted(error.__cause__ or error, as_json=as_json)
    except DevprofError as error:
        return output.failed(error, as_json=as_json)
    except Exception as error:
        return output.failed(_as_devprof_error(error), as_json=as_json)


def _skip_optional_paramiko_import() -> None:
    """Keeps paramiko from loading `invoke`, which is half of its start-up time.

    It needs that only for `Match exec`, which the system's ssh evaluates where there is one.
    """
    if shutil.which("ssh"):
        sys.modules.setdefault("invoke", None)  # type: ignore[arg-type]


def run_command_line() -> int:
    """Does what `sys.argv` says, and returns the exit code."""
    streams.install()
    _skip_optional_paramiko_import()
    status = _dispatch(sys.argv[1:])
    if loss := streams.lost_output():
        status = max(status, output.failed(from_os_error(loss), as_json=False))
    gc.freeze()  # spares the collection of all objects at exit
    return status

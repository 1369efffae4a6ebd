"""The command line: the only part of devprof that prints or exits.

`--help` loads click and these modules alone; each command imports what it needs when it runs.
"""

import gc
import os
import signal
import sys

import click

from devprof import __version__
from devprof.cli import analyse, boards, debug, measure, output
from devprof.errors import DevprofError, InputError, from_os_error


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="devprof")
def cli() -> None:
    """Will this neural network fit on that board, and where does every byte go?

    \b
    Example:
      devprof flash-and-measure --example -t x86-avx -t armv7-neon
    """


for _command in (*measure.COMMANDS, *analyse.COMMANDS, *boards.COMMANDS):
    cli.add_command(_command)
debug.add_option(cli)


def _interrupt(*_: object) -> None:
    raise KeyboardInterrupt


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """devprof's own arguments, and the program's, which follow `--`."""
    if "--" not in arguments:
        return arguments, []
    end = arguments.index("--")
    return arguments[:end], arguments[end + 1 :]


def _dispatch(arguments: list[str]) -> int:
    """Runs a command, reports whatever stops it, and returns the exit code."""
    own, programs = _split(arguments)
    as_json = "--json" in own
    try:
        status = cli.main(arguments, "devprof", standalone_mode=False, obj=programs)
        return status if isinstance(status, int) else 0
    except click.ClickException as error:
        output.usage_error(error, as_json=as_json)
        return 2
    except (click.Abort, KeyboardInterrupt) as error:
        return output.interrupted(error.__cause__ or error, as_json=as_json)
    except DevprofError as error:
        return output.failed(error, as_json=as_json)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        return output.failed(from_os_error(error), as_json=as_json)
    except Exception as error:
        if debug.wants_traces():
            raise
        fault = InputError(
            f"devprof itself failed: {error!r}.", "Please report it, with the trace that DEVPROF_DEBUG=1 prints."
        )
        return output.failed(fault, as_json=as_json)


def main() -> None:
    # Short commands make many small objects and no garbage worth the collector's time.
    gc.set_threshold(200_000, 20, 20)
    signal.signal(signal.SIGTERM, _interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # unless under nohup
        signal.signal(signal.SIGHUP, _interrupt)
    signal.signal(signal.SIGINT, _interrupt)
    status = _dispatch(sys.argv[1:])
    gc.freeze()  # spares the collection of them all at exit
    sys.exit(status)

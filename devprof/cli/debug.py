"""The --debug option, which every command has."""

import os
import sys

import click

from devprof import __version__

_logging = False


def is_logging() -> bool:
    """Says whether the log is being written to stderr."""
    return _logging


def wants_traces() -> bool:
    """Says whether a fault in devprof itself should end in Python's trace."""
    return _logging or bool(os.environ.get("DEVPROF_DEBUG"))


def _start_logging(context: click.Context, parameter: click.Parameter, given: bool) -> None:
    global _logging
    if _logging or not given or context.resilient_parsing:
        return
    import logging

    _logging = True
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("%(asctime)s.%(msecs)03d [%(threadName)s] %(message)s", "%H:%M:%S"))
    logger = logging.getLogger("devprof")
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    # Not the command line, which holds the values of --env.
    logger.debug("devprof %s, Python %s", __version__, sys.version.split()[0])


_OPTION = click.Option(
    ["--debug"],
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_start_logging,
    help="Log commands and line traffic on stderr, without passwords.",
)


def add_option(command: click.Command) -> None:
    """Gives the option to `command` and to every command below it."""
    command.params.append(_OPTION)
    if isinstance(command, click.Group):
        for inner in command.commands.values():
            add_option(inner)

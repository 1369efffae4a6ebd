"""The command line: the only part of devprof that prints or exits.

This module imports nothing, so that Ctrl-C is in hand before anything slow is loaded.
"""


def main() -> None:
    """Runs the command line, and exits with its code."""
    try:
        from devprof.cli import interrupts

        interrupts.install()
        from devprof.cli import host_memory

        host_memory.reduce_own_use()
        from devprof.cli.dispatch import run_command_line

        status = run_command_line()
    except KeyboardInterrupt:
        status = 130
    raise SystemExit(status)

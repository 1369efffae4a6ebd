"""The commands that manage targets, virtual boards and caches."""

from typing import TYPE_CHECKING

import click

from devprof.cli import options
from devprof.cli.output import say, say_json, show
from devprof.errors import DevprofError
from devprof.options import commands

if TYPE_CHECKING:
    from devprof.target import Target

_target = click.argument("target", shell_complete=options.target_names)


@click.group(short_help="List, show, add and check targets.")
def targets() -> None:
    """A target says what to build for and how to reach it.

    \b
    Example:
      devprof targets list
    """


def _json_entry(name: str, target: "Target | DevprofError") -> object:
    if isinstance(target, DevprofError):
        return {"name": name, "error": str(target)}
    return target


def _about(target: "Target | DevprofError") -> str:
    """Returns a target's architecture, and where or what it is; or what is wrong with its file."""
    if isinstance(target, DevprofError):
        return f"{'broken':<13} {target.message}"
    about = target.description
    if not target.url:
        about += " (a profile to extend)"
    elif not (target.capabilities.runs_on_host or target.capabilities.emulation):
        about = target.url
    return f"{target.arch or 'detected':<13} {about}"


@targets.command("list")
@options.as_json
def list_(as_json: bool) -> None:
    """List the built-in targets and your own.

    \b
    Example:
      devprof targets list
    """
    from devprof.base.text import one_line
    from devprof.target import list_targets

    found = list_targets()
    if as_json:
        say_json({"schema": 1, "targets": [_json_entry(name, target) for name, target in found.items()]})
        return
    width = max(map(len, found))
    for name, target in found.items():
        say(one_line(f"{name:<{width}}  {_about(target)}"))


@targets.command("show")
@_target
@options.as_json
def show_(target: str, as_json: bool) -> None:
    """Print a target with all that it extends merged in.

    \b
    Example:
      devprof targets show de10-nano
    """
    from devprof.base.text import printable
    from devprof.target.catalog import describe_target, load_target

    loaded = load_target(target)
    if as_json:
        say_json({"schema": 1, "target": loaded})
    else:
        say(printable(describe_target(loaded)))


@targets.command()
@click.argument("name")
@click.argument("url")
@options.flag(commands.AddTarget.extends, shell_complete=options.target_names)
@options.flag(commands.AddTarget.tags)
@options.flag(commands.AddTarget.replace)
def add(name: str, url: str, extends: str | None, tags: tuple[str, ...], replace: bool) -> None:
    """Save a board's URL under a name.

    \b
    Example:
      devprof targets add bench ssh://root@board.local --extends de10-nano
    """
    from devprof.target import add_target

    path = add_target(name, url, extends=extends, tags=tags, replace=replace)
    say(f"Wrote {path}\nNext: devprof targets check {name}")


@targets.command()
@_target
@options.as_json
def check(target: str, as_json: bool) -> int:
    """Examine a board, and measure an empty program on it for `estimate`.

    \b
    Example:
      devprof targets check 'serial:///dev/ttyUSB0?baud=115200&user=root'
    """
    from devprof import api
    from devprof.cli.progress import showing_progress

    with showing_progress() as progress:
        run = api.check_target(target, progress=progress)
    return show(run, as_json=as_json)


@targets.command()
@_target
def trust(target: str) -> None:
    """Accept the SSH host key that a board has now: before its first password, or after a reflash.

    \b
    Example:
      devprof targets trust ssh://root@board.local
      devprof targets trust labgrid://pi4
    """
    from devprof import api
    from devprof.cli.progress import Lines

    api.trust_target(target, progress=Lines())
    say("The board's present host key is trusted.")


@click.group(short_help="Start and stop virtual boards.")
def board() -> None:
    """A virtual board that is up serves every later command, which saves its boot and its uploads.

    \b
    Example:
      devprof board up armv7-neon
    """


@board.command()
@_target
@options.declared_in(commands.BoardUp)
@options.as_json
def up(target: str, memory: str | None, swap: str | None, as_json: bool) -> None:
    """Start a virtual board, and print how to reach it.

    \b
    Example:
      devprof board up aarch64-neon --memory 128MiB
    """
    from devprof import api
    from devprof.cli.progress import showing_progress

    with showing_progress() as progress:
        started = api.board_up(target, memory=memory, swap=swap, progress=progress)
    if as_json:
        say_json(
            {
                "ssh": started.ssh,
                "serial_socket": started.serial_socket,
                "user": started.user,
                "password": started.password,
            }
        )
    else:
        addresses = f"  SSH     {started.ssh}\n  serial  serial://{started.serial_socket}"
        say(f"{target} is up.\n{addresses}\n--json also prints its password.")


@board.command()
@_target
def down(target: str) -> None:
    """Stop a virtual board.

    \b
    Example:
      devprof board down armv7-neon
    """
    from devprof import api

    if api.board_down(target):
        say(f"{target} is stopped.")
    else:
        say(f"{target} was not up.")


@click.command(short_help="Empty a board's work folder, or the host's caches.")
@click.option(
    "-t",
    "--target",
    "names",
    multiple=True,
    shell_complete=options.target_names,
    help="A target whose work folder to empty.",
)
@options.as_json
def clean(names: tuple[str, ...], as_json: bool) -> int:
    """Empty each target's work folder; with no target, the host's caches. Saved runs stay.

    \b
    Example:
      devprof clean -t ssh://root@board.local
    """
    from devprof import api
    from devprof.cli.progress import showing_progress

    with showing_progress() as progress:
        run = api.clean(names, progress=progress)
    return show(run, as_json=as_json)


COMMANDS = (targets, board, clean)

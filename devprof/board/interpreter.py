"""Checks that a board has the interpreter that a script names."""

import os
import posixpath
import re
from collections.abc import Collection

from devprof.board.session import Session
from devprof.errors import InputError

# The kernel reads no more of a script's first line.
FIRST_LINE_BYTES = 256
_FIRST_LINE = re.compile(r"#![ \t]*([^ \t\n]*)[ \t]*([^\n]*)")
# Where env looks if PATH is not set.
_DEFAULT_PATH = "/usr/local/bin:/bin:/usr/bin"


def _command_of_env(argument: str) -> str | None:
    """Returns the command that env starts. None if options, quotes or a PATH of its own make that uncertain."""
    words = argument.removeprefix("-S").split() if argument.startswith("-S") else [argument.rstrip(" \t")]
    for word in words:
        if re.search(r"""^-|^PATH=|[$\\'"]""", word):
            return None
        if "=" not in word:
            return word
    return None


def login_path(session: Session) -> str:
    """Returns the PATH that a program inherits from the agent."""
    found = re.search(r"(?:^|\0)PATH=([^\0]*)", session.agent.text("/proc/self/environ"))
    return found[1] if found else _DEFAULT_PATH


def _lacks(session: Session, path: str, sent: Collection[str]) -> bool:
    """Says whether a program that starts in run/ finds nothing at `path`, once the places in `sent` are filled."""
    path, work = posixpath.join(session.folder, "run", path), posixpath.normpath(session.folder) + "/"
    if not posixpath.normpath(path).startswith(work):
        return session.agent.lacks(path)
    place = posixpath.normpath(path).removeprefix(work)
    return not any(f"{place}/".startswith(f"{other}/") for other in sent)


def _missing(script: str, interpreter: str, where: str = "") -> InputError:
    if interpreter.endswith("\r"):
        return InputError(
            f"The script {script} has Windows line ends, so Linux does not find its interpreter {interpreter[:-1]}.",
            "Save it with LF line ends, as dos2unix does.",
        )
    return InputError(
        f"The script {script} needs the interpreter {interpreter}, which the board does not have{where}.",
        "Install it there, or name one that the board has in the script's first line.",
    )


def check_interpreter(session: Session, script: str, start: bytes, sent: Collection[str], path: str | None) -> None:
    """Raises InputError if the board lacks the interpreter of a script whose first bytes are `start`.

    `sent` are the paths in the work folder that the job fills, and `path` is the PATH that the user gave it.
    """
    line = _FIRST_LINE.match(os.fsdecode(start))
    if line is None or not line[1]:
        raise InputError(f"{script} names no interpreter.", "A script must begin with a line such as #!/bin/sh")
    if _lacks(session, line[1], sent):
        raise _missing(script, line[1])
    command = _command_of_env(line[2]) if posixpath.basename(line[1]) == "env" else None
    if not command:
        return
    if "/" in command:
        path, where = "", ""
    else:
        path, where = login_path(session) if path is None else path, " in its PATH"
    if all(_lacks(session, posixpath.join(folder, command), sent) for folder in path.split(":")):
        raise _missing(script, command, where)

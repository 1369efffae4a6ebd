"""What devprof needs to know of a requirements file. pip alone interprets it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from devprof.base.files import file_sha256, read_limited
from devprof.base.text import decode
from devprof.base.units import MIB
from devprof.errors import InputError

_INCLUDE = re.compile(r"(?:-[rc]|--requirement|--constraint)[=\s]*['\"]?([^'\"]+)['\"]?")
# pip would run the code of these, and write into their folders.
_SOURCE = re.compile(r"-e|--editable|--no-binary|(.*@\s*)?(git|hg|svn|bzr)\+|\.\.?/?(\[.*\])?$")
# The user, the password and the query of a URL.
_LOGIN = re.compile(r"(?<=://)\S*@|\?\S*")


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    text = decode(read_limited(path, 16 * MIB, "requirements file"), path, errors="replace")
    for number, line in enumerate(text.splitlines(), 1):
        yield number, re.sub(r"(^|\s)#.*", "", line).strip()


def _is_source(line: str, folder: Path) -> bool:
    return bool(_SOURCE.match(line)) or ("/" in line and os.path.isdir(folder / line.partition("[")[0]))


def _wheels_named(line: str, folders: set[Path]) -> Iterator[Path]:
    """Yields the wheels on this machine that a line names, themselves or by their folder."""
    for word in filter(None, re.split(r"""[\s=@'"]+|file://""", line)):
        for path in (folder / word for folder in folders):
            if os.path.isdir(path):
                yield from sorted(path.glob("*.whl"))
            elif word.endswith(".whl") and os.path.isfile(path):
                yield path


def local_files(requirements: Path) -> list[Path]:
    """Returns a requirements file, those that it includes, and the wheels on this machine that they name.

    Raises InputError for a line that asks for source code. No error quotes a line, which may hold a password.
    """
    lists, wheels = [requirements.resolve()], set[Path]()
    for path in lists:
        for number, line in _lines(path):
            if _is_source(line, requirements.parent):
                raise InputError(
                    f"Line {number} of {path} asks for source code, and only wheels can be sent to a target.",
                    "Make its wheel with `pip wheel`, and name that file. Modules beside the script need no line.",
                )
            include = _INCLUDE.fullmatch(line)
            if include and os.path.isfile(included := path.parent / include[1]) and included.resolve() not in lists:
                lists.append(included.resolve())
            wheels.update(_wheels_named(line, {requirements.parent, path.parent}))
    return [*lists, *sorted(wheels)]


def identity(requirements: Path) -> list[str]:
    """Returns what decides which packages a requirements file gives: its lines, and the hashes of its local wheels.

    Logins are left out, since a password could be guessed from a hash of them.
    """
    parts = []
    for path in local_files(requirements):
        if path.suffix == ".whl":
            parts.append(file_sha256(path))
        else:
            parts += [_LOGIN.sub("", os.path.expandvars(line)) for _, line in _lines(path) if line]
    return parts

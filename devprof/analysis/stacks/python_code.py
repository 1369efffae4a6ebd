"""Tells a Python program's own code from the standard library and installed packages, and names its frames."""

import functools
import posixpath
import re
import sys
from collections.abc import Iterable, Sequence

from devprof.capture.names import is_python_interpreter
from devprof.capture.profiles import INTERPRETER, Profile, PythonCall
from devprof.capture.records import FileRecord
from devprof.model import Frame

# firmware_hooks/hooks/python_frames.c tells the user's own code in the same way.
_INSTALLED = re.compile(r".*-packages/")
_STANDARD = re.compile(r".*/lib(64)?/python3[^/]*/")
# The script that pip writes for a package's command is no longer than this.
_LINES_OF_A_LAUNCHER = 10
_MODULE_BODY = "<module>"
_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>")


def _library_folder(path: str) -> str:
    """Returns the folder of installed packages or of the standard library that a file lies in, or nothing."""
    match = _INSTALLED.match(path) or _STANDARD.match(path)
    return match[0] if match else ""


@functools.lru_cache(maxsize=4096)
def installed_package(path: str) -> str | None:
    """Returns the top-level package that an installed file belongs to. `numpy.libs/` is numpy's."""
    match = _INSTALLED.match(path)
    return re.split(r"[./]", path[match.end() :])[0] if match else None


@functools.lru_cache(maxsize=1 << 14)
def is_own(call: PythonCall) -> bool:
    """Says whether a call is in the user's own code."""
    if call.file is None or call.file.startswith("<") or _library_folder(call.file):
        return False
    folder, name = posixpath.split(call.file)
    is_command = posixpath.basename(folder) == "bin" and not name.endswith(".py")
    return not (is_command and call.name == _MODULE_BODY and call.line <= _LINES_OF_A_LAUNCHER)


def _is_part_of(inner: PythonCall, outer: PythonCall) -> bool:
    is_on_its_line = inner.name == "<genexpr>" and inner.line == outer.line
    return inner.file == outer.file and (inner.name in _COMPREHENSIONS or is_on_its_line)


def without_comprehensions(calls: Sequence[PythonCall]) -> list[PythonCall]:
    """Gives the line of each comprehension to the function that it stands in, as Python does from 3.12 on."""
    kept: list[PythonCall] = []
    for call in calls:
        if kept and _is_part_of(kept[-1], call):
            kept[-1] = call._replace(line=kept[-1].line)
        else:
            kept.append(call)
    return kept


def site_among(calls: Sequence[PythonCall]) -> int:
    """Returns the index of the call that names a stack's site. The innermost comes first.

    That is the innermost of the user's own code. In a program that is itself installed, that code is the outermost
    package's.
    """
    packages = [installed_package(call.file or "") for call in calls]
    application = next(filter(None, reversed(packages)), None)
    choices = (
        [is_own(call) for call in calls],
        [package is not None and package == application for package in packages],
        [call.file == "<string>" for call in calls],
        [call.file is not None for call in calls],
    )
    return next((qualifies.index(True) for qualifies in choices if any(qualifies)), 0)


def import_among(calls: Sequence[PythonCall]) -> str | None:
    """Returns the top-level package whose import a stack works for, unless that is the user's own code's doing.

    What a package imports of the standard library is that package's. Another installed package counts for itself.
    """
    names = [call.name.partition(".")[0] for call in calls[: site_among(calls) or None] if call.file is None]
    if not names or is_own(calls[0]):
        return None
    return next((name for name in names if name not in sys.stdlib_module_names and name[:1] != "_"), names[-1])


def script_folder(stacks: Iterable[Sequence[PythonCall]]) -> str:
    """Returns the folder of the script that the stacks start in, or nothing."""
    for calls in stacks:
        outermost = next(filter(is_own, reversed(calls)), None)
        if outermost and outermost.file and outermost.name == _MODULE_BODY:
            return posixpath.dirname(posixpath.normpath(outermost.file))
    return ""


@functools.lru_cache(maxsize=1 << 14)
def frame_of(call: PythonCall, script_folder: str) -> Frame:
    """Returns a call as a frame, whose path is the same wherever the program and its packages lie."""
    if call == INTERPRETER:
        return Frame(function=call.name)
    if call.file is None:
        return Frame(function=f"import {call.name}")
    path = posixpath.normpath(call.file)
    path = path.removeprefix(_library_folder(path) or (script_folder and f"{script_folder}/"))
    return Frame(function=call.name, source=f"{path}:{call.line}")


def unknown_interpreter(profile: Profile) -> str | None:
    """Returns the file name of a Python in a process, if the hooks did not know it."""
    names = (posixpath.basename(file.path) for file in profile.all(FileRecord))
    return None if profile.header.has_python else next(filter(is_python_interpreter, names), None)

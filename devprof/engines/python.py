"""Python applications, as users name them: by a script, or by an interpreter and its arguments."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from devprof.base.text import decode_output
from devprof.engines.interface import PythonCommand

_INTERPRETER = r"python(?:3(?:\.\d+)?t?)?"
_SHEBANG = re.compile(rf"#!\s*(?:\S*/env\s+(?:-S\s*)?)?((?:\S*/)?{_INTERPRETER})((?:\s+-.*)?)\s*")
# Flags, and then perhaps an option that takes a value, which is the rest of the word or else the next word.
_OPTIONS = re.compile(r"-([^cmWX-]*)(?:([cmWX])(.*))?", re.DOTALL)
_LONGEST_FIRST_LINE = 256


def is_interpreter(path: str) -> bool:
    """Says whether a path or a name is that of a Python interpreter."""
    return re.fullmatch(_INTERPRETER, os.path.basename(path)) is not None


def interpreter_command(interpreter: str, words: Sequence[str]) -> PythonCommand:
    """Divides an interpreter's arguments into its own options, a script or a module, and the application's."""
    at, flags = 0, ""
    while at < len(words) and words[at].startswith("-") and words[at] != "-":
        word, at = words[at], at + 1
        if word == "--":
            break
        letters, option, value = match.groups("") if (match := _OPTIONS.fullmatch(word)) else ("", "", "")
        flags += letters
        if (option or word == "--check-hash-based-pycs") and not value and at < len(words):
            value, at = words[at], at + 1
        if option in ("c", "m"):
            module = value if option == "m" else None
            return PythonCommand(interpreter, tuple(words[:at]), flags, module=module, arguments=tuple(words[at:]))
    script = words[at] if at < len(words) else None
    return PythonCommand(interpreter, tuple(words[:at]), flags, script, arguments=tuple(words[at + 1 :]))


def _script_command(path: Path, arguments: Sequence[str]) -> PythonCommand | None:
    with path.open("rb") as file:
        line = decode_output(file.readline(_LONGEST_FIRST_LINE))
    if not line.startswith("#!"):
        return PythonCommand("python3", script=str(path), arguments=tuple(arguments))
    if shebang := _SHEBANG.fullmatch(line):
        command = interpreter_command(shebang[1], shebang[2].split())
        return command._replace(script=str(path), arguments=tuple(arguments), has_shebang=True)
    return None


def python_command(program: str, arguments: Sequence[str]) -> PythonCommand | None:
    """Returns how Python runs a program, or None if that is neither an interpreter nor a .py file for one."""
    if is_interpreter(program) and not (os.path.isabs(program) and os.path.isdir(program)):
        return interpreter_command(program, arguments)
    if program.endswith(".py") and os.path.isabs(program) and os.path.isfile(program) and os.access(program, os.R_OK):
        return _script_command(Path(program), arguments)
    return None

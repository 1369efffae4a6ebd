"""What a user asks to have measured. It is saved with the run, so that the run can be resumed."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from devprof.base.units import parse_size, unit_bytes
from devprof.errors import InputError
from devprof.model import Value
from devprof.target import Target

EXAMPLE = Path(__file__).resolve().parents[1] / "engines/blueoil/example/tinynet.prj"
DEFAULT_TIMEOUT = 600.0

Pathlike = str | os.PathLike[str]


class Request(Value, frozen=True, kw_only=True):
    """Paths are absolute, and on the host, except that of an `on-board` program. `runs` makes it a leak test."""

    kind: Literal["project", "elf", "on-board"]
    path: str
    name: str
    input: str | None = None
    expected: str | None = None
    inputs: str | None = None
    threads: int | None = None
    budget: int | None = None
    timeout: float = DEFAULT_TIMEOUT
    deep: bool = False
    arguments: tuple[str, ...] = ()
    # Arguments that are files on the host, with their absolute paths.
    argument_files: dict[str, str] = {}
    variables: dict[str, str] = {}
    files: tuple[str, ...] = ()
    announce_pattern: str | None = None
    announce_unit: int = 1
    estimate_file: str | None = None
    runs: int | None = None


class Job(Value, frozen=True, kw_only=True):
    """`target` is a name, a URL or an absolute path, unless a script gave a Target. `folder` is inside the run's."""

    target: str | Target
    request: Request
    folder: str


def _existing(path: Pathlike | None, what: str, folder: Path) -> str | None:
    if path is None:
        return None
    full = os.path.abspath(folder / os.path.expanduser(path))
    if "\0" in full or not os.path.exists(full):
        raise InputError(f"The {what} {os.fspath(path)} does not exist.", "Check the path.")
    return full


def _check_pattern(pattern: str) -> None:
    hint = r"Put brackets around the number, as in 'arena: (\d+)'."
    try:
        groups = re.compile(pattern).groups
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"The announcement pattern is not a regular expression: {error}.", hint) from error
    if groups < 1:
        raise InputError("The announcement pattern has no group.", hint)


def make_request(
    program: Pathlike | None = None,
    *,
    example: bool = False,
    on_board: str | None = None,
    input: Pathlike | None = None,
    expected: Pathlike | None = None,
    inputs: Pathlike | None = None,
    threads: int | None = None,
    budget: int | str | None = None,
    timeout: float | None = None,
    deep: bool = False,
    arguments: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    files: Sequence[Pathlike] = (),
    announce_pattern: str | None = None,
    announce_unit: str = "B",
    estimate: Pathlike | None = None,
    folder: Path = Path(),
) -> Request:
    """Checks and gathers the options of `flash-and-measure`, which these keywords mirror.

    `program` is a project folder or an ELF file. Relative paths start from `folder`.
    """
    if (program is not None) + example + (on_board is not None) != 1:
        raise InputError(
            "Name exactly one thing to measure.", "Give a project folder, an ELF file, --example or --on-board PATH."
        )
    if expected is not None and input is None:
        raise InputError("An expected output was given without its input.", "Add --input.")
    if inputs is not None and input is not None:
        raise InputError("Both --input and --inputs were given.", "Keep one of them.")
    if threads is not None and not 1 <= threads <= 4096:
        raise InputError(f"{threads} threads cannot be right.", "Give a number from 1 to 4096.")
    if timeout is not None and not 0 < timeout <= 4e6:
        raise InputError(f"A timeout of {timeout:g} s cannot be right.", "Give a number of seconds above 0.")
    if bad := [name for name in env or () if not re.fullmatch(r"[A-Za-z_]\w*", name)]:
        raise InputError(f"{bad[0]!r} cannot name an environment variable.", "Write NAME=VALUE.")
    if any("\0" in text for text in (*arguments, *(env or {}).values(), on_board or "")):
        raise InputError("An argument or variable holds a NUL character.", "Remove it.")
    if announce_pattern is not None:
        _check_pattern(announce_pattern)
    path = on_board or _existing(EXAMPLE if example else program, "project or program", folder)
    if not path:
        raise InputError("--on-board needs the path of a program.", "An example: --on-board /usr/bin/xz")
    kind: Literal["project", "elf", "on-board"] = (
        "on-board" if on_board else "project" if os.path.isdir(path) else "elf"
    )
    if kind == "project" and (arguments or estimate):
        raise InputError(
            "A project takes no arguments or estimate file.", "Give its input with --input and --expected."
        )
    on_host = {
        word: os.path.abspath(folder / word) for word in arguments if len(word) < 255 and os.path.isfile(folder / word)
    }
    return Request(
        kind=kind,
        path=path,
        name="example" if example else os.path.basename(path).removesuffix(".prj"),
        input=_existing(input, "input", folder),
        expected=_existing(expected, "expected output", folder),
        inputs=_existing(inputs, "folder of inputs", folder),
        threads=threads,
        budget=None if budget is None else parse_size(budget),
        timeout=timeout or DEFAULT_TIMEOUT,
        deep=deep,
        arguments=tuple(arguments),
        argument_files={word: full for word, full in on_host.items() if not full.startswith(("/proc/", "/sys/"))},
        variables=dict(env or {}),
        files=tuple(str(_existing(file, "file", folder)) for file in files),
        announce_pattern=announce_pattern,
        announce_unit=unit_bytes(announce_unit),
        estimate_file=_existing(estimate, "estimate file", folder),
    )

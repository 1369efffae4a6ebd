"""What a user asks to have measured. It is saved with the run, so that the run can be resumed."""

import inspect
import os
import re
import shutil
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Literal, ParamSpec, get_args, get_type_hints

from msgspec.structs import replace

from devprof import engines
from devprof.engines.python import is_interpreter, python_command
from devprof.errors import InputError
from devprof.model import BudgetOn, Value
from devprof.model.metrics import BY_BUDGET_ON
from devprof.options import values
from devprof.options.commands import Attach, Leak
from devprof.options.measurement import Measurement, Subject
from devprof.options.option import Option, blaming, checked_argument, options_in
from devprof.options.structs import with_fields
from devprof.options.values import Pathlike
from devprof.target import Target

P = ParamSpec("P")

EXAMPLE = engines.example()
_OPTIONS = options_in(Measurement)
# The `Given` and `Checked` types of each option, by its field.
_TYPES = {
    field: get_args(annotation)
    for declarations in (Subject, Measurement)
    for field, annotation in get_type_hints(declarations, localns={"BudgetOn": BudgetOn}).items()
}


# It is frozen, as every Value is. Told so, mypy would give each option's field the type of its keyword.
@with_fields((option.field, _TYPES[option.field][1], option.checked(option.default)) for option in _OPTIONS)
class Request(Value, Measurement, kw_only=True):  # type: ignore[misc]
    """What to measure, and how: the fields below, and one for each option of `Measurement`.

    Paths are absolute, and on the host, except that of an `on-board` program. That of a running `process` is its
    number or name, and the whole `board` has none. `runs` makes it a leak test, and `max_slowdown`, a fraction, the
    search for a program's best environment.
    """

    kind: Literal["project", "elf", "on-board", "process", "board"]
    path: str
    name: str
    # Arguments and settings that are files on the host, with their absolute paths.
    argument_files: dict[str, str] = {}
    # Only a Python application has this: the folder of its own files on the host, or "" if it has none there.
    python_folder: str | None = None
    runs: int | None = None
    max_slowdown: float | None = None
    # `rerun` only allows a second run. A program of the user's own, which may have side effects, also needs this.
    rerun_requested: bool = False


class Job(Value, frozen=True, kw_only=True):
    """One request on one target, and its `folder` inside the run's.

    `target` is a name, a URL or an absolute path, unless a script gave a Target.
    """

    target: str | Target
    request: Request
    folder: str


def _existing(path: str, folder: Path, what: str = "path") -> str:
    """Returns the absolute form of a path that starts from `folder`, and refuses one at which there is nothing."""
    full = os.path.abspath(folder / os.path.expanduser(path))
    if not os.path.exists(full):
        raise InputError(f"The {what} {path} does not exist.", "Check the path.")
    return full


def _stored_value(option: Option[Any, Any], given: object, folder: Path) -> object:
    value = option.checked(given)
    if value is None or not option.value_type.must_exist:
        return value
    with blaming(str(option)):
        if option.value_type.repeated:
            return tuple(_existing(path, folder) for path in value)
        return _existing(value, folder)


def _is_command_name(word: str, folder: Path) -> bool:
    """Says whether a word is no file's name, but that of a program which a shell would find."""
    if "/" in word or os.path.isfile(folder / word):
        return False
    return is_interpreter(word) or (not os.path.lexists(folder / word) and shutil.which(word) is not None)


def _plain_request(program: Pathlike | None, on_board: str | None, folder: Path, *, example: bool) -> Request:
    """Returns the request to measure the one thing that was named, with every option at its default."""
    if [program is not None, example, on_board is not None].count(True) != 1:
        raise InputError(
            "Name exactly one thing to measure.",
            f"Give a project folder, a model, a program, {Subject.example} or {Subject.on_board}.",
        )
    if example:
        return Request(kind="project", path=str(EXAMPLE), name="example")
    if program is not None and _is_command_name(os.fspath(program), folder):
        on_board = os.fspath(program)
    elif program is not None:
        path = _existing(os.fspath(program), folder, "project or program")
        name = engines.job_name(os.path.basename(path))
        return Request(kind="project" if os.path.isdir(path) else "elf", path=path, name=name)
    if not on_board:
        raise InputError(f"{Subject.on_board} needs the path of a program.", "Give one such as /usr/bin/xz.")
    return Request(kind="on-board", path=on_board, name=os.path.basename(on_board))


def _check_combinations(request: Request) -> None:
    """Refuses options that contradict each other, or that lack another."""
    option = Measurement
    if request.expected and not request.input:
        raise InputError(f"{option.expected} was given without its input.", f"Add {option.input}.")
    if request.input and request.inputs:
        raise InputError(f"Both {option.input} and {option.inputs} were given.", "Keep one of them.")
    if request.announce_sum and request.announce_pattern is None:
        raise InputError(
            f"{option.announce_sum} has no announcement pattern whose figures it could add up.",
            f"Add {option.announce_pattern}.",
        )
    if request.kind == "project" and (request.arguments or request.estimate_file):
        raise InputError(
            f"A project takes no arguments, and no {option.estimate_file}.",
            f"Give its input with {option.input} and {option.expected}.",
        )
    if request.kind == "project" and request.project:
        raise InputError(
            f"{option.project} goes with an application that links its library.", "Give that program, or leave it out."
        )
    if request.project and request.estimate_file:
        raise InputError(f"Both {option.project} and {option.estimate_file} were given.", "Keep one of them.")


def _argument_files(words: Iterable[str], folder: Path) -> dict[str, str]:
    """Returns the absolute path of each word that names a file on the host.

    The kernel's files are the board's own, although the host has them too.
    """
    found = {}
    for word in words:
        path = os.path.abspath(folder / word)
        if len(word) < 255 and os.path.isfile(folder / word) and not path.startswith(("/proc/", "/sys/")):
            found[word] = path
    return found


def _as_python(request: Request, start: Path) -> Request:
    """Returns the request with the folder of its Python application, if it is one. A module's is `start`."""
    command = python_command(request.path, request.arguments)
    if command is None:
        return request
    folder, script = "", command.script
    if script and os.path.isfile(start / script):
        folder = os.path.dirname(os.path.realpath(start / script))
    elif script and not os.path.isabs(script):
        _existing(script, start, "script")
        folder = os.path.realpath(start)
    elif command.module:
        folder = os.path.realpath(start)
    if request.kind == "on-board":
        request = replace(request, name=os.path.basename(os.path.normpath(script or command.module or request.name)))
    return replace(request, python_folder=folder)


def _check_requirements(request: Request) -> None:
    if request.requirements is None:
        return
    command = None if request.python_folder is None else python_command(request.path, request.arguments)
    if command is None:
        raise InputError(
            f"{Measurement.requirements} is for a Python application, and {request.name} is none.",
            "Give a .py file, or python3 and its arguments.",
        )
    if command.ignores_environment:
        raise InputError(f"With -E or -I, Python would not find the {Measurement.requirements}.", "Leave it out.")


def _threads(request: Request) -> int | None:
    """Returns the count of threads. A linked library's scratch depends on it, so there the variable counts too."""
    variable = request.variables.get("OMP_NUM_THREADS", "")
    if request.project and request.threads is None and re.fullmatch(r"[1-9]\d{0,2}", variable):
        return int(variable)
    return request.threads


@dataclass
class _OwnParameters:
    """The parameters of `make_request` that are no option."""

    program: Pathlike | None = None
    _: KW_ONLY
    folder: Pathlike = Path()


class _Parameters(Subject, Measurement, _OwnParameters):
    """All the parameters of `make_request`, as a type checker sees them."""


def _with_declared_keywords(
    parameters: Callable[P, object],
) -> Callable[[Callable[..., Request]], Callable[P, Request]]:
    """Returns a decorator that shows each option as a keyword, to `inspect.signature` and to type checkers."""

    def decorate(function: Any) -> Any:
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        declared = [
            inspect.Parameter(
                option.keyword,
                inspect.Parameter.KEYWORD_ONLY,
                default=option.default,
                annotation=_TYPES[option.field][0],
            )
            for option in (*options_in(Subject), *_OPTIONS)
        ]
        function.__signature__ = signature.replace(parameters=[*own, *declared])
        return function

    return decorate


@_with_declared_keywords(_Parameters)
def make_request(program: Pathlike | None = None, *, folder: Pathlike = Path(), **given: object) -> Request:
    """Checks and gathers the options of `flash-and-measure`, which these keywords mirror.

    `program` is a project folder, a model file, a program, a script, or the name of a program in PATH. Relative paths
    start from `folder`.
    """
    _SIGNATURE.bind(**given)  # an unknown keyword is a TypeError, as for any function
    start = checked_argument("folder", values.path, folder)
    plain = _plain_request(
        None if program is None else checked_argument("program", values.path, program),
        Subject.on_board.checked(given.get("on_board")),
        start,
        example=Subject.example.checked(given.get("example", False)),
    )
    chosen = [option for option in _OPTIONS if option.keyword in given]
    request = replace(plain, **{option.field: _stored_value(option, given[option.keyword], start) for option in chosen})
    _check_combinations(request)
    if given.get("timeout") is not None and request.timeout < (request.duration or 0):
        raise InputError(
            "The timeout is shorter than the duration.", f"Leave out {Measurement.timeout}: the duration ends the run."
        )
    if program is not None or request.requirements:
        request = _as_python(request, start)
    _check_requirements(request)
    files = _argument_files([*request.arguments, *request.settings.values()], start)
    return replace(request, argument_files=files, threads=_threads(request), rerun_requested=bool(given.get("rerun")))


_SIGNATURE = inspect.signature(make_request)


def checked_request(request: object) -> Request:
    """Checks a request again, since a script may have built or changed it without `make_request`."""
    if not isinstance(request, Request):
        raise InputError(f"request: {request!r:.200} is not a Request.", "Make one with make_request.")
    checked = replace(
        request,
        runs=None if request.runs is None else Leak.runs.checked(request.runs),
        **{option.field: option.checked(getattr(request, option.field)) for option in _OPTIONS},
    )
    _check_combinations(checked)
    _check_requirements(checked)
    return checked


def _process_name(process: object) -> str:
    name = str(process) if type(process) is int else values.text(process).strip()
    if not name:
        raise InputError("No process was named.", "Give its number, or its name as `ps` shows it.")
    return name


def attachment_request(
    process: int | str, duration: float | None, budget: int | str | None, budget_on: BudgetOn, label: str | None
) -> Request:
    """Checks the options of `attach`, and returns its request."""
    name = checked_argument("process", _process_name, process)
    figure = BY_BUDGET_ON[Measurement.budget_on.checked(budget_on)]
    if figure.needs_hooks:
        raise InputError(
            f"The {figure.label} of a running process cannot be seen.",
            f"Choose another figure for {Measurement.budget_on}.",
        )
    return Request(
        kind="process",
        path=str(int(name)) if name.isdecimal() and len(name) < 20 else name,
        name=name,
        duration=Attach.duration.checked(duration),
        budget=Measurement.budget.checked(budget),
        budget_on=budget_on,
        rerun=False,
        label=Measurement.label.checked(label),
    )


def meminfo_request(duration: float | None, budget: int | str | None, label: str | None) -> Request:
    """Checks the options of `meminfo`, and returns its request."""
    return Request(
        kind="board",
        path="",
        name="meminfo",
        duration=Measurement.duration.checked(duration),
        budget=Measurement.budget.checked(budget),
        rerun=False,
        label=Measurement.label.checked(label),
    )

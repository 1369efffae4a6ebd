"""What a user asks to have measured. It is saved with the run, so that the run can be resumed."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from devprof import engines
from devprof.base.units import parse_size, unit_bytes
from devprof.engines.model_file.option_parsing import ShapeLike, parse_shape, settings_as_text
from devprof.errors import InputError
from devprof.model import BudgetOn, Value
from devprof.target import Target

EXAMPLE = engines.example()
DEFAULT_TIMEOUT = 600.0
DEFAULT_WATCH_SECONDS = 10.0
_LONGEST_LABEL = 1000

Pathlike = str | os.PathLike[str]


class Request(Value, frozen=True, kw_only=True):
    """What to measure, and how.

    Paths are absolute, and on the host, except that of an `on-board` program. That of a running `process` is its
    number or name. `runs` makes it a leak test.
    """

    kind: Literal["project", "elf", "on-board", "process"]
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
    # Arguments and settings that are files on the host, with their absolute paths.
    argument_files: dict[str, str] = {}
    variables: dict[str, str] = {}
    files: tuple[str, ...] = ()
    announce_pattern: str | None = None
    announce_unit: int = 1
    estimate_file: str | None = None
    runs: int | None = None
    budget_on: BudgetOn = "rss"
    # Whether a program that fails with the hooks may be run a second time without them.
    rerun: bool = True
    find_minimum: bool = False
    # Whether the figures of all the lines that match `announce_pattern` are added up.
    announce_sum: bool = False
    # After so many seconds the program is stopped, and that counts as success.
    duration: float | None = None
    # The project whose library the program links.
    project: str | None = None
    # For a model file.
    shapes: dict[str, tuple[int, ...]] = {}
    settings: dict[str, str] = {}
    engine_library: str | None = None
    label: str | None = None


class Job(Value, frozen=True, kw_only=True):
    """One request on one target, and its `folder` inside the run's.

    `target` is a name, a URL or an absolute path, unless a script gave a Target.
    """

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


def _check_inputs(input: Pathlike | None, expected: Pathlike | None, inputs: Pathlike | None) -> None:
    if expected is not None and input is None:
        raise InputError("An expected output was given without its input.", "Add --input.")
    if inputs is not None and input is not None:
        raise InputError("Both --input and --inputs were given.", "Keep one of them.")


def _check_numbers(threads: int | None, timeout: float | None) -> None:
    if threads is not None and not 1 <= threads <= 4096:
        raise InputError(f"{threads} threads cannot be right.", "Give a number from 1 to 4096.")
    if timeout is not None and not 0 < timeout <= 4e6:
        raise InputError(f"A timeout of {timeout:g} s cannot be right.", "Give a number of seconds above 0.")


def _check_duration(duration: float | None, timeout: float | None = None) -> None:
    if duration is None:
        return
    if not 0 < duration <= 4e6:
        raise InputError(f"A duration of {duration:g} s cannot be right.", "Give seconds above 0, up to 4 million.")
    if timeout is not None and timeout < duration:
        raise InputError("The timeout is shorter than the duration.", "Leave out --timeout: the duration ends the run.")


def _check_budget_figure(budget_on: str) -> None:
    if budget_on not in get_args(BudgetOn):
        raise InputError(f"A budget cannot be on {budget_on!r}.", "Choose rss, anonymous or heap.")


def _check_command(words: Sequence[str], variables: Mapping[str, str]) -> None:
    for name in variables:
        if not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise InputError(f"{name!r} cannot name an environment variable.", "Write NAME=VALUE.")
    if any("\0" in text for text in (*words, *variables.values())):
        raise InputError("An argument or variable holds a NUL character.", "Remove it.")


class _Subject(NamedTuple):
    kind: Literal["project", "elf", "on-board"]
    path: str
    name: str


def _subject(program: Pathlike | None, on_board: str | None, folder: Path, *, example: bool) -> _Subject:
    if [program is not None, example, on_board is not None].count(True) != 1:
        raise InputError(
            "Name exactly one thing to measure.",
            "Give a project folder, a model, an ELF file, --example or --on-board PATH.",
        )
    if example:
        return _Subject("project", str(EXAMPLE), "example")
    if path := _existing(program, "project or program", folder):
        return _Subject("project" if os.path.isdir(path) else "elf", path, engines.job_name(os.path.basename(path)))
    if not on_board:
        raise InputError("--on-board needs the path of a program.", "An example: --on-board /usr/bin/xz")
    return _Subject("on-board", on_board, os.path.basename(on_board))


def _check_companions(
    subject: _Subject, arguments: Sequence[str], estimate: Pathlike | None, project: Pathlike | None
) -> None:
    if subject.kind == "project" and (arguments or estimate):
        raise InputError(
            "A project takes no arguments or estimate file.", "Give its input with --input and --expected."
        )
    if project is not None and subject.kind == "project":
        raise InputError(
            "--project goes with an application that links its library.", "Give that program, or leave it out."
        )
    if project is not None and estimate is not None:
        raise InputError("Both --project and --estimate were given.", "Keep one of them.")


def checked_label(label: str | None) -> str | None:
    """An empty one, as an unset shell variable gives, is none."""
    if label and len(label) > _LONGEST_LABEL:
        raise InputError(f"The label has {len(label):,} characters.", f"Keep it to {_LONGEST_LABEL}.")
    return label or None


def _argument_files(arguments: Sequence[str], folder: Path) -> dict[str, str]:
    """The kernel's files are the board's own, although the host has them too."""
    found = {}
    for word in arguments:
        path = os.path.abspath(folder / word)
        if len(word) < 255 and os.path.isfile(folder / word) and not path.startswith(("/proc/", "/sys/")):
            found[word] = path
    return found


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
    files: Pathlike | Sequence[Pathlike] = (),
    announce_pattern: str | None = None,
    announce_unit: str = "B",
    estimate: Pathlike | None = None,
    budget_on: BudgetOn = "rss",
    rerun: bool = True,
    find_minimum: bool = False,
    announce_sum: bool = False,
    duration: float | None = None,
    project: Pathlike | None = None,
    folder: Path = Path(),
    shapes: Mapping[str, ShapeLike] | None = None,
    settings: Mapping[str, object] | None = None,
    engine_library: Pathlike | None = None,
    label: str | None = None,
) -> Request:
    """Checks and gathers the options of `flash-and-measure`, which these keywords mirror.

    `program` is a project folder, a model file or an ELF file. Relative paths start from `folder`.
    """
    if isinstance(arguments, str):
        raise InputError(f"The arguments {arguments!r} are one string.", "Give a list of words, as shlex.split does.")
    if isinstance(files, str | os.PathLike):
        files = [files]
    variables, chosen = dict(env or {}), settings_as_text(settings or {})
    subject = _subject(program, on_board, folder, example=example)
    _check_inputs(input, expected, inputs)
    _check_numbers(threads, timeout)
    _check_duration(duration, timeout)
    _check_command([subject.path, *arguments, *(shapes or {}), *chosen, *chosen.values()], variables)
    if announce_pattern is not None:
        _check_pattern(announce_pattern)
    elif announce_sum:
        raise InputError("There is no announcement pattern whose figures could be added up.", "Add --announce-pattern.")
    _check_budget_figure(budget_on)
    _check_companions(subject, arguments, estimate, project)
    if project is not None and threads is None and re.fullmatch(r"[1-9]\d{0,2}", variables.get("OMP_NUM_THREADS", "")):
        threads = int(variables["OMP_NUM_THREADS"])  # the library's scratch depends on it
    return Request(
        kind=subject.kind,
        path=subject.path,
        name=subject.name,
        input=_existing(input, "input", folder),
        expected=_existing(expected, "expected output", folder),
        inputs=_existing(inputs, "folder of inputs", folder),
        threads=threads,
        budget=None if budget is None else parse_size(budget),
        timeout=timeout or DEFAULT_TIMEOUT,
        deep=deep,
        arguments=tuple(arguments),
        argument_files=_argument_files([*arguments, *chosen.values()], folder),
        variables=variables,
        files=tuple(str(_existing(file, "file", folder)) for file in files),
        announce_pattern=announce_pattern,
        announce_unit=unit_bytes(announce_unit),
        estimate_file=_existing(estimate, "estimate file", folder),
        budget_on=budget_on,
        rerun=rerun,
        find_minimum=find_minimum,
        announce_sum=announce_sum,
        duration=duration,
        project=_existing(project, "project", folder),
        shapes={name: parse_shape(name, shape) for name, shape in (shapes or {}).items()},
        settings=chosen,
        engine_library=_existing(engine_library, "engine's library", folder),
        label=checked_label(label),
    )


def attachment_request(
    process: int | str, duration: float | None, budget: int | str | None, budget_on: BudgetOn, label: str | None
) -> Request:
    """The request of `attach`."""
    name = str(process).strip()
    if not name or "\0" in name:
        raise InputError("No process was named.", "Give its number, or its name as `ps` shows it.")
    if budget_on == "heap":
        raise InputError("The heap of a running process cannot be seen.", "Put the budget on rss or anonymous.")
    _check_budget_figure(budget_on)
    _check_duration(duration)
    return Request(
        kind="process",
        path=str(int(name)) if name.isdecimal() and len(name) < 20 else name,
        name=name,
        duration=duration or DEFAULT_WATCH_SECONDS,
        budget=None if budget is None else parse_size(budget),
        budget_on=budget_on,
        rerun=False,
        label=checked_label(label),
    )

"""The kinds of value that options take, each with its check. A check may be given any object."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, SupportsIndex, get_args

from devprof.errors import InputError
from devprof.options.option import ValueType

if TYPE_CHECKING:
    from pathlib import Path

Pathlike = str | os.PathLike[str]

_LONGEST_LABEL = 1000
_MOST_SECONDS = 4e6
_HIGHEST_RANK = 8
_LARGEST_DIMENSION = 2**31 - 1


def refuse(value: object, wanted: str, hint: str) -> NoReturn:
    """Raises the error for a value that is not what is `wanted`, such as "a number"."""
    raise InputError(f"{value!r:.200} is not {wanted}.", hint)


def text(value: object) -> str:
    """Returns a string that can be passed to a program or stored."""
    if not isinstance(value, str):
        refuse(value, "text", "Give a string.")
    if "\0" in value:
        raise InputError("It holds a NUL character.", "Remove that.")
    return value


def _path_text(value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        refuse(value, "a path", "Give a string or a pathlib.Path.")
    return text(os.fspath(value))


def path(value: object) -> "Path":
    """Returns a string or a path as a `Path`. Nothing need exist there."""
    from pathlib import Path

    return Path(_path_text(value))


def listed(value: object) -> list[object]:
    """Returns the items of a list. A string or a path is one item, and never a sequence of letters."""
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        return list(value)
    return [value]


def _boolean(value: object) -> bool:
    if not isinstance(value, bool):
        refuse(value, "true or false", "Give True or False.")
    return value


def count(least: int, most: int) -> ValueType:
    """Returns the type of a whole number from `least` to `most`."""

    def check(value: object) -> int:
        hint = f"Give a whole number from {least} to {most:,}."
        if isinstance(value, bool) or not isinstance(value, SupportsIndex):
            refuse(value, "a whole number", hint)
        if not least <= int(value) <= most:
            raise InputError(f"{value} is out of range.", hint)
        return int(value)

    return ValueType(check, int)


def choice(words: Callable[[], tuple[str, ...]]) -> ValueType:
    """Returns the type of one of some words."""

    def check(value: object) -> object:
        if not isinstance(value, str) or value not in words():
            refuse(value, f"one of {', '.join(words())}", "Choose one of those.")
        return value

    return ValueType(check, str, words=words)


def _budget_figures() -> tuple[str, ...]:
    from devprof.model import BudgetOn

    return get_args(BudgetOn)


def _number(value: object, hint: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        refuse(value, "a number", hint)
    return float(value) if isinstance(value, float) else value  # numpy's floats cannot be saved as JSON


def _seconds(value: object) -> float:
    hint = "Give seconds above 0, up to 4 million."
    seconds = _number(value, hint)
    if not 0 < seconds <= _MOST_SECONDS:
        raise InputError(f"A duration of {str(seconds).removesuffix('.0')} s cannot be right.", hint)
    return seconds


def _tolerance(value: object) -> float:
    tolerance = _number(value, "Give 0 or more.")
    if not tolerance >= 0:  # NaN fails every comparison
        raise InputError(f"A tolerance of {tolerance} cannot be right.", "Give 0 or more.")
    return tolerance


def _size(value: Any) -> int:
    from devprof.base.units import parse_size

    return parse_size(value)


def _unit(value: object) -> int:
    """Returns the bytes in a unit, which is given by its name or, as a request keeps it, by those bytes."""
    from devprof.base.units import unit_bytes

    return value if type(value) is int and value > 0 else unit_bytes(str(value))


def _share(value: object) -> float:
    from devprof.base.units import parse_percent

    share = parse_percent(str(value))
    if share is None:
        refuse(value, "a share", "Give a share such as 5%.")
    return share


def _allowance(value: object) -> object:
    from devprof.compare.runs.growth import Allowance

    return Allowance.parse(str(value))


def _label(value: object) -> str | None:
    """Returns the label, or None for an empty one, as an unset shell variable gives."""
    label = text(value)
    if len(label) > _LONGEST_LABEL:
        raise InputError(f"The label has {len(label):,} characters.", f"Keep it to {_LONGEST_LABEL}.")
    return label or None


def _pattern(value: object) -> str:
    pattern, hint = text(value), r"Put brackets around the number, as in 'arena: (\d+)'."
    try:
        groups = re.compile(pattern).groups
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"The pattern is not a regular expression: {error}.", hint) from error
    if groups < 1:
        raise InputError("The pattern has no group.", hint)
    return pattern


def _arguments(value: object) -> tuple[str, ...]:
    if isinstance(value, str):
        raise InputError(f"{value!r} is one string.", "Give a list of words, as shlex.split does.")
    return tuple(map(text, listed(value)))


def _pairs(value: object, form: str) -> Iterator[tuple[str, object]]:
    """Yields the names and values of a dictionary, or of a list of NAME=VALUE. `form` is an example of one."""
    if isinstance(value, Mapping):
        yield from ((text(name), item) for name, item in value.items())
        return
    for pair in listed(value):
        name, equals, item = text(pair).partition("=") if isinstance(pair, str) else ("", "", "")
        if not (equals and name.strip()):
            refuse(pair, "a name with a value", f"Write {form}.")
        yield name.strip(), item.strip()


def _table(pairs: Iterable[tuple[str, object]]) -> dict[str, object]:
    """Returns the pairs as a dictionary. The message shows no value, since that of a variable may be a secret."""
    table: dict[str, object] = {}
    for name, value in pairs:
        if table.setdefault(name, value) != value:
            raise InputError(f"{name} was given twice, with different values.", "Keep one of them.")
    return table


def _variable(name: object, value: object) -> tuple[str, str]:
    """Checks one variable. No message shows a value, or a name that may be one which was put in the wrong place."""
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z_]\w*", name)):
        raise InputError("What was given cannot name an environment variable.", "Write NAME=VALUE, or NAME alone.")
    if value is None:
        shown = name if re.fullmatch(r"[A-Z_]+\d?", name) else "A variable"
        raise InputError(f"{shown} has no value, and is not set in this environment.", "Set it, or write NAME=VALUE.")
    if not isinstance(value, str):
        raise InputError(f"The value of {name} is not text.", "Give a string.")
    return name, text(value)


def _assignment(word: object) -> tuple[object, object]:
    """Splits NAME=VALUE. A name alone takes its value from devprof's own environment."""
    if not isinstance(word, str):
        return word, None
    name, equals, value = word.partition("=")
    return name, value if equals else os.environ.get(name)


def _variables(value: object) -> dict[str, object]:
    pairs = value.items() if isinstance(value, Mapping) else map(_assignment, listed(value))
    return _table(_variable(*pair) for pair in pairs)


def _shape(name: str, shape: object) -> tuple[int, ...]:
    """Reads `1x3x320x320`, `[1, 3, 320, 320]`, a sequence of numbers, or one number."""
    written = ",".join(map(str, listed(shape)))
    words = re.split(r"\s*[xX*,\N{MULTIPLICATION SIGN}]\s*", written.strip().strip("[]()").strip().rstrip(","))
    if len(words) > _HIGHEST_RANK or not all(re.fullmatch("[0-9]{1,10}", word) for word in words):
        refuse(written, f"a shape for {name}", f"Write whole numbers, as in {name}=1x3x320x320.")
    dimensions = tuple(map(int, words))
    if max(dimensions) > _LARGEST_DIMENSION:
        raise InputError(f"{name} cannot have a dimension of {max(dimensions):,}.", "Give a smaller shape.")
    return dimensions


def _shapes(value: object) -> dict[str, object]:
    return _table((name, _shape(name, shape)) for name, shape in _pairs(value, "NAME=1x3x320x320"))


def _flat_settings(value: object, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yields each setting as text. TOML makes a table of a key with a dot in it; here it is one key again."""
    for key, item in _pairs(value, "KEY=VALUE"):
        if isinstance(item, Mapping):
            yield from _flat_settings(item, f"{prefix}{key}.")
        elif isinstance(item, bool):
            yield prefix + key, str(item).lower()
        elif isinstance(item, str | float | SupportsIndex | os.PathLike):
            yield prefix + key, text(str(item))
        else:
            refuse(item, f"a value for {prefix}{key}", "Give text, a number, or true or false.")


FLAG = ValueType(_boolean, bool)
TEXT = ValueType(text, str)
LABEL = ValueType(_label, str)
PATTERN = ValueType(_pattern, str)
SECONDS = ValueType(_seconds, float)
TOLERANCE = ValueType(_tolerance, float)
SIZE = ValueType(_size, str | int)
BUDGET_FIGURE = choice(_budget_figures)
UNIT = ValueType(_unit, str)
SHARE = ValueType(_share, str)
SHARE_OR_SIZE = ValueType(_allowance, str)
PATH = ValueType(path, str, is_path=True)
EXISTING_PATH = ValueType(_path_text, str, is_path=True, must_exist=True)
EXISTING_PATHS = ValueType(
    lambda value: tuple(map(_path_text, listed(value))), tuple[str, ...], repeated=True, is_path=True, must_exist=True
)
NAMES = ValueType(lambda value: tuple(map(text, listed(value))), tuple[str, ...], repeated=True)
ARGUMENTS = ValueType(_arguments, tuple[str, ...], repeated=True)
VARIABLES = ValueType(_variables, dict[str, str] | tuple[str, ...], repeated=True)
SHAPES = ValueType(_shapes, dict[str, str | int | tuple[int, ...]] | tuple[str, ...], repeated=True)
SETTINGS = ValueType(lambda value: _table(_flat_settings(value)), dict[str, Any] | tuple[str, ...], repeated=True)

"""Shapes and settings as a user types them, on the command line, in a plan or in a script."""

import re
from collections.abc import Iterable, Mapping, Sequence

from devprof.errors import InputError

ShapeLike = str | int | Sequence[int]

_MOST_RANK = 8
_LARGEST_EXTENT = 2**31 - 1


def parse_shape(name: str, shape: ShapeLike) -> tuple[int, ...]:
    """Returns the extents in `1x3x320x320`, `[1, 3, 320, 320]`, a sequence of numbers, or one number."""
    text = str(shape) if isinstance(shape, str | int) else ",".join(map(str, shape))
    words = re.split(r"\s*[xX*,\N{MULTIPLICATION SIGN}]\s*", text.strip().strip("[]()").strip().rstrip(","))
    if len(words) > _MOST_RANK or not all(re.fullmatch("[0-9]{1,10}", word) for word in words):
        raise InputError(f"{text!r} is not a shape for {name}.", f"Write whole numbers, as in {name}=1x3x320x320.")
    extents = tuple(map(int, words))
    if max(extents) > _LARGEST_EXTENT:
        raise InputError(f"{name} cannot have a dimension of {max(extents):,}.", "Give a smaller shape.")
    return extents


def settings_as_text(settings: Mapping[str, object]) -> dict[str, str]:
    """Returns the settings with each value as text. A dotted key, which TOML makes a table, is one key again."""
    found: dict[str, str] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            found |= {f"{key}.{inner}": text for inner, text in settings_as_text(value).items()}
        elif isinstance(value, bool):
            found[key] = str(value).lower()
        else:
            found[key] = str(value)
    return found


def split_pairs(pairs: Iterable[str], option: str, form: str) -> dict[str, str]:
    """Returns the values of a repeated NAME=VALUE option by name. `form` is the example that an error shows."""
    found = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not (equals and name.strip()):
            raise InputError(f"{option} {pair} lacks a name or a value.", f"Write {option} {form}.")
        found[name.strip()] = value.strip()
    return found

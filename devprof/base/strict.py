"""Reads the TOML files that people write, and says exactly what is wrong with them."""

import difflib
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import msgspec.inspect

from devprof.base.files import read_limited
from devprof.base.text import decode
from devprof.base.units import MIB
from devprof.errors import InputError

FORMAT = 1

T = TypeVar("T")
Count = Annotated[int, msgspec.Meta(ge=0)]


def suggest(word: str, choices: Iterable[str]) -> str:
    names = sorted(choices)
    near = difflib.get_close_matches(word.lower(), names, n=1)
    return f"Did you mean {near[0]!r}?" if near else f"Choose from: {', '.join(names)}."


def read_toml(path: Path, what: str) -> dict[str, Any]:
    text = decode(read_limited(path, MIB, what), path)
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        odd = re.search("[\u2018\u2019\u201c\u201d\u00a0]", text)
        hint = "Correct that line."
        if odd:
            hint = f"Line {text.count(chr(10), 0, odd.start()) + 1} has a curly quote or a no-break space; retype it."
        raise InputError(f"The {what} {path} is not valid TOML: {error}.", hint) from error
    version = table.pop("format", FORMAT)
    if type(version) is not int or version < FORMAT:
        raise InputError(f"The {what} {path} has format {version!r}.", f"Write: format = {FORMAT}")
    if version > FORMAT:
        raise InputError(f"The {what} {path} has format {version!r}; this devprof reads {FORMAT}.", "Upgrade devprof.")
    return table


def _check_keys(value: Any, shape: msgspec.inspect.Type, where: str, origin: str) -> None:
    if isinstance(shape, msgspec.inspect.UnionType):
        for option in shape.types:
            _check_keys(value, option, where, origin)
    elif isinstance(shape, msgspec.inspect.CollectionType) and isinstance(value, list):
        for item in value:
            _check_keys(item, shape.item_type, where, origin)
    elif isinstance(shape, msgspec.inspect.LiteralType) and isinstance(value, str) and value not in shape.values:
        raise InputError(f"{origin}: {where[:-1]} cannot be {value!r}.", suggest(value, map(str, shape.values)))
    elif isinstance(shape, msgspec.inspect.StructType) and isinstance(value, dict):
        fields = {field.encode_name: field.type for field in shape.fields}
        for key, item in value.items():
            if key not in fields:
                raise InputError(f"{origin}: unknown key {where + key!r}.", suggest(key, fields))
            _check_keys(item, fields[key], f"{where}{key}.", origin)


def convert(table: dict[str, Any], kind: type[T], origin: str) -> T:
    """Checks `table` against a msgspec struct."""
    _check_keys(table, msgspec.inspect.type_info(kind), "", origin)
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{origin}: {str(error).replace('`$.', '`')}.", "Correct that value.") from error

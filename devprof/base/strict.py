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
from devprof.base.text import decode, encoding_error
from devprof.base.units import MIB
from devprof.errors import InputError

FORMAT = 1

T = TypeVar("T")
Count = Annotated[int, msgspec.Meta(ge=0)]


def suggest(word: str, choices: Iterable[str]) -> str:
    """A hint for a misspelt word: the nearest choice, or else all of them."""
    names = sorted(choices)
    if near := difflib.get_close_matches(word.lower(), names, n=1):
        return f"Did you mean {near[0]!r}?"
    return f"Choose from: {', '.join(names)}."


def _syntax_hint(text: str) -> str:
    """Returns the hint for a syntax error. Word processors and web pages put in characters that only look right."""
    odd = re.search("[\u2018\u2019\u201c\u201d\u00a0]", text)
    if not odd:
        return "Correct that line."
    line = text.count("\n", 0, odd.start()) + 1
    return f"Line {line} has a curly quote or a no-break space; retype it."


def _parse(text: str, path: Path, what: str) -> dict[str, Any]:
    """Returns the table in `text`, which may have U+FFFD for an undecodable character only in a comment."""
    before, undecoded, _ = text.partition("\ufffd")
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        hint = str(encoding_error(path, before)) if undecoded else _syntax_hint(text)
        raise InputError(f"The {what} {path} is not valid TOML: {error}.", hint) from error
    if undecoded and undecoded in str(table):
        raise encoding_error(path, before)
    return table


def read_toml(path: Path, what: str) -> dict[str, Any]:
    """Returns the file's table without its `format`, which is checked. `what` names the kind of file in messages."""
    table = _parse(decode(read_limited(path, MIB, what), path, "replace"), path, what)
    version = table.pop("format", FORMAT)
    if type(version) is not int or version < FORMAT:
        raise InputError(f"The {what} {path} has format {version!r}.", f"Write: format = {FORMAT}")
    if version > FORMAT:
        raise InputError(f"The {what} {path} has format {version!r}; this devprof reads {FORMAT}.", "Upgrade devprof.")
    return table


def _check_keys(value: Any, shape: msgspec.inspect.Type, where: str, origin: str) -> None:
    """Finds misspelt keys and fixed words, for which msgspec suggests nothing. `where` is a prefix such as `ssh.`."""
    match shape, value:
        case msgspec.inspect.UnionType() as union, _:
            for option in union.types:
                _check_keys(value, option, where, origin)
        case msgspec.inspect.CollectionType() as collection, list():
            for item in value:
                _check_keys(item, collection.item_type, where, origin)
        case msgspec.inspect.LiteralType() as literal, str() if value not in literal.values:
            raise InputError(f"{origin}: {where[:-1]} cannot be {value!r}.", suggest(value, map(str, literal.values)))
        case msgspec.inspect.StructType() as struct, dict():
            _check_section(value, struct, where, origin)


def _check_section(table: dict[str, Any], shape: msgspec.inspect.StructType, where: str, origin: str) -> None:
    fields = {field.encode_name: field.type for field in shape.fields}
    for key, item in table.items():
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

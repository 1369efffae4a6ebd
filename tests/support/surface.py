"""Describes devprof's public surface as lines of text, so that a release's lines can be looked for in a later one.

To pin a release, with it installed: python tests/support/surface.py >tests/data/released/COMMIT.txt
"""

import inspect
import re
from pathlib import Path

import click
import msgspec
import msgspec.inspect

import devprof
from devprof import api, errors, model
from devprof.board.providers.virtual.machine import VirtualBoard
from devprof.cli.dispatch import cli
from devprof.runs.plan import Plan

HEADER = Path(devprof.__file__).parent.parent / "firmware_hooks/include/devprof.h"


def parameters(name, function):
    yield name
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"position {position}"
        default = "required" if parameter.default is parameter.empty else f"default {parameter.default!r}"
        yield f"{name}({parameter.name}): {place}, {default}"


def members(name, kind):
    yield name
    if issubclass(kind, msgspec.Struct):
        for field in msgspec.structs.fields(kind):
            yield f"{name}.{field.name}: {'required' if field.required else 'optional'}"
    if issubclass(kind, errors.DevprofError):
        yield f"{name}: exit code {kind.exit_code}, status {kind.status}, finding {kind.code}"
        yield from (f"{name}: is a {base.__name__}" for base in kind.__mro__[1:])
    for attribute in dir(kind):
        value = inspect.getattr_static(kind, attribute)
        if inspect.isfunction(value) and (attribute == "__init__" or not attribute.startswith("_")):
            yield from parameters(f"{name}.{attribute}", value)
        elif isinstance(value, property | classmethod):
            yield f"{name}.{attribute}"


def python_names():
    own = [
        (module, name)
        for module in (model, errors)
        for name, value in vars(module).items()
        if getattr(value, "__module__", "").startswith(module.__name__) and callable(value) and not name.startswith("_")
    ]
    constants = [(model, "SCHEMA"), (errors, "Status"), (api, "DEFAULT_RUNS"), (api, "TargetLike")]
    for module, name in [*own, *constants, *((api, name) for name in api.__all__)]:
        value, full_name = getattr(module, name), f"python {module.__name__}.{name}"
        if inspect.isclass(value):
            yield from members(full_name, value)
        elif inspect.isfunction(value):
            yield from parameters(full_name, value)
        else:
            yield full_name
    yield from (f"python board_up().{name}" for name in dir(VirtualBoard) if name in BOARD_ATTRIBUTES)


BOARD_ATTRIBUTES = ("ssh", "serial_socket", "user", "password", "port", "memory_bytes")


def commands(name, command):
    yield name
    for position, argument in enumerate(p for p in command.params if isinstance(p, click.Argument)):
        yield f"{name} argument {position}: {'required' if argument.required else 'optional'}, nargs {argument.nargs}"
    for option in (p for p in command.params if isinstance(p, click.Option)):
        kind = "flag" if option.is_flag else "repeated" if option.multiple else "value"
        for flag in option.opts:
            yield f"{name} {flag}: {kind}, {'required' if option.required else 'optional'}"
            yield from (f"{name} {flag} {choice}" for choice in getattr(option.type, "choices", ()))
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(f"{name} {word}", inner)


def keys(path, shape):
    """Each key of a file, with each type and each fixed word that it may hold."""
    if isinstance(shape, msgspec.inspect.UnionType):
        for option in shape.types:
            yield from keys(path, option)
    elif isinstance(shape, msgspec.inspect.StructType):
        for field in shape.fields:
            yield from keys(f"{path}.{field.encode_name}", field.type)
    elif isinstance(shape, msgspec.inspect.CollectionType):
        yield from keys(f"{path}[]", shape.item_type)
    elif isinstance(shape, msgspec.inspect.LiteralType):
        yield from (f"{path}: {value!r}" for value in shape.values)
    else:
        yield f"{path}: {type(shape).__name__.removesuffix('Type').lower()}"


def header():
    code = re.sub(r"/\*.*?\*/", "", HEADER.read_text(), flags=re.DOTALL)
    yield from (f"header {name}" for name in re.findall(r"\b(?:devprof|DEVPROF)_\w+", code))


def surface():
    files = {"json": model.Run, "target": api.Target, "plan": Plan}
    return {
        *python_names(),
        *commands("command devprof", cli),
        *(line for name, kind in files.items() for line in keys(f"{name} ", msgspec.inspect.type_info(kind))),
        *header(),
        *(f"built-in target {path.stem}" for path in (HEADER.parents[2] / "targets").glob("*.toml")),
    }


if __name__ == "__main__":
    print("\n".join(sorted(surface())))

"""Asks the project's Makefile, of either generation, what it would compile."""

import os
import re
import shlex
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from devprof.base.text import decode_output
from devprof.base.tools import find_make, make_environment, run_tool
from devprof.build.recipe import Recipe
from devprof.engines.blueoil.cpp.macros import Macro, parse_definition
from devprof.engines.blueoil.cpp.program import Compilation
from devprof.errors import BuildError, InputError
from devprof.target.arch import AARCH64, ARM, X86_64, Arch

NAMES = ("GNUmakefile", "makefile", "Makefile")

_ARCH_NAMES = {"x86": "x86", "x86-avx": "x86_avx", "armv7-neon": "arm", "aarch64-neon": "aarch64"}
_COMPILER = "devprof-compiler"
_SOURCE = re.compile(r"\.(cpp|cc|cxx|c|C)$")
_STANDARDS = {"11": 201103, "0x": 201103, "14": 201402, "1y": 201402, "17": 201703, "1z": 201703}
_MACROS_BY_ISA = {X86_64: ["__x86_64__", "__SSE2__"], ARM: ["__arm__"], AARCH64: ["__aarch64__", "__ARM_NEON"]}
_MACROS_BY_FLAG = {
    "-fopenmp": ["_OPENMP=201511"],
    "-mavx2": ["__AVX2__", "__AVX__"],
    "-mavx": ["__AVX__"],
    "-mfma": ["__FMA__"],
    "-mfpu=neon": ["__ARM_NEON", "__ARM_NEON__"],
}


class DryRun(NamedTuple):
    """What make would do: how to build the project, and each run of the compiler."""

    recipe: Recipe
    compilations: list[Compilation]


def _arguments(makefile: str, arch: Arch) -> tuple[str, ...]:
    """What to ask make for. Newer Makefiles have one goal and variables, older ones a goal for each binary."""
    name = _ARCH_NAMES[arch.name]
    if re.search(r"^build\s*:", makefile, re.MULTILINE) and re.search(r"\$[({]ARCH[)}]", makefile):
        return ("build", f"ARCH={name}", "TYPE=executable", "USE_FPGA=disable")
    return (f"lm_{name}",)


def _predefined(arch: Arch, flags: list[str]) -> list[str]:
    """The macros that the compiler itself defines, written as after `-D`."""
    standard = next((flag[-2:] for flag in reversed(flags) if flag.startswith("-std=")), "17")
    version = _STANDARDS.get(standard, 202002)
    names = ["__linux__", "__unix__", "__ELF__", "__GNUC__=12", f"__cplusplus={version}L", "__CHAR_BIT__=8"]
    names.append(f"__SIZEOF_POINTER__={arch.isa.pointer_bytes}")
    if arch.isa.pointer_bytes == 8:
        names.append("__LP64__")
    names += _MACROS_BY_ISA[arch.isa]
    if version >= 201703:
        names.append("__cpp_lib_byte=201603L")
    for flag in flags:
        names += _MACROS_BY_FLAG.get(flag, [])
    return names


def _define(macros: dict[str, Macro], option: str) -> None:
    """Does what `-Doption` does."""
    name, equals, value = option.partition("=")
    if not equals:
        value = "1"
    if definition := parse_definition(f"{name} {value}"):
        name, macro = definition
        macros[name] = macro


def _compilation(source: str, words: list[str], arch: Arch) -> Compilation:
    macros: dict[str, Macro] = {}
    folders = []
    for option in _predefined(arch, words):
        _define(macros, option)
    # The value of -D, -U or -I is the rest of its word, or else the next word.
    for letter, value in re.findall(r"\0-([DUI])\0?([^\0]+)", "\0" + "\0".join(words)):
        if letter == "D":
            _define(macros, value)
        elif letter == "U":
            macros.pop(value, None)
        else:
            folders.append(value)
    return Compilation(source, macros, tuple(folders))


def _ask_make(root: Path, files: Mapping[str, Path], arguments: tuple[str, ...], arch: Arch) -> str:
    """The commands that make would run. It runs among links to the files, since even a dry run may write."""
    in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="devprof-", dir=in_memory) as scratch:
        for folder in sorted({os.path.dirname(name) for name in files}):
            os.makedirs(os.path.join(scratch, folder), exist_ok=True)
        for name, path in files.items():
            os.symlink(path, os.path.join(scratch, name))
        command = [find_make(), "-n", *arguments, f"CXX={_COMPILER}", f"CC={_COMPILER}"]
        done = run_tool(command, cwd=Path(scratch), env=make_environment(os.environ), seconds=60)
    if done.returncode:
        lines = done.stdout.strip().splitlines() or ["no message"]
        message = f"`make {' '.join(arguments)}` fails in {root}: {lines[-1]}"
        raise BuildError(message, f"Check that it can build for {arch.name}.")
    return done.stdout.replace("\\\n", " ").replace(scratch + "/", "")


def _compiler_commands(commands: str) -> Iterator[list[str]]:
    """The words of each command that runs the compiler."""
    for line in commands.splitlines():
        if _COMPILER not in line:
            continue
        command = line[line.index(_COMPILER) :]
        if not re.search(r"""["'\\]""", line):
            yield command.split()  # much quicker than shlex
            continue
        try:
            words = shlex.split(command)
        except ValueError:
            continue
        yield words


def _linked_program(commands: list[list[str]], arch: Arch) -> str:
    """What the last command that links writes, or else the name that Blueoil gives to the program."""
    for words in reversed(commands):
        if "-c" not in words and "-o" in words[:-1]:
            return words[words.index("-o") + 1]
    return f"lm_{_ARCH_NAMES[arch.name]}.elf"


def _network_flags(commands: list[list[str]]) -> tuple[str, ...]:
    """The flags that decide what code network.cpp is compiled to."""
    for words in reversed(commands):
        if any(word.endswith("network.cpp") for word in words):
            return tuple(word for word in words if re.match(r"-[DOfmg]|-std", word))
    return ()


def dry_run(root: Path, files: Mapping[str, Path], arch: Arch, flags: tuple[str, ...]) -> DryRun:
    """Reads what `make -n` prints. `flags` are the user's own, which follow the Makefile's."""
    makefile = next(files[name] for name in NAMES if name in files)
    arguments = _arguments(decode_output(makefile.read_bytes()), arch)
    commands = list(_compiler_commands(_ask_make(root, files, arguments, arch)))
    compilations = []
    for words in commands:
        for source in filter(_SOURCE.search, words):
            compilations.append(_compilation(os.path.normpath(source), [*words, *flags], arch))
    sources = tuple(compilation.source for compilation in compilations)
    if "src/network.cpp" not in sources:
        message = f"`make {' '.join(arguments)}` would not compile src/network.cpp with $(CXX) in {root}."
        raise InputError(message, f"Check that the Makefile supports {arch.name}.")
    program, seen_flags = _linked_program(commands, arch), _network_flags(commands)
    return DryRun(Recipe(arguments, program, sources, seen_flags), compilations)

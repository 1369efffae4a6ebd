"""Asks the project's Makefile, of either generation, what it would compile."""

import os
import re
import shlex
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec import Struct

from devprof.base.text import decode_output
from devprof.base.tools import find_make, make_environment, run_tool
from devprof.build.recipe import LibraryKind, Recipe, Variant
from devprof.engines.blueoil.cpp.macros import Macro, parse_definition
from devprof.engines.blueoil.cpp.preprocess import Compilation
from devprof.engines.blueoil.reader import build_commands
from devprof.errors import BuildError, InputError
from devprof.model import Unresolved
from devprof.target.arch import AARCH64, ARM, X86_64, Arch

NAMES = ("GNUmakefile", "makefile", "Makefile")

_ARCH_NAMES = {"x86": "x86", "x86-avx": "x86_avx", "armv7-neon": "arm", "aarch64-neon": "aarch64"}
_TYPES = {None: "executable", "static": "static", "shared": "dynamic"}
_GOALS = {None: "lm", "static": "ar", "shared": "lib"}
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
# These define no macro of a CPU's features, other than the above.
_PLAIN_CPU_FLAGS = re.compile(r"-m(thumb|arm|tune=.*|cpu=cortex-a9|float-abi=hard|64)")
_STATIC_FLAGS = ("-static", "-static-pie")


class DryRun(Struct, frozen=True):
    """The outcome of `make -n`: how to build the project, each run of the compiler, and what is not understood."""

    recipe: Recipe
    compilations: list[Compilation]
    links_statically: bool
    unresolved: list[Unresolved]


def _arguments(makefile: str, variant: Variant) -> tuple[str, ...]:
    """Returns make's arguments. Newer Makefiles have one goal and variables, older ones a goal for each binary."""
    name = _ARCH_NAMES[variant.arch.name]
    if re.search(r"^build\s*:", makefile, re.MULTILINE) and re.search(r"\$[({]ARCH[)}]", makefile):
        return ("build", f"ARCH={name}", f"TYPE={_TYPES[variant.library]}", "USE_FPGA=disable")
    return (f"{_GOALS[variant.library]}_{name}",)


def _library_file(printed: str, kind: LibraryKind, arguments: tuple[str, ...]) -> str:
    """The last file of its kind that make's commands name."""
    names = re.findall(r"(?<!\S)[\w./+-]+\.a(?!\S)" if kind == "static" else r"(?<=-o )\S+\.so(?!\S)", printed)
    if not names:
        raise InputError(
            f"`make {' '.join(arguments)}` would make no {kind} library.", "Add a rule for it to the Makefile."
        )
    return str(names[-1])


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
    values: dict[str, list[str]] = defaultdict(list)
    for option in _predefined(arch, words):
        _define(macros, option)
    # The value of such a flag is the rest of its word, or else the next word.
    with_value = r"\0-([DUI]|include|imacros|iquote|isystem|idirafter)\0?([^\0]+)"
    for flag, value in re.findall(with_value, "\0" + "\0".join(words)):
        if flag == "D":
            _define(macros, value)
        elif flag == "U":
            macros.pop(value, None)
        else:
            values[flag].append(value)
    folders = (*values["iquote"], *values["I"], *values["isystem"], *values["idirafter"])
    cpu_flags = [word for word in words if word.startswith("-m") and word not in _MACROS_BY_FLAG]
    cpu_is_known = all(map(_PLAIN_CPU_FLAGS.fullmatch, cpu_flags))
    return Compilation(source, macros, folders, (*values["imacros"], *values["include"]), cpu_is_known)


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


def _simple_commands(printed: str) -> list[str]:
    """The commands up to the last run of the compiler. What follows the link cannot change the program's memory."""
    found = []
    for line in printed.splitlines():
        if "&&" in line or ";" in line:
            found += re.findall(r"""(?:"[^"]*"|'[^']*'|[^;&]|(?<=>)&)+""", line)
        else:
            found.append(line)
    while found and _COMPILER not in found[-1]:
        found.pop()
    return found


def _compiler_commands(commands: list[str]) -> Iterator[list[str]]:
    """The words of each command that runs the compiler."""
    for line in commands:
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
    """Returns the file that the last link writes, or else the name that Blueoil gives to the program."""
    for words in reversed(commands):
        if "-c" not in words and "-o" in words[:-1]:
            return words[words.index("-o") + 1]
    return f"lm_{_ARCH_NAMES[arch.name]}.elf"


def _linked(link: list[str]) -> tuple[str, ...]:
    """Returns the words of a link that name libraries, or the folders in which to find them."""
    return tuple(word for word in link if re.fullmatch(r"-[lL].+|[^-].*\.(a|so)", word))


def _network_flags(commands: list[list[str]]) -> tuple[str, ...]:
    """The flags that decide what code network.cpp is compiled to."""
    for words in reversed(commands):
        if any(word.endswith("network.cpp") for word in words):
            return tuple(word for word in words if re.match(r"-[DOfmg]|-std", word))
    return ()


def _unknown_programs(printed: list[str]) -> Iterator[tuple[str, str]]:
    for line in printed:
        if _COMPILER not in line and (program := build_commands.unknown_program(line)):
            command = " ".join(line.split())[:100]
            yield program, f"devprof does not follow `{command}`, and reads only what $(CXX) compiles"


def _unknown_flags(commands: list[list[str]]) -> Iterator[tuple[str, str]]:
    for flags in {tuple(word for word in words if not word.endswith((".o", ".cpp"))) for words in commands}:
        for flag in build_commands.unknown_flags([word for word in flags if word != "-o"]):
            yield flag, f"devprof does not know what {flag} does to memory"


def _unknown_inputs(files: Mapping[str, Path], commands: list[list[str]]) -> Iterator[tuple[str, str]]:
    made = {os.path.normpath(words[words.index("-o") + 1]) for words in commands if "-o" in words[:-1]}
    for words in commands:
        for name in map(os.path.normpath, build_commands.operands(words)):
            if "-c" in words and "-o" not in words:
                made.add(os.path.splitext(os.path.basename(name))[0] + ".o")
            if name not in made and not _is_read(name, files):
                yield name, f"devprof cannot read {name}"


def _unknown_parts(
    files: Mapping[str, Path], printed: list[str], commands: list[list[str]]
) -> Iterator[tuple[str, str]]:
    """Yields each word of the build that is not understood, and why it matters."""
    yield from _unknown_programs(printed)
    yield from _unknown_flags(commands)
    yield from _unknown_inputs(files, commands)


def _is_read(name: str, files: Mapping[str, Path]) -> bool:
    """Whether an input of the compiler is source that the reader sees, or assembly that holds only code."""
    if name.endswith((".S", ".s")) and name in files:
        return not build_commands.reserves_space(decode_output(files[name].read_bytes()))
    return _SOURCE.search(name) is not None and (name in files or name.startswith(("/", "..")))


def _in_makefile(name: str, makefile: str, word: str, reason: str) -> Unresolved:
    """Returns an unresolved item for a word, at the line of the Makefile that has it.

    A recipe's line comes before any other, and the first line stands in if none has the word.
    """
    lines = makefile.splitlines() or [""]
    pattern = re.compile(rf"(?<![\w-]){re.escape(word)}(?![\w+-])")
    numbers = [number for number, line in enumerate(lines) if pattern.search(line.partition("#")[0])]
    number = next((number for number in numbers if lines[number].startswith("\t")), numbers[0] if numbers else 0)
    return Unresolved(name=word, site=f"{name}:{number + 1}", source=lines[number].strip()[:300], reason=reason)


def dry_run(root: Path, files: Mapping[str, Path], variant: Variant) -> DryRun:
    """Reads what `make -n` prints. The user's own flags follow the Makefile's."""
    arch, flags, library = variant
    name = next(name for name in NAMES if name in files)
    makefile = decode_output(files[name].read_bytes())
    arguments = _arguments(makefile, variant)
    output = _ask_make(root, files, arguments, arch)
    printed = _simple_commands(output)
    commands = list(_compiler_commands(printed))
    compilations, compiled_by = [], []
    for words in commands:
        for source in filter(_SOURCE.search, build_commands.operands(words)):
            compilations.append(_compilation(os.path.normpath(source), [*words, *flags], arch))
            compiled_by.append(tuple(words[1:]))
    sources = tuple(compilation.source for compilation in compilations)
    if "src/network.cpp" not in sources:
        message = f"`make {' '.join(arguments)}` would not compile src/network.cpp with $(CXX) in {root}."
        raise InputError(message, f"Check that the Makefile supports {arch.name}.")
    program = _library_file(output, library, arguments) if library else _linked_program(commands, arch)
    unknown = dict(_unknown_parts(files, printed, [*commands, [_COMPILER, *flags]]))
    return DryRun(
        Recipe(arguments, program, sources, _network_flags(commands), tuple(compiled_by), _linked(commands[-1])),
        compilations,
        links_statically=any(flag in _STATIC_FLAGS for flag in (*commands[-1], *flags)),
        unresolved=[_in_makefile(name, makefile, word, reason) for word, reason in sorted(unknown.items())],
    )

"""Asks the project's Makefile, of either generation, what it would compile."""

import os
import re
import shlex
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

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


class DryRun(NamedTuple):
    recipe: Recipe
    compilations: list[Compilation]


def _arguments(makefile: str, arch: Arch) -> tuple[str, ...]:
    name = _ARCH_NAMES[arch.name]
    if re.search(r"^build\s*:", makefile, re.MULTILINE) and re.search(r"\$[({]ARCH[)}]", makefile):
        return ("build", f"ARCH={name}", "TYPE=executable", "USE_FPGA=disable")
    return (f"lm_{name}",)


def _predefined(arch: Arch, flags: list[str]) -> list[str]:
    standard = next((flag[-2:] for flag in reversed(flags) if flag.startswith("-std=")), "17")
    version = _STANDARDS.get(standard, 202002)
    names = ["__linux__", "__unix__", "__ELF__", "__GNUC__=12", f"__cplusplus={version}L", "__CHAR_BIT__=8"]
    names += [f"__SIZEOF_POINTER__={arch.isa.pointer_bytes}"] + ["__LP64__"] * (arch.isa.pointer_bytes == 8)
    names += {X86_64: ["__x86_64__", "__SSE2__"], ARM: ["__arm__"], AARCH64: ["__aarch64__", "__ARM_NEON"]}[arch.isa]
    names += ["__cpp_lib_byte=201603L"] * (version >= 201703)
    by_flag = {
        "-fopenmp": ["_OPENMP=201511"],
        "-mavx2": ["__AVX2__", "__AVX__"],
        "-mavx": ["__AVX__"],
        "-mfma": ["__FMA__"],
        "-mfpu=neon": ["__ARM_NEON", "__ARM_NEON__"],
    }
    return names + [name for flag in flags for name in by_flag.get(flag, ())]


def _compilation(source: str, words: list[str], arch: Arch) -> Compilation:
    options = re.findall(r"\0-([DUI])\0?([^\0]+)", "\0" + "\0".join(words))
    macros: dict[str, Macro] = {}
    for letter, value in [("D", name) for name in _predefined(arch, words)] + options:
        if letter == "U":
            macros.pop(value, None)
        elif letter == "D" and (
            definition := parse_definition(value.replace("=", " ", 1) if "=" in value else value + " 1")
        ):
            macros[definition[0]] = definition[1]
    return Compilation(source, macros, tuple(value for letter, value in options if letter == "I"))


def dry_run(root: Path, files: Mapping[str, Path], arch: Arch, flags: tuple[str, ...]) -> DryRun:
    """Runs `make -n` among links to the files, since even a dry run may write."""
    makefile = next(files[name] for name in NAMES if name in files)
    arguments = _arguments(makefile.read_text(errors="replace"), arch)
    in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="devprof-", dir=in_memory) as scratch:
        for folder in sorted({os.path.dirname(name) for name in files}):
            os.makedirs(os.path.join(scratch, folder), exist_ok=True)
        for name, path in files.items():
            os.symlink(path, os.path.join(scratch, name))
        command = [find_make(), "-n", *arguments, f"CXX={_COMPILER}", f"CC={_COMPILER}"]
        done = run_tool(command, cwd=Path(scratch), env=make_environment(os.environ), seconds=60)
    if done.returncode:
        reason = (done.stdout.strip().splitlines() or ["no message"])[-1]
        raise BuildError(
            f"`make {' '.join(arguments)}` fails in {root}: {reason}", f"Check that it can build for {arch.name}."
        )
    compilations: list[Compilation] = []
    program = f"lm_{_ARCH_NAMES[arch.name]}.elf"
    seen_flags: tuple[str, ...] = ()
    for line in done.stdout.replace("\\\n", " ").replace(scratch + "/", "").splitlines():
        if _COMPILER not in line:
            continue
        command_text = line[line.index(_COMPILER) :]
        try:
            words = shlex.split(command_text) if re.search("[\"'\\\\]", line) else command_text.split()
        except ValueError:
            continue
        compilations += [_compilation(os.path.normpath(w), [*words, *flags], arch) for w in words if _SOURCE.search(w)]
        if "-c" not in words and "-o" in words[:-1]:
            program = words[words.index("-o") + 1]
        if any(word.endswith("network.cpp") for word in words):
            seen_flags = tuple(word for word in words if re.match(r"-[DOfmg]|-std", word))
    sources = tuple(compilation.source for compilation in compilations)
    if "src/network.cpp" not in sources:
        raise InputError(
            f"`make {' '.join(arguments)}` would not compile src/network.cpp with $(CXX) in {root}.",
            f"Check that the Makefile supports {arch.name}.",
        )
    return DryRun(Recipe(arguments, program, sources, seen_flags), compilations)

"""Tells which commands and flags of a build are understood. Any other may change the program's memory in any way."""

import itertools
import re
from collections.abc import Iterator

# Those of a generated Makefile. The pattern for the rest takes milliseconds to compile, so that is put off.
_USUAL_FLAGS = re.compile(r"-([DI].*|[cgs]|O\d|std=.*|pthread|ldl|MMD|MP|fopenmp|m(avx2|fma|thumb|cpu=.*|fpu=.*))")
_UNDERSTOOD_FLAGS = r"""-(
        [DUI].* | [cswv] | g.* | O.* | W(?![alp],).* | std=.* | pedantic.* | pipe | M[A-Z]* | i(system|quote|dirafter).*
      | pthread | l(dl|m|pthread|rt|gomp|atomic|stdc\+\+) | L.* | shared | static(-pie)? | (no-)?pie | rdynamic
      | -(sysroot|target|gcc-toolchain)=.* | B.*
      | m(?!(16|32|x32)$|abi=|.*struct|.*long-double|.*align).*
      | f(no-)?(
            openmp(-simd)? | PI[CE] | pi[ce] | visibility.* | [\w-]*math[\w-]* | unroll-.* | omit-frame-pointer | lto.*
          | (function|data)-sections | exceptions | rtti | strict-aliasing | tree-.* | inline.* | stack-protector.*
          | diagnostics-.* | permissive | (debug|file|macro)-prefix-map=.* | fp-contract=.* | wrapv | builtin.* | plt
          | eliminate-unused-.* | canon-prefix-map | (asynchronous-)?unwind-tables | stack-clash-protection
        )
      | Wl(,(
            --(no-)?(as-needed|gc-sections|undefined) | -s | -O\d | -z,(now|relro|noexecstack) | --build-id[^,]*
          | (-rpath(-link)?|-Map|--hash-style|--dynamic-linker)[,=][^,]*
        ))+
    )"""
# The next word belongs to these.
_WITH_VALUE = frozenset(
    [
        "--sysroot",
        "-target",
        "-o",
        "-D",
        "-U",
        "-I",
        "-L",
        "-MF",
        "-MT",
        "-MQ",
        "-include",
        "-imacros",
        "-isystem",
        "-iquote",
        "-idirafter",
    ]
)
_SHELL_CODE = re.compile(r"`|\$[({\w]")
_HARMLESS_PROGRAMS = re.compile(
    r"(.*[-/])?(echo|printf|mkdir|rm|touch|true|test|:|\[|ar|ranlib|strip|size|make(\[\d+\]:)?)"
)
_RESERVES_SPACE = re.compile(r"^\s*\.(bss|l?comm|space|zero|skip|fill|incbin)\b", re.MULTILINE)


def operands(words: list[str]) -> Iterator[str]:
    """The words of a compiler's command that are neither flags nor their values."""
    for previous, word in itertools.pairwise(words):
        if not word.startswith("-") and previous not in _WITH_VALUE:
            yield word


def unknown_flags(words: list[str]) -> Iterator[str]:
    for previous, word in itertools.pairwise(words):
        if _SHELL_CODE.search(word) and not word.startswith("-Wl,-rpath"):
            yield word
        elif previous in _WITH_VALUE or word in _WITH_VALUE or not word.startswith("-"):
            continue
        elif not _USUAL_FLAGS.fullmatch(word) and not re.fullmatch(_UNDERSTOOD_FLAGS, word, re.VERBOSE):
            yield word


def unknown_program(command: str) -> str | None:
    """The program of a command that is not the compiler's, if it may make or change a source or an object."""
    words = command.split()
    if not words or words[0].startswith("#"):
        return None
    writes = re.search(r">(?!&|\s*/dev/null)", re.sub(r"\"[^\"]*\"|'[^']*'", "", command))
    if writes or not _HARMLESS_PROGRAMS.fullmatch(words[0]):
        return words[0]
    return None


def reserves_space(assembly: str) -> bool:
    return _RESERVES_SPACE.search(assembly) is not None

"""Finds out from its files what a build of llama.cpp does with memory, without running it."""

import mmap
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from devprof.formats import elf
from devprof.formats.symbols import symbols_of

# The programs that complete a prompt and end. `llama-cli` did that until it became a chat in December 2025.
PROGRAMS = ("llama-completion", "llama-cli")
_OWN_LIBRARY = re.compile(r"lib(ggml|llama|mtmd)")
# ggml has a function for each feature of the CPU, which returns 0 if the build lacks the kernels for it.
_FEATURE_FUNCTIONS = {
    "ggml_cpu_has_avx2": "avx2",
    "ggml_cpu_has_avx512": "avx512f",
    "ggml_cpu_has_amx_int8": "amx_int8",
    "ggml_cpu_has_dotprod": "asimddp",
}
# `xor eax, eax` or `mov eax, 0` on x86-64, and `mov w0, #0` on AArch64.
_RETURNS_ZERO = re.compile(rb"\x31\xc0|\xb8\0\0\0\0|\0\0\x80\x52")
# The help of --flash-attn, from when it was a switch that is off by default.
_OLD_HELP = b"enable Flash Attention (default"
_RECENT_FLAG = b"--load-mode"


class LlamaBuild(NamedTuple):
    """The facts about a build that decide its memory. The defaults are those of the makers' releases.

    It has no kernels for the CPU features that it `lacks`. One that `is_old` is from before September 2025: it has
    flash attention off by default, and keeps room for 65,536 nodes in its graph. One that `is_recent` has the
    attention mask in float16 alone, and others in float32 too.
    """

    is_known: bool = False
    lacks: frozenset[str] = frozenset()
    uses_blas: bool = False
    is_old: bool = False
    is_recent: bool = True


def backends(program: Path) -> list[Path]:
    """Returns the backends for the CPU that lie beside a program. ggml chooses among them when it starts."""
    folder = program.resolve().parent
    return sorted([*folder.glob("libggml-cpu-*.so"), *folder.glob("libggml-cpu.so"), *folder.glob("libggml-blas.so")])


def _linked_files(program: Path) -> list[Path]:
    """Returns a program with those of llama.cpp's own libraries that it links, as far as they can be found."""
    needs, origin = elf.needs_of(program), str(program.resolve().parent)
    folders = [re.sub(r"\$\{?ORIGIN\}?", lambda _: origin, folder) for folder in needs.search_path]
    folders += [origin, f"{origin}/../lib", f"{origin}/../lib/{needs.abi.isa.triplet if needs.abi.isa else ''}"]
    files, names = [program], list(needs.libraries)
    for name in filter(_OWN_LIBRARY.match, names):
        if path := next((Path(folder, name) for folder in folders if os.path.isfile(Path(folder, name))), None):
            files.append(path)
            names += [needed for needed in elf.needed_by_library(path) if needed not in names]
    return files


def _holds(path: Path, text: bytes) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(text) >= 0


def _features_left_out(path: Path) -> Iterator[str]:
    table = symbols_of(path)
    with path.open("rb") as file:
        for function in table.functions:
            offset = table.offset_of(function.start) if function.name in _FEATURE_FUNCTIONS else None
            if offset and _RETURNS_ZERO.search(os.pread(file.fileno(), function.end - function.start, offset)):
                yield _FEATURE_FUNCTIONS[function.name]


def inspect_build(program: Path | None) -> LlamaBuild:
    """Returns what a program's files tell. Nothing is known of a script, or of a program that is only on the board."""
    if program is None or not elf.is_elf(program):
        return LlamaBuild()
    linked, beside = _linked_files(program), backends(program)
    kernels = [path for path in (*linked, *beside) if path.name.startswith("libggml-cpu.")]
    return LlamaBuild(
        is_known=True,
        lacks=frozenset(_features_left_out(kernels[0] if kernels else program)),
        uses_blas=any(path.name.startswith("libggml-blas") for path in (*linked, *beside)),
        is_old=any(_holds(path, _OLD_HELP) for path in linked),
        is_recent=any(_holds(path, _RECENT_FLAG) for path in linked),
    )

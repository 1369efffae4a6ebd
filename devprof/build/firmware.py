"""Builds the code in `firmware_hooks/`."""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

from devprof.base.files import file_sha256
from devprof.base.folders import cache_dir, cache_key, shipped
from devprof.base.locks import locked
from devprof.base.tools import run_tool
from devprof.build.toolchain import Toolchain
from devprof.errors import BuildError
from devprof.formats.elf import HOOKS_SECTION
from devprof.target.arch import AARCH64, abi_of_file, without_float_abi

WARNINGS = ("-Wall", "-Wextra")
_C_FLAGS = (
    *("-std=gnu11", "-D_GNU_SOURCE", "-U_FORTIFY_SOURCE", "-U_FILE_OFFSET_BITS", "-U_TIME_BITS", "-g0", "-Os"),
    *("-ffreestanding", "-fno-stack-protector", "-fomit-frame-pointer", "-fvisibility=hidden", "-fno-strict-aliasing"),
    "-nostdlib",
)
# Loadable on kernels with 16 or 64 KiB pages.
_ANY_PAGE_SIZE = "-Wl,-z,max-page-size=65536,-z,noseparate-code"
_HOOK_SOURCES = ("hooks/*.c", "arch/*.c", "common/*.c")
# Every allocation passes through these; the rest is built for size.
_HOT_FILES = ("allocator.c", "blocks.c", "stacks.c", "python_frames.c", "python_objects.c")
_WRAPPED = (
    "malloc free calloc realloc reallocarray memalign valloc pvalloc aligned_alloc posix_memalign strdup strndup "
    "mmap mmap64 munmap mremap madvise ioctl __ioctl_time64"
)


def source_folder() -> Path:
    """Returns the path of `firmware_hooks/`."""
    return shipped("firmware_hooks")


def _sources(*patterns: str) -> list[Path]:
    return [path for pattern in patterns for path in sorted(source_folder().glob(pattern))]


@functools.cache
def version() -> str:
    """Returns a hash of all the board code's sources, in whatever folder, and of how they are built."""
    return cache_key([file_sha256(path) for path in (*_sources("**/*.[ch]*"), Path(__file__))])


def header_version() -> str:
    """Returns a hash of the headers that a project's objects are compiled with."""
    return cache_key([path.read_bytes() for path in _sources("project/devprof/*", "include/*")])


def _cached(toolchain: Toolchain, name: str, make: Callable[[Path], object], *variant: object) -> Path:
    """Returns the cached file of that name, after having `make` write it if it is not there."""
    path = cache_dir() / "firmware" / cache_key(toolchain.identity, version(), *variant) / name
    if not path.exists():
        with locked(path.with_name(name + ".lock")), tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            if not path.exists():
                make(Path(scratch) / name)
                abi = abi_of_file(Path(scratch) / name)
                if abi is None or abi.isa != toolchain.isa:
                    built = abi.name if abi else "no ELF system"
                    raise BuildError(
                        f"{toolchain.cc[0]} builds for {built}, not {toolchain.isa.machine}.",
                        "Correct the target's toolchain.",
                    )
                (Path(scratch) / name).replace(path)
    return path


def _compiler(toolchain: Toolchain) -> list[str | Path]:
    """Returns the command that compiles code without a C library."""
    command: list[str | Path] = [*toolchain.cc, *_C_FLAGS, *WARNINGS]
    if "clang" not in toolchain.version:
        # GCC would turn the loops in memcpy and memset into calls to themselves.
        command += ["-fno-tree-loop-distribute-patterns", "-fno-reorder-functions", "-fno-merge-constants"]
    # GCC 10 on calls libgcc for atomics, and that needs the C library.
    if (
        toolchain.isa == AARCH64
        and run_tool([*toolchain.cc, "-mno-outline-atomics", "-E", "-xc", "/dev/null"]).returncode == 0
    ):
        command.append("-mno-outline-atomics")
    return command


def _static_program(toolchain: Toolchain, name: str, pattern: str) -> Path:
    """Returns a small program that needs no C library, made of the sources that match `pattern` and the common ones."""

    def make(output: Path) -> None:
        flags = ["-static", "-fno-pie", "-no-pie", "-s", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables"]
        flags += ["-ffunction-sections", "-Wl,--gc-sections,--build-id=none", _ANY_PAGE_SIZE]
        flags.append("-Wl,-z,norelro,-z,common-page-size=64")  # or the file is padded to a whole page before its data
        if toolchain.isa == AARCH64:  # an address then takes one instruction; code and data must fit in 1 MiB
            flags.append("-mcmodel=tiny")
        sources = _sources(pattern, "common/*.c")
        toolchain.run([*_compiler(toolchain), *flags, *sources, "-lgcc", "-o", output], f"build the {name}")

    return _cached(toolchain, name, make)


def agent(toolchain: Toolchain) -> Path:
    """Returns the agent, a small static program."""
    return _static_program(toolchain, "agent", "agent/*.c")


def reseeder(toolchain: Toolchain) -> Path:
    """Returns the program that gives a virtual board's kernel a new random seed."""
    return _static_program(toolchain, "reseeder", "virtual/reseed.c")


def _compile_hooks(toolchain: Toolchain, sources: list[Path], flags: list[str], folder: Path) -> list[Path]:
    # Unwind tables, because each stack is walked through the hooks, and std::bad_alloc is thrown through them.
    command = [*_compiler(toolchain), "-fPIC", "-funwind-tables", *flags, "-c"]
    # Hooks pass on more words than their callers gave. A tail call would write those back into the caller's frame, over
    # whatever another thread has stored there meanwhile.
    cold = [path for path in sources if path.name not in _HOT_FILES]
    toolchain.run([*command, "-fno-optimize-sibling-calls", *cold], "build the hooks", folder)
    toolchain.run([*command, "-O2", *(path for path in sources if path.name in _HOT_FILES)], "build the hooks", folder)
    return sorted(folder.glob("*.o"))


def preload_library(toolchain: Toolchain, *, other_allocators: bool = False) -> Path:
    """Returns the hooks as a library for LD_PRELOAD.

    It names no other library, no symbol version and no float ABI, so every process of a job can load it.
    """

    def make(output: Path) -> None:
        macros = ["-DDP_PRELOAD", "-ffunction-sections"]
        if other_allocators:
            macros.append("-DDP_OTHER_ALLOCATORS")
        objects = _compile_hooks(toolchain, _sources(*_HOOK_SOURCES), macros, output.parent)
        # uClibc-ng's loader may know only the older kind of hash table. RELRO would pad the file by up to 64 KiB.
        flags = [
            "-shared",
            "-s",
            "-Wl,-z,now,-z,norelro,--eh-frame-hdr,--gc-sections,--hash-style=both",
            _ANY_PAGE_SIZE,
        ]
        toolchain.run([*toolchain.cc, "-nostdlib", *flags, *objects, "-lgcc", "-o", output], "link the hooks")
        # No function that the hooks define or call takes a float, so they suit both of ARM's conventions.
        output.write_bytes(without_float_abi(output.read_bytes()))

    return _cached(toolchain, "devprof-hooks.so", make, other_allocators)


def link_arguments(toolchain: Toolchain, *, static: bool) -> list[str]:
    """Returns the arguments that link the hooks into a project."""

    def make(output: Path) -> None:
        sources = [path for path in _sources(*_HOOK_SOURCES, "project/*.c") if path.name != "freestanding.c"]
        objects = _compile_hooks(toolchain, sources, ["-DDP_STATIC"] if static else [], output.parent)
        toolchain.run([*toolchain.cc, "-nostdlib", "-r", *objects, "-o", output], "link the hooks")
        # Sections of their own let the ledger tell the hooks from the program, even once it is stripped.
        names = {".text": HOOKS_SECTION, ".rodata": "devprof_rodata", ".data": "devprof_data", ".bss": "devprof_bss"}
        renames = [f"--rename-section={old}={new}" for old, new in names.items()]
        toolchain.run([toolchain.tool("objcopy"), *renames, output], "prepare the hooks")

    arguments = [str(_cached(toolchain, "hooks.o", make, static))]
    if not static:
        return [*arguments, "-ldl"]
    size = "m" if toolchain.isa.pointer_bytes == 8 else "j"
    operators = [f"_Zn{kind}{size}{rest}" for kind in "wa" for rest in ("", "RKSt9nothrow_t", "St11align_val_t")]
    # A static link gets no index of its unwind tables unless it asks.
    return [
        *arguments,
        "-static",
        "-Wl,--eh-frame-hdr," + ",".join(f"--wrap={name}" for name in _WRAPPED.split() + operators),
    ]


def baseline_program(toolchain: Toolchain, *, openmp: bool, static: bool) -> Path:
    """Returns an empty C++ program with the hooks linked in, which shows what the runtimes alone cost."""

    def make(output: Path) -> None:
        flags = ["-O2", "-s", "-pthread", *WARNINGS, *link_arguments(toolchain, static=static)]
        if openmp:
            flags.append("-fopenmp")
        toolchain.run(
            [*toolchain.cxx, source_folder() / "baseline.cpp", *flags, "-o", output], "build the empty program"
        )

    return _cached(toolchain, "baseline", make, openmp, static)


def model_runner(toolchain: Toolchain, engine: str) -> Path:
    """Returns the program that runs a model file on an engine.

    It keeps its symbols, and a frame for each function, by which the ledger tells a block's phase.
    """

    def make(output: Path) -> None:
        flags = ["-std=gnu11", "-D_GNU_SOURCE", "-D_FILE_OFFSET_BITS=64", "-O1", "-g", "-funwind-tables", "-fPIE"]
        flags += ["-pie", "-fno-optimize-sibling-calls", *WARNINGS, _ANY_PAGE_SIZE]
        sources = _sources("runner/*.c", f"runner/engines/{engine}.c")
        toolchain.run([*toolchain.cc, *flags, *sources, "-ldl", "-lm", "-o", output], "build the model's runner")

    return _cached(toolchain, f"devprof-{engine}", make)


def stripped(toolchain: Toolchain, program: Path, digest: str) -> Path:
    """Returns a copy of a prebuilt program without its symbols, or the program itself if strip refuses it."""
    copy = cache_dir() / "programs" / digest[:16] / "stripped"
    with locked(copy.with_name("lock")):
        draft = copy.with_name("draft")
        if not copy.exists() and run_tool([toolchain.tool("strip"), "-o", draft, program]).returncode == 0:
            draft.replace(copy)
    return copy if copy.exists() else program

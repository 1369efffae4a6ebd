"""A generated Blueoil project, whose source is read once for each variant and then cached."""

import contextlib
import functools
import hashlib
import os
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from devprof.base.files import write_atomically
from devprof.base.folders import cache_dir, cache_key
from devprof.build.recipe import Recipe, Variant
from devprof.engines.blueoil.project.files import source_files
from devprof.errors import InputError

if TYPE_CHECKING:
    from devprof.engines.blueoil.cpp.program import CppProgram
    from devprof.engines.blueoil.reader.makefile import DryRun
    from devprof.engines.blueoil.reader.summarise import Reading
    from devprof.engines.blueoil.reader.trace import Trace

T = TypeVar("T")

# The parts of devprof that decide what a cached reading holds, be it a figure, a field or a message.
_READER_FOLDERS = (
    "engines/blueoil/cpp",
    "engines/blueoil/example/tinynet.prj/include",
    "engines/blueoil/example/tinynet.prj/src/func",  # its kernels are recognised by their text
    "engines/blueoil/instrumentation",
    "engines/blueoil/project",
    "engines/blueoil/reader",
    "engines/blueoil/shrink/planning",
    "engines/simulation/arena",
    "model",
)
_READER_FILES = (
    "base/files.py",
    "base/ranges.py",
    "base/text.py",
    "base/tools.py",
    "base/units.py",
    "build/recipe.py",
    "engines/blueoil/example/__init__.py",
    "engines/blueoil/predict.py",
    "engines/simulation/malloc.py",
    "engines/simulation/tolerance.py",
    "errors.py",
    "target/arch.py",
)


def reader_sources() -> list[Path]:
    """Returns devprof's own files on which a cached reading depends. Every estimate reads them all."""
    package = Path(__file__).parents[3]
    found = [package / name for name in _READER_FILES]
    for folder in _READER_FOLDERS:
        for at, _, names in os.walk(package / folder):
            parent = Path(at)
            found += [parent / name for name in names if name.endswith((".py", ".txt", ".cpp", ".h"))]
    return sorted(found, key=str)


@functools.cache
def _reader_version() -> str:
    """Returns a hash of the code that makes a reading, so that cached ones are void once it changes."""
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in reader_sources())).hexdigest()


class BlueoilProject:
    """A project's files, and what its Makefile and its source say for each variant."""

    def __init__(self, root: Path, name: str = "") -> None:
        self.root = root.resolve()
        self.name = name
        self._lock = threading.RLock()
        self._dry_runs: dict[Variant, DryRun] = {}
        self._programs: dict[Variant, CppProgram] = {}

    @functools.cached_property
    def _files(self) -> dict[str, Path]:
        return source_files(self.root)

    def files(self) -> Mapping[str, Path]:
        return self._files

    @functools.cached_property
    def _state(self) -> str:
        stats = [(name, path.stat()) for name, path in self._files.items()]
        return cache_key(_reader_version(), [(n, s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino) for n, s in stats])

    def cached(self, key: tuple[object, ...], kind: type[T], read: Callable[[], T]) -> T:
        """Returns what `read` gave for this key, and calls it again only if the project or devprof has changed."""
        path = cache_dir() / "readings" / cache_key(self.root, key)
        with self._lock:
            with contextlib.suppress(OSError, ValueError):
                state, _, data = path.read_bytes().partition(b"\n")
                if state == self._state.encode():
                    return msgspec.msgpack.decode(data, type=kind)
            try:
                value = read()
            except RecursionError:
                raise InputError(f"The source in {self.root} nests too deeply to read.", "Simplify it.") from None
            if not self._read_outside_headers():
                with contextlib.suppress(OSError):
                    write_atomically(path, self._state.encode() + b"\n" + msgspec.msgpack.encode(value))
            return value

    def _read_outside_headers(self) -> bool:
        """Whether a header outside the project was read. Those are not watched, so such a reading is not cached."""
        names = (name for program in self._programs.values() for name, _ in program.documents)
        return any(name.startswith(("/", "..")) for name in names)

    def _dry_run(self, variant: Variant) -> "DryRun":
        from devprof.engines.blueoil.reader.makefile import dry_run

        if variant not in self._dry_runs:
            self._dry_runs[variant] = dry_run(self.root, self._files, variant)
        return self._dry_runs[variant]

    def _trace(self, variant: Variant, threads: int, cores: int | None, *, run: bool = True) -> "Trace":
        from devprof.engines.blueoil.cpp.conditions import evaluate_condition
        from devprof.engines.blueoil.cpp.program import CppProgram
        from devprof.engines.blueoil.reader import trace

        if variant not in self._programs:
            self._programs[variant] = CppProgram(self.root, self._dry_run(variant).compilations, evaluate_condition)
        traced = trace.set_up(self._programs[variant], self.root, variant.arch, threads, cores)
        if run:
            trace.follow_run(traced)
        return traced

    def recipe(self, variant: Variant) -> Recipe:
        return self.cached(("recipe", variant), Recipe, lambda: self._dry_run(variant).recipe)

    def read(self, variant: Variant, threads: int, cores: int | None) -> "Reading":
        """Reads the source for one variant and thread count, without the cache."""
        from devprof.engines.blueoil.reader.summarise import Reading, summarise

        with self._lock:
            more = traced = self._trace(variant, threads, cores)
            if traced.interpreter.asked_for_threads:
                more = self._trace(variant, threads + 1, cores, run=False)
            build = self._dry_run(variant)
            return Reading(variant.arch, threads, build, traced, summarise(traced, more, build, threads))

    def instrumented(self, variant: Variant, *, detailed: bool) -> Mapping[str, bytes]:
        """Returns the files that differ in the build that is measured, by relative path."""

        def read() -> dict[str, bytes]:
            from devprof.engines.blueoil.instrumentation.hook_calls import instrument, with_missing_includes

            if variant.library:
                return with_missing_includes(self._trace(variant, 0, None))
            # With the thread count unknown, both sides of any test of it are marked.
            return instrument(self._trace(variant, 0, None), detailed=detailed)

        return self.cached(("instrumented", variant, detailed), dict[str, bytes], read)

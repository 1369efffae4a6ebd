"""A generated Blueoil project, read once for each variant and remembered in the cache."""

import contextlib
import functools
import hashlib
import inspect
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from devprof.base.files import write_atomically
from devprof.base.folders import cache_dir, cache_key
from devprof.build.recipe import Recipe, Variant
from devprof.engines.blueoil.reader.summary import SourceSummary
from devprof.errors import InputError
from devprof.model import Buffer, Finding, Saving
from devprof.target.arch import Arch

if TYPE_CHECKING:
    from devprof.engines.blueoil.cpp.program import CppProgram
    from devprof.engines.blueoil.reader.makefile import DryRun
    from devprof.engines.blueoil.reader.trace import Trace
    from devprof.engines.blueoil.shrink.planning.outline import Outline

T = TypeVar("T")

_PRODUCTS = re.compile(r"\.(o|d|elf|pyc|diff|npy|pb)$|^lib(dlk)?_\w+\.(a|so)$")
_MOST_FILES = 100_000


def reader_sources() -> list[Path]:
    """devprof's own files on which a cached reading depends: this folder, the planner, and its types."""
    others = [Path(inspect.getfile(kind)) for kind in (Buffer, Finding, Saving, Recipe, Arch)]
    folder = Path(__file__).parent.parent
    planner = (folder.with_name("simulation") / "arena").glob("*.py")
    own = [Path(at, name) for at, _, names in os.walk(folder) for name in names if name.endswith((".py", ".txt"))]
    return sorted([*own, *planner, *others], key=str)


@functools.cache
def _reader_version() -> str:
    """Cached readings are void once the code that made them changes."""
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in reader_sources())).hexdigest()


def all_files(root: Path) -> Iterator[tuple[str, Path]]:
    """Every file but those of hidden folders and run folders, by its name. Links are followed, each folder once."""
    visited = set()
    for folder, folders, names in os.walk(root, followlinks=True):
        real = os.path.realpath(folder)
        if real in visited or {"run.json", "result.json"} <= set(names):
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        inside, parent = os.path.relpath(folder, root), Path(folder)
        prefix = "" if inside == "." else inside + "/"
        for name in sorted(names):
            path = parent / name
            if os.path.isfile(path):
                yield prefix + name, path


def _source_files(root: Path) -> dict[str, Path]:
    """Without data, and the products of builds."""
    found = {}
    for name, path in all_files(root):
        if not _PRODUCTS.search(path.name):
            found[name] = path
        if len(found) > _MOST_FILES:
            raise InputError(f"{root} holds over {_MOST_FILES:,} files.", "Move data sets out of the project.")
    return found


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
        return _source_files(self.root)

    def files(self) -> Mapping[str, Path]:
        return self._files

    @functools.cached_property
    def _state(self) -> str:
        stats = [(name, path.stat()) for name, path in self._files.items()]
        return cache_key(_reader_version(), [(n, s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino) for n, s in stats])

    def cached(self, key: tuple[object, ...], kind: type[T], read: Callable[[], T]) -> T:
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
        """Headers outside the project are not watched, so a reading that used one cannot be kept."""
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

    def _read(self, variant: Variant, threads: int, cores: int | None) -> tuple["Trace", SourceSummary]:
        from devprof.engines.blueoil.reader.summarise import summarise

        more = traced = self._trace(variant, threads, cores)
        if traced.interpreter.asked_for_threads:
            more = self._trace(variant, threads + 1, cores, run=False)
        return traced, summarise(traced, more, self._dry_run(variant), threads)

    def summary(self, variant: Variant, threads: int, cores: int | None) -> SourceSummary:
        def read() -> SourceSummary:
            from devprof.engines.blueoil.shrink.planning.advice import with_advice
            from devprof.engines.blueoil.shrink.planning.outline import CannotShrink
            from devprof.engines.blueoil.shrink.planning.outline_reader import read_outline

            traced, summary = self._read(variant, threads, cores)
            try:
                outline = read_outline(traced, summary, self._dry_run(variant), variant.arch.name, threads)
            except CannotShrink:
                return summary
            return with_advice(summary, outline)

        return self.cached(("survey", variant, threads, cores), SourceSummary, read)

    def outline(self, variant: Variant, threads: int, cores: int | None) -> "Outline":
        """What shrinking works from. Raises CannotShrink."""
        from devprof.engines.blueoil.shrink.planning.outline_reader import read_outline

        with self._lock:
            traced, summary = self._read(variant, threads, cores)
            return read_outline(traced, summary, self._dry_run(variant), variant.arch.name, threads)

    def instrumented(self, variant: Variant, *, detailed: bool) -> Mapping[str, bytes]:
        def read() -> dict[str, bytes]:
            from devprof.engines.blueoil.instrumentation.hook_calls import instrument, with_missing_includes

            if variant.library:
                return with_missing_includes(self._trace(variant, 0, None))
            # With the thread count unknown, both sides of any test of it are marked.
            return instrument(self._trace(variant, 0, None), detailed=detailed)

        return self.cached(("instrumented", variant, detailed), dict[str, bytes], read)

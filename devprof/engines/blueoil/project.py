"""A generated Blueoil project, read once for each variant and remembered in the cache."""

import functools
import os
import re
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from devprof.base.files import write_atomically
from devprof.base.folders import cache_dir, cache_key
from devprof.engines.interface import Recipe, Survey, Variant
from devprof.errors import InputError

if TYPE_CHECKING:
    from devprof.engines.blueoil.cpp.program import Program
    from devprof.engines.blueoil.makefile import DryRun
    from devprof.engines.blueoil.trace import Trace

T = TypeVar("T")

_PRODUCTS = re.compile(r"\.(o|d|elf|pyc|diff|npy|pb)$|^lib(dlk)?_\w+\.(a|so)$")
_MOST_FILES = 100_000
_PACKAGE = Path(__file__).resolve().parents[2]


@functools.cache
def _reader_version() -> str:
    """Cached readings are void once the code that made them changes."""
    files = [*_PACKAGE.glob("engines/blueoil/**/*.py"), *_PACKAGE.glob("engines/*.py"), _PACKAGE / "model.py"]
    return cache_key([path.read_bytes() for path in sorted(files)])


class BlueoilProject:
    dump_folder = "debug"

    def __init__(self, root: Path, name: str | None = None) -> None:
        self.root = root.resolve()
        self.name = name or self.root.name.removesuffix(".prj")
        self._lock = threading.RLock()
        self._dry_runs: dict[Variant, DryRun] = {}
        self._programs: dict[Variant, Program] = {}
        has_makefile = any((self.root / name).is_file() for name in ("GNUmakefile", "makefile", "Makefile"))
        if not has_makefile or not (self.root / "src/network.cpp").is_file():
            inner = next(self.root.glob("*.prj"), None)
            raise InputError(
                f"{root} is not a project: it has no {'src/network.cpp' if has_makefile else 'Makefile'}.",
                f"Did you mean {root / inner.name}?" if inner else "Give the NAME.prj folder that Blueoil generated.",
            )

    @functools.cached_property
    def _files(self) -> dict[str, Path]:
        found, visited = {}, set()
        for folder, folders, names in os.walk(self.root, followlinks=True):
            real = os.path.realpath(folder)
            is_run = "run.json" in names and "result.json" in names
            folders[:] = [] if real in visited or is_run else sorted(name for name in folders if name[0] != ".")
            if real in visited or is_run:
                continue
            visited.add(real)
            for name in sorted(names):
                path = os.path.join(folder, name)
                if not _PRODUCTS.search(name) and os.path.isfile(path):
                    found[os.path.relpath(path, self.root)] = Path(path)
            if len(found) > _MOST_FILES:
                raise InputError(f"{self.root} holds over {_MOST_FILES:,} files.", "Move data sets out of the project.")
        return found

    def files(self) -> Mapping[str, Path]:
        return self._files

    @functools.cached_property
    def _state(self) -> str:
        stats = [(name, path.stat()) for name, path in self._files.items()]
        return cache_key(_reader_version(), [(n, s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino) for n, s in stats])

    def _remembered(self, key: tuple[object, ...], kind: type[T], read: Callable[[], T]) -> T:
        path = cache_dir() / "readings" / cache_key(self.root, key)
        with self._lock:
            try:
                state, _, data = path.read_bytes().partition(b"\n")
                if state.decode() == self._state:
                    return msgspec.msgpack.decode(data, type=kind)
            except (OSError, ValueError):
                pass
            try:
                value = read()
            except RecursionError:
                raise InputError(f"The source in {self.root} nests too deeply to read.", "Simplify it.") from None
            # Headers outside the project are not watched, so a reading that used one is not kept.
            if not any(n.startswith(("/", "..")) for p in self._programs.values() for n, _ in p.documents):
                try:
                    write_atomically(path, self._state.encode() + b"\n" + msgspec.msgpack.encode(value))
                except OSError:
                    return value
            return value

    def _dry_run(self, variant: Variant) -> "DryRun":
        from devprof.engines.blueoil.makefile import dry_run

        if variant not in self._dry_runs:
            self._dry_runs[variant] = dry_run(self.root, self._files, variant.arch, variant.flags)
        return self._dry_runs[variant]

    def _trace(self, variant: Variant, threads: int, cores: int | None, *, run: bool = True) -> "Trace":
        from devprof.engines.blueoil import trace
        from devprof.engines.blueoil.cpp.conditions import evaluate_condition
        from devprof.engines.blueoil.cpp.program import Program

        if variant not in self._programs:
            self._programs[variant] = Program(self.root, self._dry_run(variant).compilations, evaluate_condition)
        traced = trace.set_up(self._programs[variant], self.root, variant.arch, threads, cores)
        if run:
            trace.follow_run(traced)
        return traced

    def recipe(self, variant: Variant) -> Recipe:
        return self._remembered(("recipe", variant), Recipe, lambda: self._dry_run(variant).recipe)

    def survey(self, variant: Variant, threads: int, cores: int | None) -> Survey:
        def read() -> Survey:
            from devprof.engines.blueoil.survey import summarise

            openmp = "-fopenmp" in self._dry_run(variant).recipe.flags
            more = self._trace(variant, threads + 1, cores, run=False)
            return summarise(self._trace(variant, threads, cores), more, openmp)

        return self._remembered(("survey", variant, threads, cores), Survey, read)

    def instrumented(self, variant: Variant, *, detailed: bool) -> Mapping[str, bytes]:
        def read() -> dict[str, bytes]:
            from devprof.engines.blueoil.instrument import instrument

            # With the thread count unknown, both sides of any test of it are marked.
            return instrument(self._trace(variant, 0, None), detailed=detailed)

        return self._remembered(("instrumented", variant, detailed), dict[str, bytes], read)

    def sample(self) -> tuple[Path, Path] | None:
        pair = (self.root / "sample/input.npy", self.root / "sample/expected.npy")
        return pair if all(path.is_file() for path in pair) else None

"""What the build needs to know of a project that has a Makefile of its own."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from devprof.target.arch import Arch

LibraryKind = Literal["static", "shared"]


class Recipe(NamedTuple):
    """How to build with make: its arguments, and the program that it leaves. `sources` are relative paths."""

    arguments: tuple[str, ...]
    program: str
    sources: tuple[str, ...]
    flags: tuple[str, ...]


class Variant(NamedTuple):
    """An architecture, and the user's own compiler flags, which may define macros. A `library` gets no hooks."""

    arch: Arch
    flags: tuple[str, ...] = ()
    library: LibraryKind | None = None


class MakeProject(Protocol):
    root: Path
    name: str

    def files(self) -> Mapping[str, Path]:
        """The files that a build may need, by relative path; no products of earlier builds."""

    def recipe(self, variant: Variant) -> Recipe: ...

    def instrumented(self, variant: Variant, *, detailed: bool) -> Mapping[str, bytes]:
        """The files that differ in the private copy. Without `detailed`, only the phases are marked.

        Those of a library have no more than they need in order to compile.
        """

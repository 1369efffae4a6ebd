"""What the build needs to know of a project that has a Makefile of its own."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from devprof.target.arch import Arch

LibraryKind = Literal["static", "shared"]


class Recipe(NamedTuple):
    """How to build with make: its arguments, and the program that it leaves. `sources` are relative paths.

    `commands` has the compiler's arguments for each source, and `linked` the other libraries that the link names.
    """

    arguments: tuple[str, ...]
    program: str
    sources: tuple[str, ...]
    flags: tuple[str, ...]
    commands: tuple[tuple[str, ...], ...] = ()
    linked: tuple[str, ...] = ()

    def shares_objects_with(self, other: "Recipe") -> bool:
        """Says whether every source that both compile is compiled by the same command."""
        theirs = dict(zip(other.sources, other.commands, strict=True))
        return all(theirs.get(source, own) == own for source, own in zip(self.sources, self.commands, strict=True))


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

"""What devprof needs to know about a network's source, whichever runtime generated it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

from devprof.model import Activations, Buffer, Layer, Unresolved, Value
from devprof.target.arch import Arch


class Term(Value, frozen=True, kw_only=True):
    """One amount that the program's own announcement adds up, and the text that it was written with."""

    bytes: int
    source: str


class Survey(Value, frozen=True, kw_only=True):
    """What the source says for one architecture and thread count. `buffers` are in allocation order."""

    buffers: tuple[Buffer, ...] = ()
    layers: tuple[Layer, ...] = ()
    unresolved: tuple[Unresolved, ...] = ()
    activations: Activations | None = None
    temporary_bytes: int = 0
    weights: dict[str, int] = {}
    static_bytes: int = 0
    # The length of the code that is compiled, without comments, blanks and tables of numbers.
    source_bytes: int = 0
    harness_bytes: int = 0
    uses_openmp: bool = False
    announcement: tuple[Term, ...] | None = None
    announcement_site: str | None = None
    # The names under which a debug build dumps its layers, in execution order.
    dumps: tuple[str, ...] = ()
    input_shape: tuple[int, ...] | None = None
    output_shape: tuple[int, ...] | None = None


class Recipe(NamedTuple):
    """How to build with make: its arguments, and the program that it leaves. `sources` are relative paths."""

    arguments: tuple[str, ...]
    program: str
    sources: tuple[str, ...]
    flags: tuple[str, ...]


class Variant(NamedTuple):
    """An architecture, and the user's own compiler flags, which may define macros."""

    arch: Arch
    flags: tuple[str, ...] = ()


class Dialect(NamedTuple):
    """How to read a program's output. Group 1 of `announcement` is a number of `unit` bytes.

    `digits` are its significant digits, if trailing zeros are left out. Group 1 of `comparison`
    is "failed" if the output was wrong; `rejection` matches a complaint about the input files.
    """

    announcement: re.Pattern[str]
    unit: int
    digits: int | None = None
    comparison: re.Pattern[str] | None = None
    comparison_detail: re.Pattern[str] | None = None
    rejection: re.Pattern[str] | None = None


class Project(Protocol):
    root: Path
    name: str
    # Where a debug build writes its layer dumps, relative to its working folder.
    dump_folder: str

    def files(self) -> Mapping[str, Path]:
        """The files that a build may need, by relative path; no products of earlier builds."""

    def recipe(self, variant: Variant) -> Recipe: ...

    def survey(self, variant: Variant, threads: int, cores: int | None) -> Survey: ...

    def instrumented(self, variant: Variant, *, detailed: bool) -> Mapping[str, bytes]:
        """The files that differ in the private copy. Without `detailed`, only the phases are marked."""

    def sample(self) -> tuple[Path, Path] | None:
        """An input and its expected output, if the project comes with them."""

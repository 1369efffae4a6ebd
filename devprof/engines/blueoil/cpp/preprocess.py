"""Follows includes and conditionals. Each file keeps its own text, and a way back to its source offsets."""

import bisect
import operator
import os
import re
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from devprof.engines.blueoil.cpp import system
from devprof.engines.blueoil.cpp.macros import Expander, Macro, parse_definition
from devprof.engines.blueoil.cpp.source import CONDITIONALS, Piece, SourceFile, identifiers
from devprof.errors import InputError

_MOST_INCLUDE_DEPTH = 100
_MOST_INCLUDES = 50_000
_HEADER_NAME = re.compile(r'(["<])([^">\0]+)')
_DEFINED = re.compile(r"\bdefined\s*(?:\(\s*(\w+)\s*\)|(\w+))")
_TAKES_MEMORY = re.compile(r"\b(num_threads|\w*private|push_macro|pop_macro)\s*\(|reduction.*\[")
# Reserved names that are known to be undefined unless the target defines them.
_DECIDED = re.compile(
    r"__(x86_64|amd64|i386|arm|aarch64|SSE2|LP64|APPLE|CYGWIN|ANDROID|MINGW32)(__)?$"
    r"|_OPENMP|_WIN\d+|_MSC_VER|_M_\w+|__cpp_lib_byte|\w*_H(PP)?(_INCLUDED)?_*$"
)
# These are known as well, for as long as each flag that chooses a CPU is.
_CPU_FEATURES = re.compile(r"__(ARM_NEON|AVX\w*|FMA)(__)?$")
# Whichever compiler is used defines these, with a value of its own.
_VERSIONS = frozenset({"__GNUC__"})


class Compilation(Struct, frozen=True):
    """One run of the compiler: the source file, and what its flags define, search and include first.

    Unless `cpu_is_known`, a flag may have defined the macro of any feature of a CPU.
    """

    source: str
    macros: dict[str, Macro]
    include_folders: tuple[str, ...]
    forced_includes: tuple[str, ...] = ()
    cpu_is_known: bool = True


class Span(Struct, frozen=True):
    """A stretch of preprocessed text, from `at`, that came from [start, end) of the file."""

    at: int
    start: int
    end: int
    expanded: bool


_START_OF_SPAN = operator.attrgetter("at")


class FileView:
    """A file as one translation unit sees it: the active code, with macros expanded."""

    def __init__(self, file: SourceFile) -> None:
        self.file = file
        self.text = ""
        self.spans: list[Span] = []
        self.parallel_at: set[int] = set()
        self._parts: list[str] = []
        self._length = 0

    def add(self, text: str, start: int, end: int) -> None:
        """Appends the file's own text from [start, end)."""
        self.spans.append(Span(self._length, start, end, expanded=False))
        self._append(text)

    def add_expansion(self, text: str, start: int, end: int) -> None:
        """Appends what the macro at [start, end) stands for, with blanks that keep it apart from its neighbours."""
        self.spans.append(Span(self._length + 1, start, end, expanded=True))
        self._append(f" {text} ")

    def _append(self, text: str) -> None:
        self._parts.append(text)
        self._length += len(text)

    def mark_parallel(self) -> None:
        self.parallel_at.add(self._length)

    def close(self) -> None:
        self.text = "".join(self._parts)

    def _span(self, offset: int) -> Span:
        return self.spans[max(0, bisect.bisect_right(self.spans, offset, key=_START_OF_SPAN) - 1)]

    def near(self, offset: int) -> int:
        """The file offset of the text at `offset`, or of the macro that it came from."""
        span = self._span(offset)
        if span.expanded:
            return span.start
        return span.start + offset - span.at

    def original(self, start: int, end: int) -> tuple[int, int] | None:
        """The file offsets of exactly this text; None if it starts or ends inside a macro."""
        first, last = self._span(start), self._span(end - 1)
        if first.expanded and self.text[first.at : start].strip():
            return None
        if not last.expanded:
            return self.near(start), last.start + end - last.at
        following = bisect.bisect_right(self.spans, last.at, key=_START_OF_SPAN)
        limit = len(self.text)
        if following < len(self.spans):
            limit = self.spans[following].at
        if self.text[end:limit].strip():
            return None
        return self.near(start), last.end


class UndecidedDirective(Struct, frozen=True):
    """A directive whose effect only the compiler knows. `guarded` is the text under it, if it is a conditional."""

    file: SourceFile
    offset: int
    reason: str
    guarded: str | None = None


class _Branch:
    """An open `#if`. Once it is `taken`, none of its later branches is active."""

    def __init__(self, outer_active: bool) -> None:
        self.active = False
        self.taken = not outer_active
        self.undecided_from: int | None = None


class _Inclusion(Struct, frozen=True):
    """The views that including a header gave, and the state that it left."""

    views: list[FileView]
    macros: dict[str, Macro]
    once: set[str]
    unread_header: bool


def _guard(file: SourceFile) -> str | None:
    """The macro of the `#ifndef` that the file starts with."""
    if file.pieces and file.pieces[0].directive == "ifndef":
        return file.pieces[0].text
    return None


def _is_own_guard(file: SourceFile, piece: Piece) -> bool:
    """Whether this is the `#ifndef X` of a header that starts with it and `#define X`."""
    if piece is not file.pieces[0] or len(file.pieces) < 2:
        return False
    return (file.pieces[1].directive, file.pieces[1].text) == ("define", _guard(file))


def _is_active(branches: list[_Branch]) -> bool:
    return not branches or branches[-1].active


class Preprocessor:
    """Reads the files under `root`. `evaluate` gives the value of an integer expression, or None."""

    def __init__(self, root: Path, evaluate: Callable[[str], int | None]) -> None:
        self.root = root
        self.undecided: dict[tuple[str, int], UndecidedDirective] = {}
        self._evaluate = evaluate
        self._files: dict[str, SourceFile | None] = {}
        # Every unit looks for the same headers in the same folders.
        self._headers: dict[tuple[str, tuple[str, ...]], SourceFile | None] = {}
        self._macros: dict[str, Macro] = {}
        self._compilation = Compilation("", {}, ())
        # Whether the unit includes a library's header, which may define any macro at all.
        self._unread_header = False
        self._views: list[FileView] = []
        self._once: set[str] = set()
        self._includes = 0
        # Names the state reached so far. Most units start with the same includes, which are then read once.
        self._history = 0
        self._histories: dict[object, int] = {}
        self._included: dict[tuple[int, str], _Inclusion] = {}

    def _extend_history(self, event: object) -> None:
        self._history = self._histories.setdefault((self._history, event), len(self._histories) + 1)

    @property
    def files(self) -> set[SourceFile]:
        """The files that have been opened, including those that hold only directives."""
        return set(filter(None, self._files.values()))

    def open(self, name: str) -> SourceFile | None:
        if name not in self._files:
            normal = os.path.normpath(name)
            if normal not in self._files:
                self._files[normal] = self._read(normal)
            self._files[name] = self._files[normal]
        return self._files[name]

    def _read(self, name: str) -> SourceFile | None:
        if not os.path.isfile(os.path.join(self.root, name)):
            return None
        return SourceFile(self.root / name, name)

    def _find_header(self, name: str, folders: tuple[str, ...]) -> SourceFile | None:
        if (name, folders) not in self._headers:
            files = (self.open(os.path.join(folder, name)) for folder in folders)
            self._headers[name, folders] = next(filter(None, files), None)
        return self._headers[name, folders]

    def unit(self, source: SourceFile, compilation: Compilation) -> list[FileView]:
        """The views of a source file and of all that it includes, the source file last."""
        self._macros = dict(compilation.macros)
        self._compilation = compilation
        self._unread_header = False
        self._views = []
        self._once = set()
        self._includes = 0
        self._history = 0
        self._extend_history((*compilation.macros.items(), *compilation.include_folders, compilation.cpu_is_known))
        for name in compilation.forced_includes:
            self._include_named(source, 0, f'"{name}"', 0, beside="")
        self._walk(source, 0)
        return self._views

    def _include(self, file: SourceFile, depth: int) -> None:
        history, start = self._history, len(self._views)
        key = (history, file.name)
        if depth == 1 and key in self._included:
            earlier = self._included[key]
            self._views += earlier.views
            self._macros, self._once = dict(earlier.macros), set(earlier.once)
            self._unread_header = earlier.unread_header
        else:
            self._walk(file, depth)
            if depth == 1 and start < 50:
                self._included[key] = _Inclusion(
                    self._views[start:], dict(self._macros), set(self._once), self._unread_header
                )
        self._history = history
        self._extend_history(file.name)

    def _walk(self, file: SourceFile, depth: int) -> None:
        self._count_include(file, depth)
        if self._is_guarded_out(file):
            return
        view = FileView(file)
        branches: list[_Branch] = []
        for piece in file.pieces:
            if piece.directive in CONDITIONALS:
                self._branch(file, piece, branches)
            elif not _is_active(branches):
                continue
            elif piece.directive is None:
                self._code(view, piece)
            elif (piece.directive, piece.text) == ("pragma", "once"):
                if file.name in self._once:
                    return
                self._once.add(file.name)
            else:
                self._directive(view, piece, depth)
        if not branches:
            self._note_guard(file)
        view.close()
        if view.spans:
            self._views.append(view)

    def _count_include(self, file: SourceFile, depth: int) -> None:
        self._includes += 1
        if depth > _MOST_INCLUDE_DEPTH or self._includes > _MOST_INCLUDES:
            raise InputError(f"{file.name} includes itself without end.", "Give it an include guard.")

    def _note_guard(self, file: SourceFile) -> None:
        if _guard(file) is not None and file.pieces[-1].directive in CONDITIONALS:
            self._once.add(file.name)

    def _is_guarded_out(self, file: SourceFile) -> bool:
        """Whether the file was read before, and its include guard would now leave nothing of it."""
        return file.name in self._once and _guard(file) in self._macros and file.pieces[-1].directive == "endif"

    def _code(self, view: FileView, piece: Piece) -> None:
        at = 0
        if not identifiers(piece.text).isdisjoint(self._macros):
            for start, end, replacement in Expander(self._macros).expansions(piece.text):
                view.add(piece.text[at:start], piece.start + at, piece.start + start)
                view.add_expansion(replacement, piece.start + start, piece.start + end)
                at = end
        view.add(piece.text[at:], piece.start + at, piece.end)

    def _directive(self, view: FileView, piece: Piece, depth: int) -> None:
        if piece.directive == "define":
            if definition := parse_definition(piece.text):
                name, macro = definition
                self._macros[name] = macro
                self._extend_history(definition)
        elif piece.directive == "undef":
            self._macros.pop(piece.text, None)
            self._extend_history(piece)
        elif piece.directive == "pragma":
            if "_OPENMP" in self._macros and re.match(r"omp\s+parallel", piece.text):
                view.mark_parallel()
            if _TAKES_MEMORY.search(piece.text):
                self._note_undecided(view.file, piece.start, "devprof does not follow this pragma")
        elif piece.directive == "include":
            self._include_named(view.file, piece.start, piece.text, depth, beside=view.file.folder)
        elif piece.directive not in ("", "error", "warning", "line"):
            self._note_undecided(view.file, piece.start, f"devprof does not follow #{piece.directive}")

    def _note_undecided(self, file: SourceFile, offset: int, reason: str, guarded: str | None = None) -> None:
        self.undecided[file.name, offset] = UndecidedDirective(file, offset, reason, guarded)

    def _include_named(self, includer: SourceFile, offset: int, operand: str, depth: int, *, beside: str) -> None:
        """Does what `#include operand` does. A name in quotes is first looked for in the folder `beside`."""
        match = _HEADER_NAME.match(operand)
        if not match:
            self._note_undecided(includer, offset, "devprof does not follow a header that a macro names")
            return
        quote, name = match.groups()
        folders = self._compilation.include_folders
        if quote == '"':
            folders = (beside, *folders)
        if header := self._find_header(name, folders):
            self._include(header, depth + 1)
            return
        if name in system.HEADERS or name.startswith("devprof/"):
            return
        self._unread_header = True
        self._extend_history(name)
        if quote == '"':
            self._note_undecided(includer, offset, f"{name} is not among the project's files")

    def _branch(self, file: SourceFile, piece: Piece, branches: list[_Branch]) -> None:
        if piece.directive in ("if", "ifdef", "ifndef"):
            branches.append(_Branch(_is_active(branches)))
        if not branches:
            return
        branch = branches[-1]
        if piece.directive == "endif":
            branches.pop()
            start = branch.undecided_from
            if start is not None:
                self._note_undecided(
                    file, start, "only the compiler can decide this condition", file.code[start : piece.start]
                )
        elif branch.taken:
            branch.active = False
        else:
            holds, certain = self._condition(piece)
            branch.active = branch.taken = holds
            if not certain and not _is_own_guard(file, piece) and branch.undecided_from is None:
                branch.undecided_from = piece.start

    def _is_decided(self, name: str) -> bool:
        """Whether it is known if the macro is defined. The headers of the system and of libraries are not read."""
        if name in self._macros or name in ("defined", "true", "false"):
            return True
        if _CPU_FEATURES.match(name):
            return self._compilation.cpu_is_known
        if re.match(r"_[_A-Z]", name):
            return bool(_DECIDED.match(name))
        return not self._unread_header and name not in system.macros()

    def _condition(self, piece: Piece) -> tuple[bool, bool]:
        """Whether it holds, and whether that is certain."""
        if piece.directive == "else":
            return True, True
        if piece.directive in ("ifdef", "ifndef"):
            defined, wanted = piece.text in self._macros, piece.directive == "ifdef"
            return defined == wanted, self._is_decided(piece.text)
        text = _DEFINED.sub(lambda match: str(int((match[1] or match[2]) in self._macros)), piece.text)
        needs_version = not _VERSIONS.isdisjoint(identifiers(text))
        text = Expander(self._macros).expand(text)
        certain = not needs_version and all(map(self._is_decided, identifiers(piece.text) | identifiers(text)))
        # A name that is left counts as 0, and all arithmetic is in the widest type.
        text = re.sub(r"\b[A-Za-z_]\w*", lambda match: str(int(match[0] == "true")), text)
        value = self._evaluate(re.sub(r"\b(\d+)\b", r"\1LL", text))
        return bool(value), certain and value is not None

"""Follows includes and conditionals. Each file keeps its own text, and a way back to its source offsets."""

import bisect
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from devprof.engines.blueoil.cpp.macros import Expander, Macro, parse_definition
from devprof.engines.blueoil.cpp.source import Piece, SourceFile, identifiers
from devprof.errors import InputError

_MOST_INCLUDE_DEPTH = 100
_MOST_INCLUDES = 50_000
_DEFINED = re.compile(r"\bdefined\s*(?:\(\s*(\w+)\s*\)|(\w+))")
# Reserved names that are known to be undefined unless the target defines them.
_DECIDED = re.compile(
    r"__(x86_64|amd64|i386|arm|aarch64|ARM_NEON|thumb2?|AVX\w*|FMA|LP64|APPLE|clang|CYGWIN|ANDROID|MINGW32)(__)?$"
    r"|_OPENMP|_WIN\d+|_MSC_VER|_M_\w+|__cpp_lib_byte|\w*_H(PP)?(_INCLUDED)?_*$"
)


class Span(NamedTuple):
    """A stretch of preprocessed text, from `at`, that came from [start, end) of the file."""

    at: int
    start: int
    end: int
    expanded: bool


class View:
    """A file as one translation unit sees it: the active code, with macros expanded."""

    def __init__(self, file: SourceFile) -> None:
        self.file = file
        self.text = ""
        self.spans: list[Span] = []
        self.parallel_at: set[int] = set()
        self._parts: list[str] = []
        self._length = 0

    def add(self, text: str, start: int, end: int, *, expanded: bool = False) -> None:
        if expanded:
            self._parts.append(" ")
            self._length += 1
        self.spans.append(Span(self._length, start, end, expanded))
        self._parts.append(text + " " * expanded)
        self._length += len(text) + expanded

    def mark_parallel(self) -> None:
        self.parallel_at.add(self._length)

    def close(self) -> None:
        self.text = "".join(self._parts)

    def _span(self, offset: int) -> Span:
        return self.spans[max(0, bisect.bisect_right(self.spans, offset, key=lambda span: span.at) - 1)]

    def near(self, offset: int) -> int:
        """The file offset of the text at `offset`, or of the macro that it came from."""
        span = self._span(offset)
        return span.start if span.expanded else span.start + offset - span.at

    def original(self, start: int, end: int) -> tuple[int, int] | None:
        """The file offsets of exactly this text; None if it starts or ends inside a macro."""
        first, last = self._span(start), self._span(end - 1)
        if first.expanded and self.text[first.at : start].strip():
            return None
        if not last.expanded:
            return self.near(start), last.start + end - last.at
        following = bisect.bisect_right(self.spans, last.at, key=lambda span: span.at)
        limit = self.spans[following].at if following < len(self.spans) else len(self.text)
        return None if self.text[end:limit].strip() else (self.near(start), last.end)


class Doubt(NamedTuple):
    """A conditional that only the compiler can decide, and the text under it."""

    file: SourceFile
    offset: int
    guarded: str


class _Branch:
    def __init__(self, outer_active: bool) -> None:
        self.active = False
        self.taken = not outer_active
        self.doubted_from: int | None = None


class Preprocessor:
    """`evaluate` gives the value of an integer expression, or None."""

    def __init__(self, root: Path, evaluate: Callable[[str], int | None]) -> None:
        self.root = root
        self.doubts: dict[tuple[str, int], Doubt] = {}
        self._evaluate = evaluate
        self._files: dict[str, SourceFile | None] = {}
        self._macros: dict[str, Macro] = {}
        self._folders: tuple[str, ...] = ()
        self._views: list[View] = []
        self._once: set[str] = set()
        self._includes = 0
        # Names the state reached so far. Most units start with the same includes, which are then read once.
        self._history = 0
        self._histories: dict[object, int] = {}
        self._included: dict[tuple[int, str], tuple[list[View], dict[str, Macro], set[str]]] = {}

    def _extend_history(self, event: object) -> None:
        self._history = self._histories.setdefault((self._history, event), len(self._histories) + 1)

    def open(self, name: str) -> SourceFile | None:
        if name not in self._files:
            normal = os.path.normpath(name)
            if normal not in self._files:
                exists = os.path.isfile(os.path.join(self.root, normal))
                self._files[normal] = SourceFile(self.root / normal, normal) if exists else None
            self._files[name] = self._files[normal]
        return self._files[name]

    def unit(self, source: SourceFile, macros: dict[str, Macro], folders: tuple[str, ...]) -> list[View]:
        """The views of a source file and of all that it includes, the source file last."""
        self._macros, self._folders, self._views, self._once, self._includes = dict(macros), folders, [], set(), 0
        self._history = 0
        self._extend_history((*macros.items(), *folders))
        self._walk(source, 0)
        return self._views

    def _include(self, file: SourceFile, depth: int) -> None:
        key, start = (self._history, file.name), len(self._views)
        if depth == 1 and key in self._included:
            views, macros, once = self._included[key]
            self._views += views
            self._macros, self._once = dict(macros), set(once)
        else:
            self._walk(file, depth)
            if depth == 1 and start < 50:
                self._included[key] = (self._views[start:], dict(self._macros), set(self._once))
        self._history = key[0]
        self._extend_history(file.name)

    def _walk(self, file: SourceFile, depth: int) -> None:
        self._includes += 1
        if depth > _MOST_INCLUDE_DEPTH or self._includes > _MOST_INCLUDES:
            raise InputError(f"{file.name} includes itself without end.", "Give it an include guard.")
        first, last = file.pieces[:1], file.pieces[-1:]
        guarded = first and first[0].directive == "ifndef" and first[0].text in self._macros
        if guarded and last[0].directive == "endif" and file.name in self._once:
            return
        view = View(file)
        branches: list[_Branch] = []
        for piece in file.pieces:
            if piece.directive in ("if", "ifdef", "ifndef", "elif", "else", "endif"):
                self._branch(file, piece, branches)
                if not branches and piece is last[0] and first[0].directive == "ifndef":
                    self._once.add(file.name)
            elif branches and not branches[-1].active:
                continue
            elif piece.directive is None:
                self._code(view, piece)
            elif piece.directive == "pragma" and piece.text == "once":
                if file.name in self._once:
                    return
                self._once.add(file.name)
            else:
                self._directive(view, piece, depth)
        view.close()
        if view.spans:
            self._views.append(view)

    def _code(self, view: View, piece: Piece) -> None:
        at = 0
        if not identifiers(piece.text).isdisjoint(self._macros):
            for start, end, replacement in Expander(self._macros).expansions(piece.text):
                view.add(piece.text[at:start], piece.start + at, piece.start + start)
                view.add(replacement, piece.start + start, piece.start + end, expanded=True)
                at = end
        view.add(piece.text[at:], piece.start + at, piece.end)

    def _directive(self, view: View, piece: Piece, depth: int) -> None:
        if piece.directive == "define" and (definition := parse_definition(piece.text)):
            self._macros[definition[0]] = definition[1]
            self._extend_history(definition)
        elif piece.directive == "undef":
            self._macros.pop(piece.text, None)
            self._extend_history(piece)
        elif piece.directive == "pragma" and "_OPENMP" in self._macros and re.match(r"omp\s+parallel", piece.text):
            view.mark_parallel()
        elif piece.directive == "include" and (match := re.match(r'(["<])([^">\0]+)', piece.text)):
            beside = (os.path.dirname(view.file.name),) if match[1] == '"' else ()
            for folder in beside + self._folders:
                if included := self.open(os.path.join(folder, match[2])):
                    self._include(included, depth + 1)
                    break

    def _branch(self, file: SourceFile, piece: Piece, branches: list[_Branch]) -> None:
        if piece.directive in ("if", "ifdef", "ifndef"):
            branches.append(_Branch(not branches or branches[-1].active))
        if not branches:
            return
        branch = branches[-1]
        if piece.directive == "endif":
            branches.pop()
            if (start := branch.doubted_from) is not None:
                self.doubts[file.name, start] = Doubt(file, start, file.code[start : piece.start])
        elif branch.taken:
            branch.active = False
        else:
            holds, certain = self._condition(piece)
            branch.active = branch.taken = holds
            if not certain and branch.doubted_from is None:
                branch.doubted_from = piece.start

    def _is_decided(self, name: str) -> bool:
        return name in self._macros or not re.match(r"_[_A-Z]", name) or bool(_DECIDED.match(name))

    def _condition(self, piece: Piece) -> tuple[bool, bool]:
        """Whether it holds, and whether that is certain."""
        if piece.directive == "else":
            return True, True
        if piece.directive in ("ifdef", "ifndef"):
            return (piece.text in self._macros) == (piece.directive == "ifdef"), self._is_decided(piece.text)
        text = _DEFINED.sub(lambda match: str(int((match[1] or match[2]) in self._macros)), piece.text)
        text = Expander(self._macros).expand(text)
        certain = all(map(self._is_decided, identifiers(piece.text) | identifiers(text)))
        text = re.sub(r"\b[A-Za-z_]\w*", lambda match: str(int(match[0] == "true")), text)
        value = self._evaluate(re.sub(r"\b(\d+)\b", r"\1LL", text))
        return bool(value), certain and value is not None

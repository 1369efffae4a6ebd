"""All the source files of a project, as written: with every branch of each #if, whichever product compiles them."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from devprof.engines.blueoil.cpp.macros import Expander, Macro, parse_definition
from devprof.engines.blueoil.cpp.preprocess import FileView
from devprof.engines.blueoil.cpp.program import CppProgram
from devprof.engines.blueoil.cpp.source import IDENTIFIER, STRING, SourceFile, blank, identifiers
from devprof.engines.blueoil.cpp.syntax import Declaration, Document
from devprof.engines.blueoil.project.files import project_files
from devprof.errors import InputError

_SOURCE = re.compile(r"\.([ch](pp|xx|\+\+)?|cc|hh|C|H|in[cl]|[it]pp|tcc|def)$")
_STRING = re.compile(STRING)
# What follows the name in the definition of a function or a class.
_HAS_A_BODY = re.compile(r"\s*(<[^;(){}]*>\s*)?(\([^;{]*(\{|=\s*default\b)|(final\s*)?(:[^:;{][^;{]*)?\{)")
_EXPORT_MACRO = re.compile(r"(?<=\bclass\s)\s*\w+(?=\s+Network\b)")
_FOR_THE_FPGA = re.compile(r"(defined\s*\(?\s*)?RUN_ON_FPGA\s*\)?")


def _has_words(macro: Macro) -> bool:
    return macro.parameters is not None or bool(identifiers(macro.body))


def _without_fpga_code(file: SourceFile) -> str:
    """Returns a file's code with blanks for the branches that only an FPGA build compiles, which is never changed."""
    code, starts = file.code, list[int | None]()
    if "RUN_ON_FPGA" not in code:
        return code
    for piece in file.pieces:
        if piece.directive in ("if", "ifdef", "ifndef"):
            starts.append(piece.end if piece.directive != "ifndef" and _FOR_THE_FPGA.fullmatch(piece.text) else None)
        elif piece.directive in ("elif", "else", "endif") and starts:
            if (start := starts.pop()) is not None:
                code = code[:start] + blank(code[start : piece.start]) + code[piece.start :]
            if piece.directive != "endif":
                starts.append(None)
    return code


class UserFile:
    """A file that was generated for this network, written by hand or edited, so that it may do anything.

    `code` has the offsets of the file's text, and blanks for comments, strings and code for the FPGA.
    """

    def __init__(self, file: SourceFile) -> None:
        self.file = file
        self.code = _STRING.sub(lambda match: blank(match[0]), _without_fpga_code(file))
        self.words = identifiers(self.code)

    def may_define(self, name: str) -> bool:
        """Whether the name stands anywhere as that of a function or a class with a body, which needs no parsing."""
        at = self.code.find(name)
        while at >= 0:
            if _HAS_A_BODY.match(self.code, at + len(name)) and not IDENTIFIER.match(self.code[at - 1 : at]):
                return True
            at = self.code.find(name, at + 1)
        return False

    @functools.cached_property
    def document(self) -> Document:
        """The file, parsed with the branches of each #if one after the other, and with no macro expanded."""
        view = FileView(self.file)
        for piece in self.file.pieces:
            if piece.directive is None and self.code[piece.start : piece.end].strip():
                view.add(_EXPORT_MACRO.sub(lambda match: blank(match[0]), piece.text), piece.start, piece.end)
        view.close()
        return Document(view)

    def mentions(self, names: frozenset[str], start: int = 0, end: int | None = None) -> Iterator[re.Match[str]]:
        if not self.words.isdisjoint(names):
            words = IDENTIFIER.finditer(self.code, start, len(self.code) if end is None else end)
            yield from (word for word in words if word[0] in names)


class ProjectSources:
    """Sorts a project's files into Blueoil's own, for which `is_runtime` holds, and the user's.

    It takes every source file in the project's folder, so it does not matter which products the Makefile has.
    """

    def __init__(self, program: CppProgram, is_runtime: Callable[[SourceFile], bool]) -> None:
        self.program = program
        files = {document.view.file for document in program.documents.values()}
        names = filter(_SOURCE.search, project_files(program.preprocessor.root))
        files.update(filter(None, map(program.preprocessor.open, names)))
        # A file that is not named like source may be included all the same, by code that this build leaves out.
        for file in list(files):
            for piece in file.pieces:
                if piece.directive == "include" and not _SOURCE.search(name := piece.text.strip('"')):
                    files.update(filter(None, [program.preprocessor.open(f"{file.folder or '.'}/{name}")]))
        of_network = {item.document.view.file for item in self._declarations() if "Network" in (*item.scope, item.name)}
        self.user_files = {
            file: UserFile(file)
            for file in sorted(files, key=lambda file: file.name)
            if file in of_network or not is_runtime(file)
        }
        self._user_words = frozenset().union(*(user.words for user in self.user_files.values()))
        self._definitions: dict[str, list[Declaration]] = {}
        self._expansions: dict[SourceFile, list[tuple[int, frozenset[str]]]] = {}

    def _declarations(self) -> Iterator[Declaration]:
        for document in self.program.documents.values():
            yield from document.declarations

    def is_known(self, item: Declaration) -> bool:
        return item.document.view.file not in self.user_files

    def definitions(self, name: str, kind: str) -> list[Declaration]:
        """Returns the functions or classes of this name: as this build compiles them, and as the user's are written."""
        if name not in self._definitions:
            found = self._definitions[name] = [item for item, _ in self.program.definitions.get(name, ())]
            for user in self.user_files.values() if name in self._user_words else ():
                if name in user.words and user.may_define(name):
                    found += user.document.by_name.get(name, ())
        return [item for item in self._definitions[name] if item.kind == kind]

    @functools.cached_property
    def macros(self) -> dict[str, list[Macro]]:
        """Every definition of each macro in the user's files, but for those that stand for a number or nothing."""
        found = defaultdict(list)
        for file in self.user_files:
            for piece in file.pieces:
                if piece.directive == "define" and (definition := parse_definition(piece.text)):
                    found[definition[0]].append(definition[1])
        return {name: each for name, each in found.items() if any(map(_has_words, each))}

    @functools.cached_property
    def _expanders(self) -> list[Expander]:
        """As many expanders as a macro has definitions, so that each definition is in one."""
        choices = range(max(map(len, self.macros.values()), default=0))
        return [Expander({name: each[at % len(each)] for name, each in self.macros.items()}) for at in choices]

    def _expand(self, user: UserFile) -> Iterator[tuple[int, frozenset[str]]]:
        for piece in user.file.pieces:
            code = user.code[piece.start : piece.end]
            if piece.directive is not None or self.macros.keys().isdisjoint(identifiers(code)):
                continue
            try:
                for expander in self._expanders:
                    yield from ((piece.start + at, identifiers(new)) for at, _, new in expander.expansions(code))
            except InputError:  # definitions that no one build has together may have no end
                yield piece.start, self._user_words

    def expansions(self, user: UserFile) -> list[tuple[int, frozenset[str]]]:
        """Returns the offset of each use of a macro in a file, with the words that any definition makes of it."""
        if user.file not in self._expansions:
            self._expansions[user.file] = list(self._expand(user))
        return self._expansions[user.file]

"""Finds the files and the macros of the command line that a plan rests on."""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator

from devprof.engines.blueoil.cpp.program import TranslationUnit
from devprof.engines.blueoil.cpp.source import CONDITIONALS, IDENTIFIER, SourceFile, identifiers
from devprof.engines.blueoil.cpp.syntax import Declaration, Document, specifiers, text
from devprof.engines.blueoil.project.files import source_files
from devprof.engines.blueoil.reader.summarise import GENERATED_TABLES
from devprof.engines.blueoil.shrink.planning.outline import Outline

SOURCE = re.compile(r"\.(cpp|cc|cxx|c|h|hh|hpp|inc|inl)$")
_FRIEND = re.compile(r"\bfriend\b[^;({]*?(\w+)\s*[;({]")
# The plan holds with and without these, or the target's own condition has them.
_IMMATERIAL = re.compile(r"_\w+|defined|NDEBUG|FUNC_TIME_MEASUREMENT|AARCH32|USE_(AVX|NEON)|RUN_ON_FPGA")


def _include_guard(file: SourceFile) -> str:
    pieces = [(piece.directive, piece.text) for piece in file.pieces[:2]]
    return pieces[0][1] if pieces and pieces == [("ifndef", pieces[0][1]), ("define", pieces[0][1])] else ""


def _defined_macros(file: SourceFile) -> set[str]:
    definitions = (IDENTIFIER.match(piece.text) for piece in file.pieces if piece.directive == "define")
    return {name[0] for name in definitions if name} - {_include_guard(file)}


class _Reach:
    """The files that define anything which Network's own code names, and so on from each of those."""

    def __init__(self, outline: Outline) -> None:
        self._program = outline.trace.program
        self._called = {operation.function for operation in outline.operations}
        self._macros = {file: _defined_macros(file) for file in self._included()}
        self._names: set[str] = set()
        self._units: set[TranslationUnit] = set()
        self._documents: set[Document] = set()
        self._all_macros = set[str]().union(*self._macros.values())
        self.files: set[SourceFile] = set()
        found = [(outline.trace.init.function.document, outline.trace.init.unit)]
        while found:
            for document, unit in found:
                self._add(document, unit)
            found = list(self._next())

    def _included(self) -> set[SourceFile]:
        """Returns the files of this build. Others may have been opened since, to look for uses of the buffers."""
        files, opened = {item.view.file for item in self._program.documents.values()}, self._program.preprocessor.files
        return files | {file for file in opened if all(piece.directive for piece in file.pieces)}

    def _add(self, document: Document, unit: TranslationUnit) -> None:
        self._documents.add(document)
        self._units.add(unit)
        self._names |= identifiers(document.view.text) - {"main"}
        self._add_file(document.view.file)

    def _add_file(self, file: SourceFile) -> None:
        """Adds a file, and those that define its macros. A header of nothing but directives has no document."""
        if file in self.files:
            return
        self.files.add(file)
        used = identifiers(file.code) & self._all_macros
        included = {
            posixpath.basename(piece.text.strip('"<>')) for piece in file.pieces if piece.directive == "include"
        }
        for other, macros in self._macros.items():
            only_directs = posixpath.basename(other.name) in included and all(piece.directive for piece in other.pieces)
            if only_directs or not used.isdisjoint(macros):
                self._add_file(other)

    def _is_named(self, item: Declaration) -> bool:
        """Whether a definition is named so far. A member counts only with its class."""
        is_definition = "extern" not in specifiers(item.node) or item.initialiser is not None
        return is_definition and all(name in self._names for name in (*item.scope, item.name) if name.isidentifier())

    def _is_used(self, header: Document) -> bool:
        if header.view.file in self.files or any(map(self._is_named, header.declarations)):
            return True
        return not self._called.isdisjoint(identifiers(header.view.text))  # an overload could be added here

    def _is_shared(self, item: Declaration) -> bool:
        """Whether other units can use a definition. They have to declare a variable, which tells it from a local."""
        declared = (other for unit in self._units for other in unit.named(item.name))
        if item.kind == "function" and not item.scope and not item.name.isidentifier():
            return any(not other.scope for other in declared)  # no use of an operator names it
        if item.kind == "variable":
            return any(other.kind != "function" and other.scope == item.scope for other in declared)
        return item.kind == "function" and not item.private

    def _is_linked_to(self, source: Document) -> bool:
        if GENERATED_TABLES.match(source.view.file.name):
            return False
        return any(self._is_named(item) and self._is_shared(item) for item in source.declarations)

    def _next(self) -> Iterator[tuple[Document, TranslationUnit]]:
        for unit in self._program.units:
            *headers, source = unit.documents
            if unit in self._units:
                yield from ((item, unit) for item in headers if item not in self._documents and self._is_used(item))
            elif self._is_linked_to(source):
                yield source, unit


def _with_access(outline: Outline) -> Iterator[SourceFile]:
    """Yields the files of any build that define a method or a friend of Network, and so can name its buffers."""
    preprocessor, network = outline.trace.program.preprocessor, outline.trace.network.type.declaration
    assert network
    names = "|".join(["Network", *_FRIEND.findall(network.document.view.file.code)])
    function = rf"\b({names})\s*(::[^;{{}}(),]*)?\([^;{{}}]*\{{"
    definition = re.compile(rf"{function}|\b(class|struct)\s+({names})\b[^;()]*\{{")
    for name, path in source_files(preprocessor.root).items():
        if SOURCE.search(name) and not GENERATED_TABLES.match(name):
            file = SourceFile(path, name)
            if definition.search(file.code):
                yield file


def watched_files(outline: Outline) -> set[SourceFile]:
    """Returns the files in which an edit could make the plan wrong. The weights are not among them."""
    return _Reach(outline).files | set(_with_access(outline))


def replaceable_functions(outline: Outline, files: Collection[SourceFile]) -> set[str]:
    """Returns the functions of the files that are layers, take a view or are weak. Another file could replace those.

    An overload or a specialisation takes their calls, and the linker prefers any definition to an inline or weak one.
    """
    documents = [document for document in outline.trace.program.documents.values() if document.view.file in files]
    declared = [item for document in documents for item in document.declarations]
    classes = {item.name for item in declared if item.kind == "class"}
    names = {operation.function for operation in outline.operations if operation.function.isidentifier()}
    for item in declared:
        if item.kind == "function" and not item.private and classes.isdisjoint(item.scope):
            head, opening, _ = text(item.node).partition("{")
            if opening and item.name.isidentifier() and re.search(r"\(.*View|\bweak\b", head, re.DOTALL):
                names.add(item.name)
    return names - classes - {"main"}


def pinned_macros(outline: Outline, files: Iterable[SourceFile]) -> list[str]:
    """Returns C++ conditions that hold while the command line gives the files' own macros as it does now."""
    tested, defined, used = set[str](), set[str](), set[str]()
    for file in files:
        pieces = [piece for piece in file.pieces[bool(_include_guard(file)) :] if piece.directive in CONDITIONALS]
        tested.update(*(identifiers(piece.text) for piece in pieces))
        # The command line can override a default.
        defined |= _defined_macros(file) - {piece.text for piece in pieces if piece.directive == "ifndef"}
        used |= identifiers(file.code)
    conditions = []
    for name in sorted((tested - defined) | (used & outline.macros.keys())):
        if _IMMATERIAL.fullmatch(name):
            continue
        if name not in outline.macros:
            conditions.append(f"!defined({name})")
        elif (value := outline.macros[name].body.strip()).isdecimal():
            conditions.append(f"defined({name}) && {name} == {value}")
        else:
            conditions.append(f"defined({name})")
    return conditions

"""The translation units of one build, and what is known of them without executing anything."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from devprof.engines.blueoil.cpp.preprocess import Compilation, Preprocessor
from devprof.engines.blueoil.cpp.source import SourceFile, identifiers
from devprof.engines.blueoil.cpp.syntax import (
    Declaration,
    Document,
    Scope,
    children,
    children_of_type,
    scope_of,
    text,
)

# Text that may allocate an array, or that declares a static one. Each starts with a word, which makes it quick to find.
_ALLOCATIONS = [
    re.compile(pattern)
    for pattern in (
        r"new(?<!\wnew)\b[^;\[]{0,200}\[",
        r"make_(?:unique|shared)\w*\s*<[^;(]*\[\s*\]",
        r"alloc\s*\(",
        r"memalign\s*\(",
        r"vector\s*<[^;(){}]*>\s*\w*\s*\(",
        r"res(?:ize|erve)\s*\(",
        r"assign\s*\(",
        r"static\s[\w\s:<>]+\[[^\]]+\]\s*;",
    )
]


def allocates(code: str) -> bool:
    return any(pattern.search(code) for pattern in _ALLOCATIONS)


class TranslationUnit:
    """A source file and its headers."""

    def __init__(self, documents: list[Document]) -> None:
        self.documents = documents
        self._found: dict[str, list[Declaration]] = {}

    def named(self, name: str) -> list[Declaration]:
        if name not in self._found:
            self._found[name] = [item for document in self.documents for item in document.by_name.get(name, ())]
        return self._found[name]

    def has_class(self, name: str) -> bool:
        return any(item.kind == "class" for item in self.named(name))

    @functools.cached_property
    def _used(self) -> list[Scope]:
        """The paths that the unit's `using` declarations name."""
        paths = (text(children(using.node)[-1]) for using in self.named("") if using.kind == "using")
        return [scope_of(path) for path in paths]

    def look_up(self, path: Scope, scope: Scope) -> list[Declaration]:
        """The innermost types or variables that the qualified name `path` means inside `scope`."""
        candidates = [item for item in self.named(path[-1]) if item.kind not in ("function", "member")]
        if not candidates:
            return []
        for depth in range(len(scope), -1, -1):
            if found := [item for item in candidates if item.scope == scope[:depth] + path[:-1]]:
                return found
        return self._through_using(path, candidates)

    def _through_using(self, path: Scope, candidates: list[Declaration]) -> list[Declaration]:
        """The candidates that a `using` of their namespace, or of their own name, makes visible as `path`."""
        endings = [used + path[:-1] for used in self._used]
        endings += [used[:-1] for used in self._used if used[-1:] == path]
        return [item for item in candidates if any(ends_with(item.scope, ending) for ending in endings)]


def ends_with(scope: Scope, ending: Scope) -> bool:
    """Whether a scope ends with these names, which is false for an empty `ending`."""
    return bool(ending) and scope[-len(ending) :] == ending


class Callee(NamedTuple):
    """The definition of a function, and a unit in which to read it."""

    function: Declaration
    unit: TranslationUnit


def _executed_code(item: Declaration) -> str:
    """The text that runs when a function is called, or when the members of a class are made."""
    parts = [member.node for member in item.members] or children_of_type(item.node, "field_initializer_list")
    code = " ".join(map(text, parts))
    if item.kind == "function":
        code += text(item.body)
    return code


class CppProgram:
    """All the source that one build compiles. `documents` are keyed by file name and preprocessed text."""

    def __init__(self, root: Path, compilations: Iterable[Compilation], evaluate: Callable[[str], int | None]) -> None:
        self.preprocessor = Preprocessor(root, evaluate)
        self._may_allocate_cache: dict[str, bool] = {}
        # The static variables of each file that may take memory. Every unit and every interpreter asks for them.
        self.made_at_start_up: dict[Document, list[Declaration]] = {}
        self.units: list[TranslationUnit] = []
        self.documents: dict[tuple[str, str], Document] = {}
        self.definitions: dict[str, list[tuple[Declaration, TranslationUnit]]] = defaultdict(list)
        for compilation in compilations:
            if source := self.preprocessor.open(compilation.source):
                self._add_unit(source, compilation)

    def _add_unit(self, source: SourceFile, compilation: Compilation) -> None:
        unit = TranslationUnit([])
        for view in self.preprocessor.unit(source, compilation):
            key = (view.file.name, view.text)
            if key not in self.documents:
                self.documents[key] = Document(view)
                for declaration in self.documents[key].declarations:
                    if declaration.kind in ("function", "variable", "class"):
                        self.definitions[declaration.name].append((declaration, unit))
            if self.documents[key] not in unit.documents:
                unit.documents.append(self.documents[key])
        if unit.documents:
            self.units.append(unit)

    def functions(self, name: str, unit: TranslationUnit | None = None) -> list[Callee]:
        """The definitions that `unit` can call by this name, its own first."""
        found = []
        if unit:
            found = [Callee(item, unit) for item in unit.named(name) if item.kind == "function"]
        seen = {callee.function.site for callee in found}
        for item, home in self.definitions.get(name, ()):
            if item.kind == "function" and not item.private and item.site not in seen:
                seen.add(item.site)
                found.append(Callee(item, home))
        return found

    @functools.cached_property
    def _allocating(self) -> set[str]:
        """The functions and classes from which an allocation can be reached, going by names alone."""
        users: dict[str, set[str]] = defaultdict(set)
        pending = []
        for name, definitions in self.definitions.items():
            for item, _ in definitions:
                if item.kind == "variable":
                    continue
                body = _executed_code(item)
                if allocates(body):
                    pending.append(name)
                for used in self.definitions.keys() & identifiers(body):
                    users[used].add(name)
        reached = set(pending)
        while pending:
            fresh = users[pending.pop()] - reached
            reached |= fresh
            pending += fresh
        return reached

    def may_allocate(self, code: str) -> bool:
        """Whether the code may allocate an array, itself or through a function or a class that it names."""
        if code not in self._may_allocate_cache:
            self._may_allocate_cache[code] = not self._allocating.isdisjoint(identifiers(code)) or allocates(code)
        return self._may_allocate_cache[code]

    def is_assigned(self, name: str) -> bool:
        """Whether anything besides its definition may change the variable."""
        change = re.compile(rf"\b{name}\s*(?:[-+*/%&|^]?=(?!=)|<<=|>>=|\+\+|--)|(?:\+\+|--|[(,=]\s*&|>>)\s*{name}\b")
        return sum(len(change.findall(code)) for _, code in self.documents if name in code) > 1

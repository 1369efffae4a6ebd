"""The translation units of one build, and what can be said of them without executing anything."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from devprof.engines.blueoil.cpp.macros import Macro
from devprof.engines.blueoil.cpp.preprocess import Preprocessor
from devprof.engines.blueoil.cpp.source import SourceFile, identifiers
from devprof.engines.blueoil.cpp.syntax import Declaration, Document, Scope, child, children, text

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


class Compilation(NamedTuple):
    source: str
    macros: dict[str, Macro]
    include_folders: tuple[str, ...]


class TranslationUnit:
    """A source file and its headers."""

    def __init__(self, documents: list[Document]) -> None:
        self.documents = documents
        self._found: dict[str, list[Declaration]] = {}

    def named(self, name: str) -> list[Declaration]:
        if name not in self._found:
            self._found[name] = [item for document in self.documents for item in document.by_name.get(name, ())]
        return self._found[name]

    @functools.cached_property
    def _used(self) -> list[Scope]:
        paths = (text(children(using.node)[-1]) for using in self.named("") if using.kind == "using")
        return [tuple(filter(None, path.replace(" ", "").split("::"))) for path in paths]

    def look_up(self, path: Scope, scope: Scope) -> list[Declaration]:
        """The innermost types or variables that the qualified name `path` means inside `scope`."""
        candidates = [item for item in self.named(path[-1]) if item.kind not in ("function", "member")]
        if not candidates:
            return []
        for depth in range(len(scope), -1, -1):
            if found := [item for item in candidates if item.scope == scope[:depth] + path[:-1]]:
                return found
        wanted = [used + path[:-1] for used in self._used] + [used[:-1] for used in self._used if used[-1:] == path]
        return [item for item in candidates if any(end and item.scope[-len(end) :] == end for end in wanted)]


class Program:
    def __init__(self, root: Path, compilations: Iterable[Compilation], evaluate: Callable[[str], int | None]) -> None:
        self.preprocessor = Preprocessor(root, evaluate)
        self._verdicts: dict[str, bool] = {}
        self.units: list[TranslationUnit] = []
        self.documents: dict[tuple[str, str], Document] = {}
        self.definitions: dict[str, list[tuple[Declaration, TranslationUnit]]] = defaultdict(list)
        for compilation in compilations:
            if source := self.preprocessor.open(compilation.source):
                self._add_unit(source, compilation)

    def _add_unit(self, source: SourceFile, compilation: Compilation) -> None:
        unit = TranslationUnit([])
        for view in self.preprocessor.unit(source, compilation.macros, compilation.include_folders):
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

    def functions(self, name: str, unit: TranslationUnit | None = None) -> list[tuple[Declaration, TranslationUnit]]:
        """The definitions that `unit` can call by this name, each with a unit in which to read it."""
        own = [(item, unit) for item in unit.named(name) if item.kind == "function"] if unit else []
        seen = {item.site for item, _ in own}
        for item, home in self.definitions.get(name, ()):
            if item.kind == "function" and not item.private and item.site not in seen:
                seen.add(item.site)
                own.append((item, home))
        return own

    @functools.cached_property
    def _allocating(self) -> set[str]:
        """The functions and classes from which an allocation can be reached, going by names alone."""
        users: dict[str, set[str]] = defaultdict(set)
        pending = []
        for name, definitions in self.definitions.items():
            for item, _ in definitions:
                if item.kind == "variable":
                    continue
                parts = [member.node for member in item.members] or [
                    part for part in children(item.node) if part.type == "field_initializer_list"
                ]
                body = " ".join(map(text, parts)) + (text(child(item.node, "body")) if item.kind == "function" else "")
                if allocates(body):
                    pending.append(name)
                for used in identifiers(body):
                    users[used].add(name)
        reached = set(pending)
        while pending:
            fresh = users[pending.pop()] - reached
            reached |= fresh
            pending += fresh
        return reached

    def may_allocate(self, code: str) -> bool:
        if code not in self._verdicts:
            self._verdicts[code] = not self._allocating.isdisjoint(identifiers(code)) or allocates(code)
        return self._verdicts[code]

    def is_assigned(self, name: str) -> bool:
        """Whether anything besides its definition may change the variable."""
        change = re.compile(rf"\b{name}\s*(?:[-+*/%&|^]?=(?!=)|<<=|>>=|\+\+|--)|(?:\+\+|--|[(,=]\s*&|>>)\s*{name}\b")
        return sum(len(change.findall(code)) for _, code in self.documents if name in code) > 1

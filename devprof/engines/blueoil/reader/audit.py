"""Lists all that could take memory in the code that may run, and that the interpreter has not accounted for.

The interpreter follows what it understands. This turns the default round: everything else is unresolved.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

from tree_sitter import Node

from devprof.engines.blueoil.cpp.interpreter.interpreter import Interpreter
from devprof.engines.blueoil.cpp.scan.arrays import ArrayFinder
from devprof.engines.blueoil.cpp.scan.copies import CopyFinder
from devprof.engines.blueoil.cpp.scan.suspects import Suspect, SuspectFinder, is_scope, only_refers, whole_name, words
from devprof.engines.blueoil.cpp.source import identifiers
from devprof.engines.blueoil.cpp.syntax import (
    Declaration,
    Document,
    child,
    children,
    children_of_type,
    name_parts,
    node_type,
    text,
)
from devprof.engines.blueoil.reader import runtime_allow_list
from devprof.model import Unresolved

_AFTER_SET_UP = ("run", "main")
_CALLED_UNSEEN = re.compile(r"operator\b")


def unresolved_at(document: Document, node: Node, name: str, reason: str, *, persistent: bool) -> Unresolved:
    line = document.view.file.line_at(document.offset(node))[:300]
    return Unresolved(name=name, site=document.site(node), source=line, reason=reason, persistent=persistent)


def _code_of(item: Declaration) -> list[Node]:
    """Returns the code that runs with a definition. A class's members and methods are definitions of their own."""
    if item.kind == "class":
        return children_of_type(item.node, "base_class_clause")
    return [item.node]


def _runs_unseen(item: Declaration) -> bool:
    """Whether a definition may run though no code names it."""
    if item.kind == "variable":
        return True
    if item.kind != "function":
        return False
    heading = text(item.node).partition("{")[0]
    return bool(_CALLED_UNSEEN.match(item.name)) or re.search(r"__attribute__.*(con|de)structor", heading) is not None


def _makes_no_object(word: Node) -> bool:
    """Whether a class is only referred to here."""
    spelled = whole_name(word)
    user = spelled.parent
    if is_scope(word) or only_refers(spelled) or user is None:
        return True
    if user.type == "type_descriptor":
        template = user.parent.parent if user.parent else None
        return text(child(template, "name")).endswith("_ptr") or node_type(user.parent) == "sizeof_expression"
    return user.type in ("function_definition", "alias_declaration", "destructor_name", "parameter_declaration")


class _Audit:
    def __init__(self, interpreter: Interpreter, weights: set[str]) -> None:
        self._interpreter, self._program, self._coverage = interpreter, interpreter.program, interpreter.coverage
        self._weights = weights
        self._units = {document: unit for unit in reversed(self._program.units) for document in unit.documents}
        self._all = [item for document in self._units for item in document.declarations]
        self._by_name: dict[str, list[Declaration]] = defaultdict(list)
        for item in self._all:
            if item.kind in ("function", "class", "alias"):
                self._by_name[item.name].append(item)
        self._finder = SuspectFinder(self._program)
        self._copies = CopyFinder(
            self._program, (item for item in self._all if not runtime_allow_list.may_use_containers(item))
        )
        aliases = (item for item in self._all if item.kind == "alias" and not runtime_allow_list.known_arrays(item))
        self._arrays = ArrayFinder(
            interpreter, {item.name for item in aliases if re.search(r"\[|\barray\b", text(item.node))}
        )
        self._suspects: dict[Declaration, list[Suspect]] = {}
        self._risky: set[str] = set()
        self._checked: set[Declaration] = set()

    def unresolved(self) -> Iterator[Unresolved]:
        entered = dict(self._coverage.entered)
        for use in self._interpreter.stubbed_uses:
            if runtime_allow_list.is_support(use.declaration):
                entered.setdefault(use.declaration, "run")
        unseen = [item for item in self._all if _runs_unseen(item)]
        self._find_risky([*entered, *unseen])
        for item in [*unseen, *(item for item, phase in entered.items() if phase not in _AFTER_SET_UP)]:
            yield from self._check(item, persistent=True)
        for item in entered:
            yield from self._check(item, persistent=False)
        yield from self._objects_taken_for_functions()

    # ---- what may take memory, going by names alone

    def _parts(self, item: Declaration) -> list[Declaration]:
        """Returns the members that come with a class whenever an object of it is made."""
        return item.members if item.kind == "class" else []

    def _names_used(self, item: Declaration) -> set[str]:
        used: set[str] = set()
        for part in (item, *self._parts(item)):
            for code in _code_of(part):
                used |= identifiers(text(code)) & self._by_name.keys()
        return used

    def _find_risky(self, roots: list[Declaration]) -> None:
        """Finds the suspects in all that the roots may reach, and the names from which a suspect can be reached."""
        users: dict[str, set[str]] = defaultdict(set)
        suspected, pending = [], list(roots)
        while pending:
            item = pending.pop()
            if item in self._suspects:
                continue
            for part in (item, *self._parts(item)):
                self._suspects[part] = list(self._find_suspects(part))
                if self._suspects[part] and item.kind != "variable":
                    suspected.append(item.name)
            for name in self._names_used(item):
                pending += self._by_name[name]
                if item.kind != "variable":
                    users[name].add(item.name)
        while suspected:
            name = suspected.pop()
            if name not in self._risky:
                self._risky.add(name)
                suspected += users[name]

    def _find_suspects(self, item: Declaration) -> Iterator[Suspect]:
        if item.kind == "class" or item.name in self._weights:
            return
        if runtime_allow_list.may_use_containers(item):
            yield from self._finder.raw_allocations(item.node)
            yield from self._arrays.large_containers(item, self._units[item.document])
            return
        yield from self._finder.suspects(item)
        yield from self._copies.suspects(item)
        for suspect in self._arrays.suspects(item, self._units[item.document], runtime_allow_list.known_arrays(item)):
            if item.kind != "member" or self._may_lie_outside_the_heap(item):
                yield suspect

    def _may_lie_outside_the_heap(self, member: Declaration) -> bool:
        """Whether an object of the member's class may be other than a block that the interpreter lists."""
        owner = member.scope[-1].split("<")[0]
        by_value = re.compile(rf"(?<!struct )(?<!class )\b{owner}\b\s*(<[^;(){{}}]*>)?(\s+\w|\s*[({{,])")
        declared = any(by_value.search(code) for _, code in self._program.documents if owner in code)
        listed = any(owner in identifiers(text(block.site.node)) for block in self._interpreter.heap.allocations)
        return declared or not listed

    # ---- what of it the interpreter has not accounted for

    def _check(self, item: Declaration, *, persistent: bool) -> Iterator[Unresolved]:
        """Yields what is not accounted for in a definition that may run, and in all that runs unseen because of it."""
        pending = [item]
        while pending:
            current = pending.pop()
            if current in self._checked:
                continue
            self._checked.add(current)
            pending += self._parts(current)
            suspects = [suspect for suspect in self._suspects[current] if not self._coverage.accounts_for(suspect.word)]
            for word in self._unfollowed_uses(current):
                targets = self._by_name[text(word)]
                pending += targets
                if not self._coverage.took_memory.isdisjoint(targets):
                    suspects.append(
                        Suspect(word, f"devprof does not follow this use of {text(word)}, which takes memory")
                    )
            for word, reason in suspects:
                name = "".join(text(word).split("[")[0].split()[-1:]).rstrip(";")
                yield unresolved_at(current.document, word, name, reason, persistent=persistent)

    def _unfollowed_uses(self, item: Declaration) -> Iterator[Node]:
        """Yields each word by which a definition names something that may take memory, and that was not followed."""
        for code in _code_of(item):
            for word in words(code, identifiers(text(code)) & self._risky):
                if self._is_use(word, item) and not self._coverage.accounts_for(word):
                    yield word

    def _is_use(self, word: Node, item: Declaration) -> bool:
        spelled = whole_name(word)
        if spelled in (child(spelled.parent, "declarator"), child(spelled.parent, "name")):
            return False  # it is declared here
        if any(target.kind != "function" for target in self._by_name[text(word)]):
            return item.kind == "alias" or not _makes_no_object(word)
        return True

    def _objects_taken_for_functions(self) -> Iterator[Unresolved]:
        """Yields each `T name(size);` outside a function, which reads as a prototype, so that no object was made."""
        values = {item.name for item in self._all if item.kind in ("variable", "enumerator")}
        for document in self._units:
            for node in document.prototypes:
                first = children(child(child(node, "declarator"), "parameters"))[:1]
                spelled = name_parts(child(first[0], "type")) if first else []
                if spelled and spelled[-1].name in values and spelled[-1].name not in self._by_name:
                    name = text(child(child(node, "declarator"), "declarator"))
                    yield unresolved_at(document, node, name, "devprof does not follow how it is made", persistent=True)


def audit(interpreter: Interpreter, weights: set[str]) -> list[Unresolved]:
    """Returns what may take memory and was not accounted for. `weights` name the arrays that are counted as such."""
    return list(_Audit(interpreter, weights).unresolved())

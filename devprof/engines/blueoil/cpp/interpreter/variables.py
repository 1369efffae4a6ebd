"""Gives variables their first values: locals where they are declared, and statics when they are first needed."""

import contextlib
from collections.abc import Iterator

from tree_sitter import Node

from devprof.engines.blueoil.cpp.arithmetic import INT, ZERO, DataModel
from devprof.engines.blueoil.cpp.interpreter.objects import Objects
from devprof.engines.blueoil.cpp.interpreter.state import TooComplex
from devprof.engines.blueoil.cpp.interpreter.store import Lvalue
from devprof.engines.blueoil.cpp.interpreter.type_resolver import name_parts
from devprof.engines.blueoil.cpp.program import CppProgram, TranslationUnit
from devprof.engines.blueoil.cpp.source import identifiers, table_length
from devprof.engines.blueoil.cpp.syntax import (
    Declaration,
    Declarator,
    Document,
    child,
    children,
    declarators,
    first_child,
    specifiers,
    text,
)
from devprof.engines.blueoil.cpp.values import (
    NULL,
    CppValue,
    Integer,
    Items,
    Pointer,
    StaticArray,
    Type,
    Unknown,
    borrowed,
    type_of,
)

_FUEL = 200_000
_SINGLE_OBJECTS = frozenset({"new", "make_unique"})
_ROUND_BRACKETS = ("argument_list", "parameter_list")


def _is_defined_elsewhere(variable: Declaration) -> bool:
    return "extern" in specifiers(variable.node) and variable.initialiser is None


def _initialiser(part: Declarator) -> Node | None:
    """What follows the variable's name. The grammar takes `T x(a);` for the declaration of a function."""
    if brackets := part.layer("function"):
        return child(brackets, "parameters")
    return part.value


def _referred(given: Node) -> Node:
    """The expression that a reference is bound to."""
    if given.type in _ROUND_BRACKETS:
        return first_child(given) or given
    return given


def _are_weights(elements: list[Node]) -> bool:
    """Whether a list is so long that its numbers are data, which decide no size."""
    if not elements:
        return False
    return len(elements) > 64 or bool(table_length(text(elements[0])))


def _is_zeroed_array(part: Declarator) -> bool:
    """Whether a static is an array with no value, or with one as short as `{0}`."""
    return part.layer("array") is not None and len(text(part.value)) < 5


def _unset(name: str, kind: Type) -> CppValue:
    if kind.kind == "array":
        return Items({}, kind)
    return Unknown(f"{name} is not set", kind)


class Variables(Objects):
    """The layer of the machine that declares variables and keeps the static ones."""

    def __init__(self, program: CppProgram, model: DataModel, threads: int, cores: int | None) -> None:
        super().__init__(program, model, threads, cores)
        self._statics: dict[object, dict[str, CppValue]] = {}

    @contextlib.contextmanager
    def guarded(self, node: Node) -> Iterator[None]:
        """Gives the work a fresh allowance; if that runs out, what `node` allocates is unresolved."""
        self.fuel = _FUEL
        try:
            yield
        except (TooComplex, RecursionError):
            self.fuel = _FUEL
            self.coverage.abandon(node)
            self.forget_changes(node, "the code that sets it runs too long for devprof to follow")
            self.suspect(node, "the code is too deeply nested or runs too long for devprof to follow")

    def suspect(self, node: Node, reason: str) -> None:
        if self.program.may_allocate(text(node)):
            self.allocate(node, node, Unknown(reason), INT, "")

    # ---- first values

    def declare(self, node: Node) -> None:
        """Executes a declaration or a typedef inside a function."""
        for part in declarators(node):
            if node.type == "type_definition":
                value: CppValue = self.declared_type(node, part)
            elif specifiers(node).isdisjoint(("static", "thread_local")):
                value = self.initial_value(node, part)
                self.name_allocation(value, part.name, final=False)
            else:
                slot = self._statics.setdefault((self.frame.document, node.start_byte), {})
                if part.name not in slot:
                    slot[part.name] = self._static_variable(node, part)
                self.frame.scopes[0] = self.frame.scopes[0] | {part.name: slot[part.name]}
                continue
            self.frame.scopes[-1][part.name] = value
            if part.layer("reference"):
                self.frame.references.add(part.name)

    def initial_value(self, node: Node, part: Declarator) -> CppValue:
        """The value that the declaration `node` gives to one of its variables."""
        kind, given = self.declared_type(node, part), _initialiser(part)
        self.follow_type(child(node, "type"), kind)
        if given is None:
            if kind.kind in ("class", "owner", "vector"):
                return self.construct(kind, node, [], braces=False)
            return _unset(part.name, kind)
        arguments = children(given)
        if kind.kind == "array" and _are_weights(arguments):
            return Items({}, kind)
        if part.layer("reference"):
            return self._bind_reference(node, _referred(given))
        if given.type in (*_ROUND_BRACKETS, "initializer_list") and kind.kind != "unknown":
            return self.construct(kind, node, arguments, braces=given.type == "initializer_list")
        if given.type in _ROUND_BRACKETS:
            return self._of_unknown_type(kind, self.argument_values(arguments))
        return self.coerce(self.evaluate(given), kind)

    def _bind_reference(self, declaration: Node, referred: Node) -> CppValue:
        """The machine gives a reference to a number or a pointer a copy, so it no longer trusts the original."""
        value = self.argument(referred)
        if "const" not in specifiers(declaration):
            self.forget(referred, "may be changed through a reference")
        return borrowed(value)

    def _of_unknown_type(self, kind: Type, values: list[CppValue]) -> CppValue:
        if len(values) == 1:
            return self.coerce(values[0], kind)
        return Unknown(f"{kind.name} is not known", kind)

    # ---- statics

    def _static_slot(self, declaration: Declaration, unit: TranslationUnit) -> dict[str, CppValue]:
        # A static or const variable in a header exists once in each unit that includes it.
        own = declaration.private or not specifiers(declaration.node).isdisjoint(("static", "const", "constexpr"))
        return self._statics.setdefault((declaration, unit if own else None), {})

    def static_value(self, declaration: Declaration, unit: TranslationUnit, bindings: dict[str, CppValue]) -> CppValue:
        """The present value of a static variable or an enumerator, which is initialised on first use."""
        name = declaration.name
        if _is_defined_elsewhere(declaration):
            definition = self._definition_of(declaration)
            if definition is None:
                return Unknown(f"{name} is defined elsewhere")
            declaration, unit = definition
        if bindings:
            slot = self._statics.setdefault((declaration, unit, *bindings.items()), {})
        else:
            slot = self._static_slot(declaration, unit)
        if name not in slot:
            slot[name] = Unknown(f"{name} depends on itself")
            with self._as_at_start_up(), self.inside(declaration, unit, bindings):
                if declaration.kind == "enumerator":
                    slot[name] = self._value_in_enum(declaration.node)
                else:
                    slot[name] = self._first_value(declaration)
        return slot[name]

    def _definition_of(self, extern: Declaration) -> tuple[Declaration, TranslationUnit] | None:
        for other, home in self.program.definitions.get(extern.name, ()):
            if other.kind == "variable" and other.scope == extern.scope and not _is_defined_elsewhere(other):
                return other, home
        return None

    @contextlib.contextmanager
    def _as_at_start_up(self) -> Iterator[None]:
        """A static is initialised before main() and for certain, whichever code happens to need it first."""
        phase, step, uncertainty, types_only = self.phase, self.step, self.uncertainty, self.types_only
        self.phase = "static"
        self.step = None
        self.uncertainty = ""
        self.types_only = False
        try:
            yield
        finally:
            self.phase, self.step, self.uncertainty, self.types_only = phase, step, uncertainty, types_only

    def _value_in_enum(self, node: Node) -> CppValue:
        """Counts on from the last enumerator that is given a value."""
        offset = 0
        while not child(node, "value") and node.prev_named_sibling:
            node, offset = node.prev_named_sibling, offset + 1
        given = child(node, "value")
        first = self.evaluate(given) if given else ZERO
        if isinstance(first, Integer):
            return Integer(first.value + offset, first.type)
        return first

    def _first_value(self, variable: Declaration) -> CppValue:
        assert variable.declarator
        value = self._static_variable(variable.node, variable.declarator)
        constant = not specifiers(variable.node).isdisjoint(("const", "constexpr"))
        if isinstance(value, Integer) and not constant and self.program.is_assigned(variable.name):
            return Unknown(f"{variable.name} is changed at run time", value.type)
        return value

    def _static_variable(self, node: Node, part: Declarator) -> CppValue:
        if _is_zeroed_array(part):
            kind = self.declared_type(node, part)
            element = self.resolve(child(node, "type"))
            if kind.size and element.size:
                self.static_arrays.append(StaticArray(part.name, kind.size, element.size))
                if "thread_local" not in specifiers(node):
                    self.coverage.follow(part.layer("array"))
                return Pointer(self.static_arrays[-1], element=element)
        uncertainty = ""
        if "thread_local" in specifiers(node):
            uncertainty = "each thread has its own"
        with self.uncertain(uncertainty):
            value = self.initial_value(node, part)
        self.name_allocation(value, part.name, final=True)
        if isinstance(value, Unknown) and part.value is None and part.layer("pointer"):
            return NULL
        return value

    def static_lvalue(self, node: Node) -> Lvalue | None:
        path = tuple(part.name for part in name_parts(node))
        found = [item for item in self.frame.unit.look_up(path, self.frame.namespace) if item.kind == "variable"]
        if not found:
            return None
        value = self.static_value(found[-1], self.frame.unit, {})
        slot = self._static_slot(found[-1], self.frame.unit)
        if path[-1] not in slot:
            return None
        return Lvalue(slot, path[-1], lasting=True, type=type_of(value))

    def start_up(self) -> None:
        """Runs the initialisers of the static variables that may allocate, in link order."""
        for unit in self.program.units:
            for document in unit.documents:
                for item in self._made_at_start_up(document):
                    with self.inside(item, unit, {}), self.guarded(item.node):
                        self.static_value(item, unit, {})

    def _made_at_start_up(self, document: Document) -> list[Declaration]:
        known = self.program.made_at_start_up
        if document not in known:
            known[document] = list(filter(self._matters_at_start_up, document.declarations))
        return known[document]

    def _may_take_memory(self, code: str) -> bool:
        """Counts single objects too, which `may_allocate` does not."""
        return self.program.may_allocate(code) or not _SINGLE_OBJECTS.isdisjoint(identifiers(code))

    def _matters_at_start_up(self, item: Declaration) -> bool:
        part = item.declarator
        if item.kind != "variable" or part is None or item.template or "extern" in specifiers(item.node):
            return False
        if part.layer("array") and text(part.value) in ("", "{}", "{0}"):
            return True
        return self._may_take_memory(text(item.node))

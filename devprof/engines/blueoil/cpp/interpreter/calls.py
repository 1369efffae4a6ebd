"""Calls the project's own functions and methods, and chooses among their overloads."""

import abc
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct
from tree_sitter import Node

from devprof.engines.blueoil.cpp.arithmetic import BOOL, ONE
from devprof.engines.blueoil.cpp.interpreter.library import RESIZING_METHODS, Library
from devprof.engines.blueoil.cpp.interpreter.type_resolver import name_parts, template_parameters
from devprof.engines.blueoil.cpp.known_names import SETS_ITS_ARGUMENTS
from devprof.engines.blueoil.cpp.program import Callee, ends_with
from devprof.engines.blueoil.cpp.syntax import (
    Declaration,
    Declarator,
    Scope,
    child,
    children,
    declarator,
    memoized,
    node_type,
    specifiers,
    text,
)
from devprof.engines.blueoil.cpp.values import (
    Aggregate,
    Allocation,
    CppValue,
    Instance,
    Items,
    Number,
    Pointer,
    Type,
    Unknown,
    copied,
    element_of,
    instance_behind,
    is_owner,
    type_of,
)

_MOST_OVERLOADS = 4


class CallArguments(NamedTuple):
    """What a call passes: the expressions, their values, and the template arguments that it spells out."""

    nodes: list[Node]
    values: list[CppValue]
    explicit: tuple[CppValue, ...] = ()


class _Overload(Struct, frozen=True):
    """A function that a call may mean, and what the call binds its template's parameters to."""

    callee: Callee
    bindings: dict[str, CppValue]


@memoized
def parameters(function: Declaration) -> list[Node]:
    if function.declarator is None:
        return []
    listing = child(function.declarator.layer("function"), "parameters")
    return [parameter for parameter in children(listing) if text(parameter) != "void"]


@memoized
def parameter_declarator(parameter: Node) -> Declarator:
    return declarator(child(parameter, "declarator"))


@memoized
def _is_reference(parameter: Node) -> bool:
    return parameter_declarator(parameter).layer("reference") is not None


def _is_output(parameter: Node) -> bool:
    return _is_reference(parameter) and "const" not in specifiers(parameter)


def _is_method(callee: Callee) -> bool:
    scope = callee.function.scope
    owner = scope[-1].split("<")[0] if scope else ""
    return callee.unit.has_class(owner)


def _is_constructor(function: Declaration) -> bool:
    return function.scope[-1:] == (function.name,)


def _is_variadic(callee: Callee) -> bool:
    return "..." in text(child(callee.function.node, "declarator"))


def _taking(count: int, callees: list[Callee]) -> list[Callee]:
    """Those with `count` parameters, the variadic last; or else those with more, which may have defaults."""
    exact = [callee for callee in callees if len(parameters(callee.function)) == count]
    if exact:
        return sorted(exact, key=_is_variadic)
    return [callee for callee in callees if len(parameters(callee.function)) > count]


def _may_be_address(value: CppValue) -> bool:
    if isinstance(value, Instance):
        return False
    kind = type_of(value)
    return kind is None or kind.kind != "real"


def _in_scope(callees: list[Callee], scope: Scope) -> list[Callee]:
    return [callee for callee in callees if callee.function.scope == scope]


def _all_equal(items: Sequence[object]) -> bool:
    return all(item == items[0] for item in items)


def _ambiguous(name: str) -> str:
    return f"devprof cannot tell which {name}() is called"


def _forget_numbers(instance: Instance, reason: str) -> None:
    for name, value in instance.fields.items():
        if isinstance(value, Number):
            instance.fields[name] = Unknown(f"{name} is not known: {reason}", value.type)


class Calls(Library):
    """The layer of the machine that finds the function that a call means, and enters it."""

    @abc.abstractmethod
    def run_body(self, function: Declaration) -> CppValue: ...

    @abc.abstractmethod
    def initialise_members(self, instance: Instance, constructor: Declaration | None) -> None: ...

    def follow_type(self, spelled: Node | None, kind: Type) -> None:
        """Notes that an object of this type is made here, if it is a type whose making the machine follows."""
        if kind.kind in ("class", "vector"):
            self.coverage.follow(spelled)

    # ---- what is called

    def _call_expression(self, node: Node) -> CppValue:
        function, arguments = child(node, "function"), children(child(node, "arguments"))
        if node_type(function) == "field_expression":
            return self._call_method(node, function, arguments)
        if node_type(function) not in ("parenthesized_expression", "lambda_expression"):
            return self._call_by_name(node, function, arguments)
        # The grammar takes the cast `(T)(x)` for a call.
        named = self.evaluate(function)
        if isinstance(named, Type):
            return self.construct(named, node, arguments, braces=False)
        return self._unknown_call("a function object", arguments)

    def _call_by_name(self, node: Node, function: Node | None, arguments: list[Node]) -> CppValue:
        """Calls a function of the project or of the library, or makes an object of the type of that name."""
        *qualifiers, (name, template) = name_parts(function)
        callees = self._free_functions(name, tuple(part.name for part in qualifiers))
        if not callees:
            known = self.standard_function(node, name, template, arguments)
            if known is not None:
                self.coverage.follow(function)
                return known
        if not callees or _is_constructor(callees[0].function):
            kind = self.resolve(function)
            if kind.kind != "unknown":
                self.follow_type(function, kind)
                return self.construct(kind, node, arguments, braces=False)
        if not callees:
            return self._unknown_call(name, arguments)
        self.coverage.follow(function)
        if self.stub(callees[0].function, node, len(arguments)):
            return self._unknown_call(name, arguments)
        this = None
        if callees[0].function.scope == self.frame.namespace:
            this = self.frame.this
        explicit = self.template_arguments(template)
        return self.invoke(callees, CallArguments(arguments, self.argument_values(arguments), explicit), this)

    def _free_functions(self, name: str, qualifiers: Scope) -> list[Callee]:
        """The project's functions that `qualifiers::name` may mean here."""
        if qualifiers[:1] == ("std",):
            return []
        found = self.program.functions(name, self.frame.unit)
        if qualifiers:
            return [callee for callee in found if ends_with(callee.function.scope, qualifiers)]
        for depth in range(len(self.frame.namespace), -1, -1):
            if near := _in_scope(found, self.frame.namespace[:depth]):
                return near
        # By `using`, or by the namespace of an argument.
        return [callee for callee in found if not _is_method(callee)]

    def methods(self, kind: Type, name: str) -> list[Callee]:
        if kind.declaration is None:
            return []
        return _in_scope(self.program.functions(name, kind.unit), kind.declaration.inner)

    def _call_method(self, node: Node, function: Node | None, arguments: list[Node]) -> CppValue:
        owner, name = child(function, "argument"), name_parts(child(function, "field"))[-1].name
        value = self.evaluate(owner)
        if text(child(function, "operator")) == "." or isinstance(value, Items):
            known = self.standard_method(node, owner, value, name, arguments)
            if known is not None:
                self.coverage.follow(child(function, "field"))
                return known
        instance = instance_behind(value)
        if instance is not None:
            callees = self.methods(instance.type, name)
            if callees:
                self.coverage.follow(child(function, "field"))
                if self.stub(callees[0].function, node, len(arguments)):
                    return self._unknown_call(name, arguments)
                return self.invoke(callees, CallArguments(arguments, self.argument_values(arguments)), instance)
            _forget_numbers(instance, f"devprof does not follow the inherited {name}()")
        if self.program.may_allocate(name):
            self._try_every_method(name, arguments)
        elif name in RESIZING_METHODS and self.phase != "run":
            self.suspect(node, f"the type of {text(owner)} is not known")
        return self._unknown_call(name, arguments)

    def _try_every_method(self, name: str, arguments: list[Node]) -> None:
        """For an object of unknown class: whatever a method of this name allocates is unresolved."""
        with self.uncertain(_ambiguous(name)):
            for callee in filter(_is_method, self.program.functions(name, self.frame.unit)):
                self.invoke([callee], CallArguments(arguments, self.argument_values(arguments)), None)

    def _unknown_call(self, name: str, arguments: list[Node]) -> CppValue:
        if name != "assert":
            for argument in arguments:
                self.evaluate(argument)
        if name in SETS_ITS_ARGUMENTS:
            for argument in arguments:
                self.forget(argument, f"is changed by {name}()")
        return Unknown(f"{name}() is known only at run time")

    def matters(self, node: Node) -> bool:
        """Whether a call whose result is unused can allocate, free, or change the caller's variables."""
        function = child(node, "function")
        if self.phase != "run" or function is None or self.program.may_allocate(text(node)):
            return True
        name = name_parts(function)[-1].name
        if function.type == "field_expression" or "&" in text(node) or "free" in name:
            return True
        callees = self.program.functions(name, self.frame.unit)
        return any(_is_output(parameter) for callee in callees for parameter in parameters(callee.function))

    # ---- overloads

    def invoke(self, callees: list[Callee], arguments: CallArguments, this: Instance | None) -> CppValue:
        """Calls the one among `callees` that takes the arguments."""
        overloads = self._overloads(callees, arguments)
        if len(overloads) == 1:
            return self._enter(overloads[0], arguments, this)
        return self._try_each(callees[0].function.name, overloads, arguments, this)

    def _overloads(self, callees: list[Callee], arguments: CallArguments) -> list[_Overload]:
        """Those that may take the arguments. If none seems to, all that have enough parameters."""
        candidates = _taking(len(arguments.values), callees)
        viable = []
        for callee in candidates:
            bindings = self._deduce(callee, arguments)
            if bindings is not None:
                viable.append(_Overload(callee, bindings))
        return viable or [_Overload(callee, {}) for callee in candidates]

    def _deduce(self, callee: Callee, arguments: CallArguments) -> dict[str, CppValue] | None:
        """The template's bindings, or None if the arguments cannot be this function's."""
        function, unit = callee
        bindings = dict(zip(template_parameters(function), arguments.explicit, strict=False))
        with self.inside(function, unit, {}):
            for parameter, value in zip(parameters(function), arguments.values, strict=False):
                if not self._may_take(function, parameter, value, bindings):
                    return None
        return bindings

    def _may_take(self, function: Declaration, parameter: Node, value: CppValue, bindings: dict[str, CppValue]) -> bool:
        """False only if the parameter surely does not take the value. Fills `bindings`."""
        part = parameter_declarator(parameter)
        if part.layer("pointer") or part.layer("array"):
            return _may_be_address(value)
        pattern = child(parameter, "type")
        if pattern is None:
            return True
        if element_of(value) and self._is_number(function, pattern):
            return False
        actual = type_of(value)
        if actual is None:
            return True
        fits = self.unify(function, pattern, actual, bindings)
        # A misfit rules out only an object: anything else may be converted.
        return fits is not False or not isinstance(value, Instance)

    def _is_number(self, function: Declaration, pattern: Node) -> bool:
        """Whether a parameter of this type takes no array or pointer."""
        if text(pattern) in template_parameters(function):
            return False
        kind = self.resolve(pattern)
        return kind.is_number and kind != BOOL

    def _try_each(
        self, name: str, overloads: list[_Overload], arguments: CallArguments, this: Instance | None
    ) -> CppValue:
        """Overloads that cannot be told apart are all tried; only what they agree on is kept."""
        start = len(self.allocations)
        results, allocated = [], []
        for overload in overloads[:_MOST_OVERLOADS]:
            before = len(self.allocations)
            results.append(self._enter(overload, arguments, this))
            allocated.append([(made.site.node, made.size) for made in self.allocations[before:]])
        if 0 < len(overloads) <= _MOST_OVERLOADS and _all_equal(allocated):
            repeats = self.allocations[start + len(allocated[0]) :]
            self.heap_events = [event for event in self.heap_events if event.allocation not in repeats]
            del self.allocations[start + len(allocated[0]) :]
            if _all_equal(results):
                return results[0]
        else:
            for made in self.allocations[start:]:
                made.size, made.reason = None, _ambiguous(name)
        return Unknown(_ambiguous(name))

    # ---- entering a function

    def _enter(self, overload: _Overload, arguments: CallArguments, this: Instance | None) -> CppValue:
        function, unit = overload.callee
        class_bindings = this.type.bindings if this else {}
        with self.inside(function, unit, class_bindings | overload.bindings, this):
            if self.types_only:
                return self.coerce(ONE, self._return_type(function))
            self.coverage.entered.setdefault(function, self.phase)
            taken = self.memory_taken
            variables = self._bind_parameters(function, arguments.values)
            if this is not None and function.name == this.type.name:
                self.initialise_members(this, function)
            result = self.run_body(function)
        if self.memory_taken > taken:
            self.coverage.took_memory.add(function)
        self._write_back(function, variables, arguments.nodes)
        self._free_unheld(arguments.values)
        return result

    def _free_unheld(self, values: list[CppValue]) -> None:
        """Frees the vectors and smart pointers that were made only to be passed."""
        for value in values:
            if is_owner(value) and isinstance(value.target, Allocation) and not value.target.holders:
                self.release(value)

    def _bind_parameters(self, function: Declaration, values: list[CppValue]) -> dict[str, CppValue]:
        """Opens the scope of the parameters, and returns it."""
        variables: dict[str, CppValue] = {}
        self.frame.scopes.append(variables)
        for index, parameter in enumerate(parameters(function)):
            value = values[index] if index < len(values) else self.evaluate(child(parameter, "default_value"))
            variables[parameter_declarator(parameter).name] = self._passed(parameter, value)
        return variables

    def _passed(self, parameter: Node, value: CppValue) -> CppValue:
        """The value as the function sees it: shared with the caller, copied or converted."""
        if isinstance(value, Items):
            return value
        if _is_reference(parameter) and isinstance(value, Instance | Pointer):
            return value
        if isinstance(value, Instance):
            return copied(value)
        return self.coerce(value, self.declared_type(parameter, parameter_declarator(parameter)))

    def _write_back(self, function: Declaration, variables: dict[str, CppValue], arguments: list[Node]) -> None:
        """Gives the caller what became of its references. Objects and arrays were shared all along."""
        for parameter, argument in zip(parameters(function), arguments, strict=False):
            if not _is_output(parameter):
                continue
            value = variables[parameter_declarator(parameter).name]
            if not isinstance(value, Aggregate):
                self.store(self.lvalue(argument), value, text(argument))

    def _return_type(self, function: Declaration) -> Type:
        kind = self.declared_type(function.node, function.declarator)
        if kind.kind == "unknown":
            return Type("other", kind.name)
        return kind

"""Calls the project's own functions and methods, and chooses among their overloads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct
from tree_sitter import Node

from devprof.engines.blueoil.cpp.arithmetic import BOOL, ONE
from devprof.engines.blueoil.cpp.interpreter.conversions import coerce
from devprof.engines.blueoil.cpp.interpreter.expressions import argument_values
from devprof.engines.blueoil.cpp.interpreter.library import RESIZING_METHODS, standard_function, standard_method
from devprof.engines.blueoil.cpp.interpreter.type_resolver import template_parameters
from devprof.engines.blueoil.cpp.known_names import SETS_ITS_ARGUMENTS
from devprof.engines.blueoil.cpp.program import Callee, CppProgram, ends_with
from devprof.engines.blueoil.cpp.syntax import (
    Declaration,
    Scope,
    child,
    children,
    memoized,
    name_parts,
    node_type,
    parameter_declarator,
    parameters,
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

if TYPE_CHECKING:
    from devprof.engines.blueoil.cpp.interpreter.interpreter import Interpreter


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
    """Returns the callees that may take `count` arguments.

    They are those with so many parameters, the variadic last; or else those with more, which may have defaults.
    """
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


def call_expression(interp: Interpreter, node: Node) -> CppValue:
    function, arguments = child(node, "function"), children(child(node, "arguments"))
    if node_type(function) == "field_expression":
        return _call_method(interp, node, function, arguments)
    if node_type(function) not in ("parenthesized_expression", "lambda_expression"):
        return _call_by_name(interp, node, function, arguments)
    # The grammar takes the cast `(T)(x)` for a call.
    named = interp.evaluate(function)
    if isinstance(named, Type):
        return interp.construct(named, node, arguments, braces=False)
    return _unknown_call(interp, "a function object", arguments)


def _call_by_name(interp: Interpreter, node: Node, function: Node | None, arguments: list[Node]) -> CppValue:
    """Calls a function of the project or of the library, or makes an object of the type of that name."""
    *qualifiers, (name, template) = name_parts(function)
    callees = _free_functions(interp, name, tuple(part.name for part in qualifiers))
    if not callees:
        known = standard_function(interp, node, name, template, arguments)
        if known is not None:
            interp.coverage.follow(function)
            return known
    if not callees or _is_constructor(callees[0].function):
        kind = interp.types.resolve(function)
        if kind.kind != "unknown":
            interp.coverage.follow_type(function, kind)
            return interp.construct(kind, node, arguments, braces=False)
    if not callees:
        return _unknown_call(interp, name, arguments)
    interp.coverage.follow(function)
    if interp.stub(callees[0].function, node, len(arguments)):
        return _unknown_call(interp, name, arguments)
    this = None
    if callees[0].function.scope == interp.state.frame.namespace:
        this = interp.state.frame.this
    explicit = interp.types.template_arguments(template)
    return invoke(interp, callees, CallArguments(arguments, argument_values(interp, arguments), explicit), this)


def _free_functions(interp: Interpreter, name: str, qualifiers: Scope) -> list[Callee]:
    """The project's functions that `qualifiers::name` may mean here."""
    if qualifiers[:1] == ("std",):
        return []
    found = interp.program.functions(name, interp.state.frame.unit)
    if qualifiers:
        return [callee for callee in found if ends_with(callee.function.scope, qualifiers)]
    for depth in range(len(interp.state.frame.namespace), -1, -1):
        if near := _in_scope(found, interp.state.frame.namespace[:depth]):
            return near
    # By `using`, or by the namespace of an argument.
    return [callee for callee in found if not _is_method(callee)]


def methods(program: CppProgram, kind: Type, name: str) -> list[Callee]:
    if kind.declaration is None:
        return []
    return _in_scope(program.functions(name, kind.unit), kind.declaration.inner)


def _call_method(interp: Interpreter, node: Node, function: Node | None, arguments: list[Node]) -> CppValue:
    owner, name = child(function, "argument"), name_parts(child(function, "field"))[-1].name
    value = interp.evaluate(owner)
    if text(child(function, "operator")) == "." or isinstance(value, Items):
        known = standard_method(interp, node, owner, value, name, arguments)
        if known is not None:
            interp.coverage.follow(child(function, "field"))
            return known
    instance = instance_behind(value)
    if instance is not None:
        callees = methods(interp.program, instance.type, name)
        if callees:
            interp.coverage.follow(child(function, "field"))
            if interp.stub(callees[0].function, node, len(arguments)):
                return _unknown_call(interp, name, arguments)
            return invoke(interp, callees, CallArguments(arguments, argument_values(interp, arguments)), instance)
        _forget_numbers(instance, f"devprof does not follow the inherited {name}()")
    if interp.program.may_allocate(name):
        _try_every_method(interp, name, arguments)
    elif name in RESIZING_METHODS and interp.state.phase != "run":
        interp.heap.allocate_unresolved(node, f"the type of {text(owner)} is not known")
    return _unknown_call(interp, name, arguments)


def _try_every_method(interp: Interpreter, name: str, arguments: list[Node]) -> None:
    """Calls each method of this name, for an object of unknown class. Whatever they allocate is unresolved."""
    with interp.state.uncertain(_ambiguous(name)):
        for callee in filter(_is_method, interp.program.functions(name, interp.state.frame.unit)):
            invoke(interp, [callee], CallArguments(arguments, argument_values(interp, arguments)), None)


def _unknown_call(interp: Interpreter, name: str, arguments: list[Node]) -> CppValue:
    """Stands in for a call that is not followed: evaluates its arguments, and returns an unknown value."""
    if name != "assert":
        for argument in arguments:
            interp.evaluate(argument)
    if name in SETS_ITS_ARGUMENTS:
        for argument in arguments:
            interp.store.forget(argument, f"is changed by {name}()")
    return Unknown(f"{name}() is known only at run time")


def matters(interp: Interpreter, node: Node) -> bool:
    """Whether a call whose result is unused can allocate, free, or change the caller's variables."""
    function = child(node, "function")
    if interp.state.phase != "run" or function is None or interp.program.may_allocate(text(node)):
        return True
    name = name_parts(function)[-1].name
    if function.type == "field_expression" or "&" in text(node) or "free" in name:
        return True
    callees = interp.program.functions(name, interp.state.frame.unit)
    return any(_is_output(parameter) for callee in callees for parameter in parameters(callee.function))


def invoke(interp: Interpreter, callees: list[Callee], arguments: CallArguments, this: Instance | None) -> CppValue:
    """Calls the one among `callees` that takes the arguments."""
    overloads = _overloads(interp, callees, arguments)
    if len(overloads) == 1:
        return _enter(interp, overloads[0], arguments, this)
    return _try_each(interp, callees[0].function.name, overloads, arguments, this)


def _overloads(interp: Interpreter, callees: list[Callee], arguments: CallArguments) -> list[_Overload]:
    """Returns the callees that may take the arguments, or, if none seems to, all that have enough parameters."""
    candidates = _taking(len(arguments.values), callees)
    viable = []
    for callee in candidates:
        bindings = _deduce(interp, callee, arguments)
        if bindings is not None:
            viable.append(_Overload(callee, bindings))
    return viable or [_Overload(callee, {}) for callee in candidates]


def _deduce(interp: Interpreter, callee: Callee, arguments: CallArguments) -> dict[str, CppValue] | None:
    """Returns the template's bindings, or None if the arguments cannot be this function's."""
    function, unit = callee
    bindings = dict(zip(template_parameters(function), arguments.explicit, strict=False))
    with interp.state.inside(function, unit, {}):
        for parameter, value in zip(parameters(function), arguments.values, strict=False):
            if not _may_take(interp, function, parameter, value, bindings):
                return None
    return bindings


def _may_take(
    interp: Interpreter, function: Declaration, parameter: Node, value: CppValue, bindings: dict[str, CppValue]
) -> bool:
    """Whether the parameter may take the value, which is false only if it surely does not. Fills `bindings`."""
    part = parameter_declarator(parameter)
    if part.layer("pointer") or part.layer("array"):
        return _may_be_address(value)
    pattern = child(parameter, "type")
    if pattern is None:
        return True
    if element_of(value) and _is_number(interp, function, pattern):
        return False
    actual = type_of(value)
    if actual is None:
        return True
    fits = interp.types.unify(function, pattern, actual, bindings)
    # A misfit rules out only an object: anything else may be converted.
    return fits is not False or not isinstance(value, Instance)


def _is_number(interp: Interpreter, function: Declaration, pattern: Node) -> bool:
    """Whether a parameter of this type takes no array or pointer."""
    if text(pattern) in template_parameters(function):
        return False
    kind = interp.types.resolve(pattern)
    return kind.is_number and kind != BOOL


def _try_each(
    interp: Interpreter, name: str, overloads: list[_Overload], arguments: CallArguments, this: Instance | None
) -> CppValue:
    """Calls each of the overloads that cannot be told apart, and keeps only what they agree on."""
    start = len(interp.heap.allocations)
    results, allocated = [], []
    for overload in overloads[:_MOST_OVERLOADS]:
        before = len(interp.heap.allocations)
        results.append(_enter(interp, overload, arguments, this))
        allocated.append([(made.site.node, made.size) for made in interp.heap.allocations[before:]])
    if 0 < len(overloads) <= _MOST_OVERLOADS and _all_equal(allocated):
        repeats = interp.heap.allocations[start + len(allocated[0]) :]
        interp.heap.events = [event for event in interp.heap.events if event.allocation not in repeats]
        del interp.heap.allocations[start + len(allocated[0]) :]
        if _all_equal(results):
            return results[0]
    else:
        for made in interp.heap.allocations[start:]:
            made.size, made.reason = None, _ambiguous(name)
    return Unknown(_ambiguous(name))


def _enter(interp: Interpreter, overload: _Overload, arguments: CallArguments, this: Instance | None) -> CppValue:
    function, unit = overload.callee
    class_bindings = this.type.bindings if this else {}
    with interp.state.inside(function, unit, class_bindings | overload.bindings, this):
        if interp.state.types_only:
            return coerce(interp.types, ONE, _return_type(interp, function))
        interp.coverage.entered.setdefault(function, interp.state.phase)
        taken = interp.memory_taken
        variables = _bind_parameters(interp, function, arguments.values)
        if this is not None and function.name == this.type.name:
            interp.initialise_members(this, function)
        result = interp.run_body(function)
    if interp.memory_taken > taken:
        interp.coverage.took_memory.add(function)
    _write_back(interp, function, variables, arguments.nodes)
    _free_unheld(interp, arguments.values)
    return result


def _free_unheld(interp: Interpreter, values: list[CppValue]) -> None:
    """Frees the vectors and smart pointers that were made only to be passed."""
    for value in values:
        if is_owner(value) and isinstance(value.target, Allocation) and not value.target.holders:
            interp.heap.release(value)


def _bind_parameters(interp: Interpreter, function: Declaration, values: list[CppValue]) -> dict[str, CppValue]:
    """Opens the scope of the parameters, and returns it."""
    variables: dict[str, CppValue] = {}
    interp.state.frame.scopes.append(variables)
    for index, parameter in enumerate(parameters(function)):
        value = values[index] if index < len(values) else interp.evaluate(child(parameter, "default_value"))
        variables[parameter_declarator(parameter).name] = _passed(interp, parameter, value)
    return variables


def _passed(interp: Interpreter, parameter: Node, value: CppValue) -> CppValue:
    """The value as the function sees it: shared with the caller, copied or converted."""
    if isinstance(value, Items):
        return value
    if _is_reference(parameter) and isinstance(value, Instance | Pointer):
        return value
    if isinstance(value, Instance):
        return copied(value)
    return coerce(interp.types, value, interp.types.declared_type(parameter, parameter_declarator(parameter)))


def _write_back(
    interp: Interpreter, function: Declaration, variables: dict[str, CppValue], arguments: list[Node]
) -> None:
    """Gives the caller what became of its references. Objects and arrays were shared all along."""
    for parameter, argument in zip(parameters(function), arguments, strict=False):
        if not _is_output(parameter):
            continue
        value = variables[parameter_declarator(parameter).name]
        if not isinstance(value, Aggregate):
            interp.store.assign(interp.store.lvalue(argument), value, text(argument))


def _return_type(interp: Interpreter, function: Declaration) -> Type:
    kind = interp.types.declared_type(function.node, function.declarator)
    if kind.kind == "unknown":
        return Type("other", kind.name)
    return kind

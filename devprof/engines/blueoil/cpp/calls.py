"""Calls the project's own functions, methods and constructors."""

import abc
import math

from tree_sitter import Node

from devprof.engines.blueoil.cpp.arithmetic import BOOL, INT
from devprof.engines.blueoil.cpp.library import Library
from devprof.engines.blueoil.cpp.program import Callee
from devprof.engines.blueoil.cpp.syntax import (
    Declaration,
    Declarator,
    child,
    children,
    declarator,
    remembered,
    specifiers,
    text,
)
from devprof.engines.blueoil.cpp.types import name_parts, parameter_name
from devprof.engines.blueoil.cpp.values import (
    CppValue,
    Instance,
    Integer,
    Items,
    Pointer,
    StaticArray,
    Type,
    Unknown,
    copied,
    element_of,
    type_of,
)

_MOST_OVERLOADS = 4


@remembered
def parameters(function: Declaration) -> list[Node]:
    layer = function.declarator.layer("function") if function.declarator else None
    return [parameter for parameter in children(child(layer, "parameters")) if text(parameter) != "void"]


@remembered
def _is_reference(parameter: Node) -> bool:
    return declarator(child(parameter, "declarator")).layer("reference") is not None


def _is_output(parameter: Node) -> bool:
    return _is_reference(parameter) and "const" not in specifiers(parameter)


class Calls(Library):
    @abc.abstractmethod
    def run_body(self, function: Declaration) -> CppValue: ...

    @abc.abstractmethod
    def initial_value(self, node: Node, part: Declarator) -> CppValue: ...

    def call(self, node: Node) -> CppValue:
        function, arguments = child(node, "function"), children(child(node, "arguments"))
        if function is not None and function.type == "field_expression":
            return self._call_method(node, function, arguments)
        if function is not None and function.type in ("parenthesized_expression", "lambda_expression"):
            # The grammar takes the cast `(T)(x)` for a call.
            named = self.evaluate(function)
            if isinstance(named, Type):
                return self.construct(named, node, arguments, braces=False)
            return self._unknown_call("a function object", arguments)
        parts = name_parts(function)
        name, template = parts[-1]
        qualifiers = tuple(part[0] for part in parts[:-1])
        callees = [] if qualifiers[:1] == ("std",) else self._free_functions(name, qualifiers)
        if not callees and (known := self.standard_function(node, name, template, arguments)) is not None:
            return known
        if not callees or callees[0][0].scope[-1:] == (name,):
            kind = self.resolve(function)
            if kind.kind != "unknown":
                return self.construct(kind, node, arguments, braces=False)
        if not callees:
            return self._unknown_call(name, arguments)
        this = self.frame.this if callees[0][0].scope == self.frame.namespace else None
        return self.invoke(callees, arguments, this, self.template_arguments(template))

    def _free_functions(self, name: str, qualifiers: tuple[str, ...]) -> list[Callee]:
        found = self.program.functions(name, self.frame.unit)
        if qualifiers:
            return [callee for callee in found if callee[0].scope[-len(qualifiers) :] == qualifiers]
        for depth in range(len(self.frame.namespace), -1, -1):
            if near := [callee for callee in found if callee[0].scope == self.frame.namespace[:depth]]:
                return near
        # By `using`, or by the namespace of an argument.
        return [callee for callee in found if not self._is_method(callee)]

    @staticmethod
    def _is_method(callee: Callee) -> bool:
        owner = callee[0].scope[-1].split("<")[0] if callee[0].scope else ""
        return any(item.kind == "class" for item in callee[1].named(owner))

    def methods(self, kind: Type, name: str) -> list[Callee]:
        inner = kind.declaration.inner if kind.declaration else None
        return [callee for callee in self.program.functions(name, kind.unit) if callee[0].scope == inner]

    def _call_method(self, node: Node, function: Node, arguments: list[Node]) -> CppValue:
        owner, name = child(function, "argument"), name_parts(child(function, "field"))[-1][0]
        value = self.evaluate(owner)
        if text(child(function, "operator")) == "." or isinstance(value, Items):
            known = self.standard_method(node, owner, value, name, arguments)
            if known is not None:
                return known
        instance = value.target if isinstance(value, Pointer) else value
        if isinstance(instance, Instance) and (callees := self.methods(instance.type, name)):
            return self.invoke(callees, arguments, instance)
        if self.program.may_allocate(name):
            with self.doubting(f"devprof cannot tell which {name}() is called"):
                for callee in filter(self._is_method, self.program.functions(name, self.frame.unit)):
                    self.invoke([callee], arguments, None)
        elif name in ("resize", "reserve", "assign") and self.phase != "run":
            self.suspect(node, f"the type of {text(owner)} is not known")
        return self._unknown_call(name, arguments)

    def _unknown_call(self, name: str, arguments: list[Node]) -> CppValue:
        if name != "assert":
            for argument in arguments:
                self.evaluate(argument)
        return Unknown(f"{name}() is known only at run time")

    def matters(self, node: Node) -> bool:
        """Whether a call whose result is unused can allocate, free, or change the caller's variables."""
        function = child(node, "function")
        if self.phase != "run" or function is None or self.program.may_allocate(text(node)):
            return True
        name = name_parts(function)[-1][0]
        callees = self.program.functions(name, self.frame.unit)
        outputs = any(_is_output(parameter) for callee, _ in callees for parameter in parameters(callee))
        return outputs or function.type == "field_expression" or "&" in text(node) or "free" in name

    def _deduce(
        self, callee: Callee, values: list[CppValue], explicit: tuple[CppValue, ...]
    ) -> dict[str, CppValue] | None:
        """The template's bindings, or None if the arguments cannot be this function's."""
        function, unit = callee
        names = map(parameter_name, children(function.template))
        bindings = dict(zip(names, explicit, strict=False))
        with self.inside(function, unit, {}):
            for parameter, value in zip(parameters(function), values, strict=False):
                pattern, actual = child(parameter, "type"), type_of(value)
                part = declarator(child(parameter, "declarator"))
                indirect = bool(part.layer("pointer") or part.layer("array"))
                if indirect and (isinstance(value, Instance) or (actual and actual.kind == "real")):
                    return None
                if pattern is None or indirect:
                    continue
                if element_of(value) and self._is_number(function, pattern):
                    return None
                if actual is None:
                    continue
                if self.unify(function, pattern, actual, bindings) is False and isinstance(value, Instance):
                    return None
        return bindings

    def _is_number(self, function: Declaration, pattern: Node) -> bool:
        """Whether a parameter of this type takes no array or pointer."""
        if text(pattern) in map(parameter_name, children(function.template)):
            return False
        kind = self.resolve(pattern)
        return kind.kind in ("integer", "real") and kind != BOOL

    def invoke(
        self, callees: list[Callee], arguments: list[Node], this: Instance | None, explicit: tuple[CppValue, ...] = ()
    ) -> CppValue:
        values = [self.argument(argument) for argument in arguments]
        return self._dispatch(callees, values, arguments, this, explicit)

    def _dispatch(
        self,
        callees: list[Callee],
        values: list[CppValue],
        arguments: list[Node],
        this: Instance | None,
        explicit: tuple[CppValue, ...],
    ) -> CppValue:
        name = callees[0][0].name
        exact = [callee for callee in callees if len(parameters(callee[0])) == len(values)]
        exact.sort(key=lambda callee: "..." in text(child(callee[0].node, "declarator")))
        callees = exact or [callee for callee in callees if len(parameters(callee[0])) > len(values)]
        deduced = [(callee, self._deduce(callee, values, explicit)) for callee in callees]
        viable = [(callee, bindings) for callee, bindings in deduced if bindings is not None]
        if len(viable) == 1:
            return self._enter(*viable[0], values, arguments, this)
        # Overloads that cannot be told apart are all tried; only what they agree on is kept.
        reason = f"devprof cannot tell which {name}() is called"
        viable = viable or [(callee, {}) for callee in callees]
        start, outcomes, results = len(self.allocations), [], []
        for callee, bindings in viable[:_MOST_OVERLOADS]:
            before = len(self.allocations)
            results.append(self._enter(callee, bindings, values, arguments, this))
            outcomes.append([(made.site.node, made.size) for made in self.allocations[before:]])
        if len(viable) <= _MOST_OVERLOADS and outcomes and all(outcome == outcomes[0] for outcome in outcomes):
            del self.allocations[start + len(outcomes[0]) :]
            return results[0] if all(result == results[0] for result in results) else Unknown(reason)
        for made in self.allocations[start:]:
            made.size, made.reason = None, reason
        return Unknown(reason)

    def _enter(
        self,
        callee: Callee,
        bindings: dict[str, CppValue],
        values: list[CppValue],
        arguments: list[Node],
        this: Instance | None,
    ) -> CppValue:
        function, unit = callee
        variables: dict[str, CppValue] = {}
        declared = [(parameter, declarator(child(parameter, "declarator"))) for parameter in parameters(function)]
        with self.inside(function, unit, (this.type.bindings if this else {}) | bindings, this):
            if self.types_only:
                return self.coerce(Integer(1, INT), self._return_type(function))
            self.frame.scopes.append(variables)
            for index, (parameter, part) in enumerate(declared):
                default = child(parameter, "default_value")
                value = values[index] if index < len(values) else self.evaluate(default)
                if isinstance(value, Instance | Items) or (isinstance(value, Pointer) and _is_reference(parameter)):
                    variables[part.name] = (
                        value if _is_reference(parameter) or isinstance(value, Items) else copied(value)
                    )
                else:
                    variables[part.name] = self.coerce(value, self.declared_type(parameter, part))
            if this and function.name == this.type.name:
                self.initialise_members(this, function)
            result = self.run_body(function)
        for (parameter, part), argument in zip(declared, arguments, strict=False):
            if _is_output(parameter) and not isinstance(variables[part.name], Instance | Items):
                self.store(self.lvalue(argument), variables[part.name], text(argument))
        return result

    def _return_type(self, function: Declaration) -> Type:
        kind = self.declared_type(function.node, function.declarator)
        return Type("other", kind.name) if kind.kind == "unknown" else kind

    def initialise_members(self, instance: Instance, constructor: Declaration | None) -> None:
        declaration, unit = instance.type.declaration, instance.type.unit
        if declaration is None or unit is None:
            return
        lists = (
            [part for part in children(constructor.node) if part.type == "field_initializer_list"]
            if constructor
            else []
        )
        given = {text(children(item)[0]): children(item)[-1] for item in (children(lists[0]) if lists else ())}
        for member in declaration.members:
            if member.name in given:
                kind = self.member_type(instance, member.name) or Type("unknown", "auto")
                braces = given[member.name].type == "initializer_list"
                value = self.construct(
                    kind, given[member.name], children(given[member.name]), braces=braces, name=member.name
                )
            else:
                assert member.declarator
                with self.inside(member, unit, instance.type.bindings, instance):
                    value = self.initial_value(member.node, member.declarator)
            self.christen(value, member.name, for_good=self.phase != "run")
            instance.fields[member.name] = value
        for base in (part for part in children(declaration.node) if part.type == "base_class_clause"):
            with self.inside(declaration, unit, instance.type.bindings):
                for name in children(base):
                    made = self.construct(self.resolve(name), name, children(given.get(text(name))), braces=False)
                    instance.fields = (made.fields if isinstance(made, Instance) else {}) | instance.fields

    def construct(self, kind: Type, node: Node, arguments: list[Node], *, braces: bool, name: str = "") -> CppValue:
        if kind.kind == "vector" and not braces:
            spelled = name_parts(child(node, "type") or child(node, "function"))
            element = children(spelled[-1][1]) if spelled and spelled[-1][0] == "vector" else []
            by_member = f"typename decltype(this->{name})::value_type" if name else ""
            return self.make_vector(
                kind, node, arguments, self.frame.document.source(element[0]) if element else by_member
            )
        values = [self.argument(argument) for argument in arguments]
        if kind.kind == "vector":
            return Pointer(None, not values, kind)
        if kind.kind != "class":
            if braces and kind.kind == "array":
                return self.coerce(Items({str(index): value for index, value in enumerate(values)}), kind)
            return self.coerce(values[0] if values else Integer(0, INT), kind)
        if len(values) == 1 and isinstance(values[0], Instance) and values[0].type.name == kind.name:
            return copied(values[0])
        _note_view(values)
        instance = Instance(kind)
        if constructors := [c for c in self.methods(kind, kind.name) if values or not parameters(c[0]) or not braces]:
            self._dispatch(constructors, values, arguments, instance, ())
        if not instance.fields:
            self.initialise_members(instance, None)
            given = self.coerce(Items({str(index): value for index, value in enumerate(values)}), kind)
            instance.fields |= given.fields if isinstance(given, Instance) and not constructors else {}
        return instance


def _note_view(values: list[CppValue]) -> None:
    """An object made from a static array, rows and columns uses that much of the array."""
    array = values[0].target if len(values) == 3 and isinstance(values[0], Pointer) else None
    if isinstance(array, StaticArray):
        extents = [value.value if isinstance(value, Integer) else array.size for value in values[1:]]
        array.spanned = max(array.spanned or 0, min(array.size, math.prod(extents) * array.element_size))

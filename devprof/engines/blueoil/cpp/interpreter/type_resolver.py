"""Resolves names and types: aliases, templates and their specialisations, and the layout of classes."""

import contextlib
import dataclasses
import re
from collections.abc import Iterable, Iterator

from tree_sitter import Node

from devprof.base.units import round_up
from devprof.engines.blueoil.cpp.arithmetic import INT, DataModel
from devprof.engines.blueoil.cpp.interpreter.state import Evaluator, ExecutionState
from devprof.engines.blueoil.cpp.program import TranslationUnit
from devprof.engines.blueoil.cpp.source import identifiers
from devprof.engines.blueoil.cpp.syntax import (
    CLASS_NODES,
    Declaration,
    Declarator,
    NamePart,
    child,
    children,
    children_of_type,
    declarator,
    first_child,
    name_parts,
    on_one_line,
    parse_expression,
    text,
)
from devprof.engines.blueoil.cpp.values import CppValue, Instance, Integer, Type, Unknown, type_of

_TRANSPARENT = re.compile(r"(remove_(cv|const|volatile|reference)|decay|add_(const|volatile))(_t)?")


def _parameter_name(parameter: Node) -> str:
    if "type_parameter" in parameter.type:
        return text(child(parameter, "name") or first_child(parameter))
    return declarator(child(parameter, "declarator")).name


def template_parameters(declaration: Declaration) -> list[str]:
    return [_parameter_name(parameter) for parameter in children(declaration.template)]


def unknown_type(name: str) -> Type:
    return Type("unknown", on_one_line(name))


def array_of(element: Type, count: CppValue) -> Type:
    size = None
    if element.size is not None and isinstance(count, Integer):
        size = element.size * count.value
    return Type("array", element.name + "[]", size, element.align, element=element)


def _is_unknown_type(value: CppValue) -> bool:
    return isinstance(value, Type) and value.kind == "unknown"


def _length_to_template(parts: list[NamePart]) -> int:
    """Returns how many parts can be looked up as one path, as what follows a template depends on its arguments."""
    for count, part in enumerate(parts, start=1):
        if part.arguments:
            return count
    return len(parts)


def _declared_in(owner: Type, name: str) -> list[Declaration]:
    """The types and variables of this name inside a class or an enum."""
    if owner.declaration is None or owner.unit is None:
        return []
    inner = owner.declaration.inner or (*owner.declaration.scope, owner.declaration.name)
    return [item for item in owner.unit.named(name) if item.scope == inner and item.kind != "function"]


def _defining(found: list[Declaration]) -> Declaration:
    """The last declaration that gives the variable a value, or else the last of all."""
    for item in reversed(found):
        if item.initialiser:
            return item
    return found[-1]


def _core_of(pattern: Node) -> Node:
    """Returns the type without its qualifiers, unless it is a pointer, a reference or an array."""
    if pattern.type == "type_descriptor" and not child(pattern, "declarator"):
        return child(pattern, "type") or pattern
    return pattern


def _has_plain_layout(item: Declaration) -> bool:
    """Whether its members alone decide the size of a class. With a destructor, `new[]` adds a header too."""
    if children_of_type(item.node, "base_class_clause"):
        return False
    if re.search(r"\bvirtual\b|~\s*\w+\s*\(\s*\)", text(item.body)):
        return False
    return "#pragma pack" not in item.document.view.file.code


def _is_plain_member(member: Declaration, kind: Type) -> bool:
    if kind.kind in ("owner", "vector"):
        return False
    return not children_of_type(member.node, "bitfield_clause", "attribute_specifier")


def _standard_template(name: str, first: Type, rest: list[CppValue]) -> Type | None:
    """Returns the type that a standard template makes of the type `first`, or None if it is not a known one."""
    if _TRANSPARENT.fullmatch(name):
        return first
    if name == "vector":
        return Type("vector", name, element=first, arguments=(first, *rest))
    if name in ("unique_ptr", "shared_ptr"):
        return Type("owner", name, element=first, arguments=(first, *rest))
    if name in ("array", "complex"):
        return array_of(first, rest[0] if rest else Integer(2, INT))
    return None


class TypeResolver:
    """Says what a name or a type means in the present frame. The evaluator gives it the constants inside types."""

    def __init__(self, state: ExecutionState, model: DataModel, evaluator: Evaluator) -> None:
        self._state, self._model, self._evaluator = state, model, evaluator
        # Types already worked out, by whatever decides them.
        self._known: dict[object, CppValue] = {}

    @contextlib.contextmanager
    def types_only(self) -> Iterator[None]:
        """Evaluates with stand-ins for the results of calls. Types that are worked out from those are not kept."""
        outer, known = self._state.types_only, self._known
        self._state.types_only, self._known = True, dict(known)
        try:
            yield
        finally:
            self._state.types_only, self._known = outer, known

    def look_up(self, parts: list[NamePart]) -> CppValue:
        """Returns the type or the value that a qualified name stands for."""
        first = parts[0].name if parts else ""
        holder = self._state.local(first)
        if holder is not None:
            return self._within(holder[first], parts[1:])
        names, frame = tuple(part.name for part in parts), self._state.frame
        for count in range(_length_to_template(parts), 0, -1):
            if found := frame.unit.look_up(names[:count], frame.namespace):
                value = self._declared(found, frame.unit, self._bindings_for(found[0]), parts[count - 1].arguments)
                return self._within(value, parts[count:])
        if first == "std":
            parts = parts[1:]
        return self._standard(parts) or Unknown(f"{'::'.join(names)} is not declared")

    def _bindings_for(self, item: Declaration) -> dict[str, CppValue]:
        """Returns the template arguments that a declaration shares with the present code, if it lies beside it."""
        if item.scope and item.scope == self._state.frame.namespace:
            return self._state.frame.scopes[0]
        return {}

    def _within(self, outer: CppValue, parts: list[NamePart]) -> CppValue:
        """Returns what `outer::parts` stands for."""
        for name, arguments in parts:
            if not isinstance(outer, Type) or outer.unit is None:
                return Unknown(f"{name} is not declared")
            found = _declared_in(outer, name)
            if not found:
                return Unknown(f"{name} is not declared")
            outer = self._declared(found, outer.unit, outer.bindings, arguments)
        return outer

    def template_arguments(self, arguments: Node | None) -> tuple[CppValue, ...]:
        return tuple(self.type_or_value(argument) for argument in children(arguments))

    def type_or_value(self, node: Node) -> CppValue:
        """Evaluates a template argument, which the grammar takes for a type whenever it could be one."""
        if node.type != "type_descriptor":
            return self._evaluator.evaluate(node)
        kind = self.resolve(node)
        if kind.kind != "unknown":
            return kind
        value = self._evaluator.evaluate(parse_expression(text(node)))
        if isinstance(value, Unknown):
            return kind
        return value

    def bind(self, declaration: Declaration, unit: TranslationUnit, given: tuple[CppValue, ...]) -> dict[str, CppValue]:
        """Pairs a template's parameters with their arguments or defaults."""
        bindings: dict[str, CppValue] = {}
        for index, parameter in enumerate(children(declaration.template)):
            name = _parameter_name(parameter)
            if index < len(given):
                bindings[name] = given[index]
                continue
            with self._state.inside(declaration, unit, bindings):
                if default := child(parameter, "default_type"):
                    bindings[name] = self.resolve(default)
                elif default := child(parameter, "default_value"):
                    bindings[name] = self._evaluator.evaluate(default)
        return bindings

    def _declared(
        self, found: list[Declaration], unit: TranslationUnit, outer: dict[str, CppValue], arguments: Node | None
    ) -> CppValue:
        """Returns the type or the value that the declarations of one name define.

        `outer` are the bindings of the template around them.
        """
        item = found[-1]
        given = self.template_arguments(arguments)
        if classes := [other for other in found if other.kind == "class"]:
            key = (item, unit, given)
            if key not in self._known:
                self._known[key] = Type("class", item.name)  # stands in while its members point back at it
                self._known[key] = self._instantiate(classes, unit, given)
            return self._known[key]
        bindings = outer
        if item.template:
            bindings = outer | self.bind(item, unit, given)
        if item.kind in ("variable", "enumerator"):
            return self._evaluator.static_value(_defining(found), unit, bindings)
        with self._state.inside(item, unit, bindings):
            if item.kind != "enum":
                return self.declared_type(item.node, item.declarator)
            base = child(item.node, "base")
            underlying = self.resolve(base) if base else INT
            return dataclasses.replace(underlying, declaration=item, unit=unit)

    def _instantiate(self, classes: list[Declaration], unit: TranslationUnit, given: tuple[CppValue, ...]) -> Type:
        """Returns the class, or the last of its specialisations that fits; unknown if one may or may not fit."""
        primary = chosen = next((item for item in classes if "<" not in item.inner[-1]), classes[0])
        bindings = self.bind(primary, unit, given)
        arguments = tuple(bindings.values())
        for special in classes:
            patterns = children(child(child(special.node, "name"), "arguments"))
            deduced: dict[str, CppValue] = {}
            if patterns and len(patterns) <= len(arguments):
                with self._state.inside(special, unit, {}):
                    fits = self._unify_all(special, patterns, arguments, deduced)
                if fits is None:
                    return unknown_type(primary.name)
                if fits:
                    chosen, bindings = special, deduced
        kind = Type("class", primary.name, arguments=arguments, declaration=chosen, unit=unit, bindings=bindings)
        return self._laid_out(kind, chosen, unit)

    def unify(
        self, template: Declaration, pattern: Node, actual: CppValue, bindings: dict[str, CppValue]
    ) -> bool | None:
        """Whether `actual` fits `pattern`, or None if that cannot be told. Fills `bindings`."""
        names = set(template_parameters(template))
        core = _core_of(pattern)
        if text(core) in names:
            return bindings.setdefault(text(core), actual) == actual
        if isinstance(actual, Unknown) or _is_unknown_type(actual):
            return None
        if names.isdisjoint(identifiers(text(core))):
            return self._is_same(pattern, actual)
        name, arguments = name_parts(core)[-1]
        if arguments is None or not isinstance(actual, Type):
            return None
        if actual.name == name:
            return self._unify_all(template, children(arguments), actual.arguments, bindings)
        if self._state.frame.unit.has_class(name):
            return False
        return None  # the name may be an alias of the actual type

    def _unify_all(
        self,
        template: Declaration,
        patterns: list[Node],
        actuals: Iterable[CppValue],
        bindings: dict[str, CppValue],
    ) -> bool | None:
        """Unifies each pattern with its argument. One misfit decides it, even if others cannot be told."""
        fits = set()
        for pattern, actual in zip(patterns, actuals, strict=False):
            fits.add(self.unify(template, pattern, actual, bindings))
        if False in fits:
            return False
        if None in fits:
            return None
        return True

    def _is_same(self, pattern: Node, actual: CppValue) -> bool | None:
        """Whether `actual` is what a pattern without template parameters spells, or None if that cannot be told."""
        wanted = self.type_or_value(pattern) if pattern.type == "type_descriptor" else self.resolve(pattern)
        if _is_unknown_type(wanted):
            wanted = self._evaluator.evaluate(_core_of(pattern))
        if isinstance(wanted, Integer) and isinstance(actual, Integer):
            return wanted.value == actual.value
        if isinstance(wanted, Type) and wanted.kind != "unknown":
            return wanted == actual
        return None

    def _laid_out(self, kind: Type, item: Declaration, unit: TranslationUnit) -> Type:
        """The class with its size and alignment, which stay unknown for all but plain classes."""
        if not _has_plain_layout(item):
            return kind
        heading = text(item.node).replace(text(item.body), "")
        packed = "packed" in identifiers(heading)
        end, align = 0, 1
        with self._state.inside(item, unit, kind.bindings):
            for member in item.members:
                own = self.declared_type(member.node, member.declarator)
                step = self._alignment(text(member.node), 1 if packed else own.align)
                if own.size is None or step is None or not _is_plain_member(member, own):
                    return kind
                start = 0 if item.node.type == "union_specifier" else round_up(end, step)
                end = max(end, start + own.size)
                align = max(align, step)
            final = self._alignment(heading, align)
        if final is None:
            return kind
        return dataclasses.replace(kind, size=round_up(max(end, 1), final), align=final)

    def _alignment(self, source: str, natural: int) -> int | None:
        """The natural alignment, raised by any that `source` asks for; None if that is not known."""
        match = re.search(r"\b(?:alignas|aligned|__aligned__)\b\s*(?:\(([^()]*)\))?", source)
        if not match:
            return natural
        value = self._evaluator.evaluate(parse_expression(match[1] or "?"))
        if isinstance(value, Integer):
            return max(natural, value.value)
        return None

    def _standard(self, parts: list[NamePart]) -> CppValue | None:
        """Returns what a name of the standard library means, for the few that sizes are written with."""
        if not parts:
            return None
        name, arguments = parts[0]
        if arguments is None:
            if name == "CHAR_BIT":
                return Integer(8, INT)
            return self._model.built_in(name)
        given = self.template_arguments(arguments)
        if not given:
            return None
        first, *rest = given
        if isinstance(first, Type):
            return _standard_template(name, first, rest)
        if name in ("conditional_t", "conditional") and isinstance(first, Integer) and len(rest) == 2:
            return rest[0] if first.value else rest[1]
        return None

    def resolve(self, node: Node | None) -> Type:
        """The type that `node` spells. It is remembered under all that can change its meaning."""
        if node is None:
            return unknown_type("a type")
        source = text(node)
        used = []
        for name in identifiers(source):
            holder = self._state.local(name)
            if holder is not None:
                used.append((name, holder[name]))
        frame = self._state.frame
        key = (source, frame.namespace, frame.unit, *frame.scopes[0].values(), *used)
        known = self._known.get(key)
        if not isinstance(known, Type):
            known = self._known[key] = self._resolve(node, source)
        return known

    def _resolve(self, node: Node, source: str) -> Type:
        self._state.spend_fuel()
        if node.type == "type_descriptor":
            return self.declared_type(node, declarator(child(node, "declarator")))
        if node.type in ("primitive_type", "sized_type_specifier"):
            return self._model.built_in(source) or unknown_type(source)
        if node.type == "placeholder_type_specifier":
            return unknown_type("auto")
        if node.type == "decltype":
            return type_of(self._evaluator.evaluate(first_child(node))) or unknown_type(source)
        parts = name_parts(node)
        if node.type in (*CLASS_NODES, "enum_specifier"):
            parts = name_parts(child(node, "name")) or [NamePart(f"unnamed{node.start_byte}")]
        value = self.look_up(parts)
        if isinstance(value, Type):
            return value
        return unknown_type(source)

    def declared_type(self, declaration: Node, part: Declarator | None) -> Type:
        """Returns the type that a declaration gives to one of its declarators."""
        kind = self.resolve(child(declaration, "type"))
        if part is None:
            return kind
        for layer in part.layers:
            if "pointer" in layer.type:
                kind = self._model.pointer_to(kind)
            elif "array" in layer.type:
                kind = array_of(kind, self._evaluator.evaluate(child(layer, "size")))
        return kind

    def member_type(self, instance: Instance, name: str) -> Type | None:
        """Returns the declared type of an object's data member, or None if its class has no such member."""
        declaration, unit = instance.type.declaration, instance.type.unit
        key = (declaration, unit, name, instance.type.arguments)
        if declaration and unit and key not in self._known:
            for member in unit.named(name):
                if member.kind == "member" and member.scope == declaration.inner:
                    with self._state.inside(member, unit, instance.type.bindings):
                        self._known[key] = self.declared_type(member.node, member.declarator)
        known = self._known.get(key)
        if isinstance(known, Type):
            return known
        return None

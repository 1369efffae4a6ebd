"""Resolves names and types: aliases, templates and their specialisations, and the layout of classes."""

import dataclasses
import re

from tree_sitter import Node

from devprof.engines.blueoil.cpp.arithmetic import INT
from devprof.engines.blueoil.cpp.program import TranslationUnit
from devprof.engines.blueoil.cpp.source import identifiers
from devprof.engines.blueoil.cpp.state import State
from devprof.engines.blueoil.cpp.syntax import (
    CLASS_NODES,
    Declaration,
    Declarator,
    child,
    children,
    declarator,
    parse_expression,
    remembered,
    text,
)
from devprof.engines.blueoil.cpp.values import CppValue, Integer, Type, Unknown, type_of

# A qualified name: each part, with its template arguments if it has any.
Parts = list[tuple[str, Node | None]]

_TRANSPARENT = re.compile(r"(remove_(cv|const|volatile|reference)|decay|add_(const|volatile))(_t)?")


@remembered
def name_parts(node: Node | None) -> Parts:
    if node is None:
        return []
    if node.type == "qualified_identifier":
        return name_parts(child(node, "scope")) + name_parts(child(node, "name"))
    if node.type in ("dependent_name", "dependent_type"):
        return name_parts(children(node)[0])
    if node.type.startswith("template_"):
        return [(text(child(node, "name")), child(node, "arguments"))]
    return [(text(node), None)]


def parameter_name(parameter: Node) -> str:
    if "type_parameter" in parameter.type:
        return text(child(parameter, "name") or next(iter(children(parameter)), None))
    return declarator(child(parameter, "declarator")).name


def unknown_type(name: str) -> Type:
    return Type("unknown", " ".join(name.split()))


class Types(State):
    def local(self, name: str) -> dict[str, CppValue] | None:
        """The scope or object that holds `name`."""
        for scope in reversed(self.frame.scopes):
            if name in scope:
                return scope
        this = self.frame.this
        return this.fields if this and name in this.fields else None

    def meaning(self, parts: Parts) -> CppValue:
        """What a name stands for, be it a type or a value."""
        name = parts[0][0] if parts else ""
        holder = self.local(name)
        if holder is not None:
            return self._within(holder[name], parts[1:])
        names = tuple(part[0] for part in parts)
        for count in range(len(parts), 0, -1):
            if any(arguments for _, arguments in parts[: count - 1]):
                continue
            if found := self.frame.unit.look_up(names[:count], self.frame.namespace):
                outer = self.frame.scopes[0] if found[0].scope and found[0].scope == self.frame.namespace else {}
                value = self._declared(found, self.frame.unit, outer, parts[count - 1][1])
                return self._within(value, parts[count:])
        return self._standard(parts[1:] if name == "std" else parts) or Unknown(f"{'::'.join(names)} is not declared")

    def _within(self, outer: CppValue, parts: Parts) -> CppValue:
        for name, arguments in parts:
            found = []
            if isinstance(outer, Type) and outer.declaration and outer.unit:
                inner = outer.declaration.inner or (*outer.declaration.scope, outer.declaration.name)
                found = [item for item in outer.unit.named(name) if item.scope == inner and item.kind != "function"]
            if not found or not isinstance(outer, Type) or not outer.unit:
                return Unknown(f"{name} is not declared")
            outer = self._declared(found, outer.unit, outer.bindings, arguments)
        return outer

    def template_arguments(self, arguments: Node | None) -> tuple[CppValue, ...]:
        return tuple(self.type_or_value(argument) for argument in children(arguments))

    def type_or_value(self, node: Node) -> CppValue:
        if node.type != "type_descriptor":
            return self.evaluate(node)
        kind = self.resolve(node)
        if kind.kind == "unknown" and (expression := parse_expression(text(node))):
            value = self.evaluate(expression)
            return kind if isinstance(value, Unknown) else value
        return kind

    def bind(self, declaration: Declaration, unit: TranslationUnit, given: tuple[CppValue, ...]) -> dict[str, CppValue]:
        """Pairs a template's parameters with their arguments or defaults."""
        bindings: dict[str, CppValue] = {}
        for index, parameter in enumerate(children(declaration.template)):
            name = parameter_name(parameter)
            if index < len(given):
                bindings[name] = given[index]
                continue
            with self.inside(declaration, unit, bindings):
                if default := child(parameter, "default_type"):
                    bindings[name] = self.resolve(default)
                elif default := child(parameter, "default_value"):
                    bindings[name] = self.evaluate(default)
        return bindings

    def _declared(
        self, found: list[Declaration], unit: TranslationUnit, outer: dict[str, CppValue], arguments: Node | None
    ) -> CppValue:
        item = found[-1]
        given = self.template_arguments(arguments)
        if classes := [other for other in found if other.kind == "class"]:
            if (key := (item, unit, given)) not in self.known_types:
                self.known_types[key] = Type("class", item.name)  # stands in while its members point back at it
                self.known_types[key] = self._instantiate(classes, unit, given)
            return self.known_types[key]
        bindings = outer | self.bind(item, unit, given) if item.template else outer
        if item.kind in ("variable", "enumerator"):
            defined = [other for other in found if other.declarator and other.declarator.value]
            return self.static_value(defined[-1] if defined else item, unit, bindings)
        with self.inside(item, unit, bindings):
            if item.kind == "enum":
                base = self.resolve(child(item.node, "base")) if child(item.node, "base") else INT
                return dataclasses.replace(base, declaration=item, unit=unit)
            return self.declared_type(item.node, item.declarator)

    def _instantiate(self, classes: list[Declaration], unit: TranslationUnit, given: tuple[CppValue, ...]) -> Type:
        primary = chosen = next((item for item in classes if "<" not in item.inner[-1]), classes[0])
        bindings = self.bind(primary, unit, given)
        arguments = tuple(bindings.values())
        for special in classes:
            patterns = children(child(child(special.node, "name"), "arguments"))
            deduced: dict[str, CppValue] = {}
            if patterns and len(patterns) <= len(arguments):
                with self.inside(special, unit, {}):
                    fits = [self.unify(special, *pair, deduced) for pair in zip(patterns, arguments, strict=False)]
                if None in fits and False not in fits:
                    return unknown_type(primary.name)
                if all(fits):
                    chosen, bindings = special, deduced
        kind = Type("class", primary.name, arguments=arguments, declaration=chosen, unit=unit, bindings=bindings)
        return self._laid_out(kind, chosen, unit)

    def unify(
        self, template: Declaration, pattern: Node, actual: CppValue, bindings: dict[str, CppValue]
    ) -> bool | None:
        """Whether `actual` fits `pattern`, or None if that cannot be told. Fills `bindings`."""
        names = {parameter_name(parameter) for parameter in children(template.template)}
        plain = pattern.type == "type_descriptor" and not child(pattern, "declarator")
        core = (child(pattern, "type") if plain else None) or pattern
        if text(core) in names:
            return bindings.setdefault(text(core), actual) == actual
        if isinstance(actual, Unknown) or (isinstance(actual, Type) and actual.kind == "unknown"):
            return None
        if names.isdisjoint(identifiers(text(core))):
            wanted = self.type_or_value(pattern) if pattern.type == "type_descriptor" else self.resolve(core)
            if isinstance(wanted, Type) and wanted.kind == "unknown":
                wanted = self.evaluate(core)
            if isinstance(wanted, Integer) and isinstance(actual, Integer):
                return wanted.value == actual.value
            return wanted == actual if isinstance(wanted, Type) and wanted.kind != "unknown" else None
        name, arguments = name_parts(core)[-1]
        if arguments is None or not isinstance(actual, Type):
            return None
        if actual.name != name:
            return False if any(item.kind == "class" for item in self.frame.unit.named(name)) else None
        fits = [
            self.unify(template, *pair, bindings) for pair in zip(children(arguments), actual.arguments, strict=False)
        ]
        return False if False in fits else None if None in fits else True

    def _laid_out(self, kind: Type, item: Declaration, unit: TranslationUnit) -> Type:
        """The size stays unknown for all but plain classes: with a destructor, `new[]` adds a header too."""
        body = text(child(item.node, "body"))
        heading = text(item.node).replace(body, "")
        inherits = any(part.type == "base_class_clause" for part in children(item.node))
        if (
            inherits
            or re.search(r"\bvirtual\b|~\s*\w+\s*\(\s*\)", body)
            or "#pragma pack" in item.document.view.file.code
        ):
            return kind
        packed = "packed" in identifiers(heading)
        end, align = 0, 1
        with self.inside(item, unit, kind.bindings):
            for member in item.members:
                own = self.declared_type(member.node, member.declarator)
                unusual = any(part.type in ("bitfield_clause", "attribute_specifier") for part in children(member.node))
                step = self._alignment(text(member.node), 1 if packed else own.align)
                if own.size is None or step is None or unusual or own.kind in ("owner", "vector"):
                    return kind
                start = 0 if item.node.type == "union_specifier" else -(-end // step) * step
                end, align = max(end, start + own.size), max(align, step)
            final = self._alignment(heading, align)
        return kind if final is None else dataclasses.replace(kind, size=-(-max(end, 1) // final) * final, align=final)

    def _alignment(self, source: str, natural: int) -> int | None:
        if not (match := re.search(r"\b(?:alignas|aligned|__aligned__)\b\s*(?:\(([^()]*)\))?", source)):
            return natural
        value = self.evaluate(parse_expression(match[1] or "?"))
        return max(natural, value.value) if isinstance(value, Integer) else None

    def _standard(self, parts: Parts) -> CppValue | None:
        """The little of the standard library that sizes are written with."""
        name, arguments = parts[0] if parts else ("", None)
        if arguments is None:
            return Integer(8, INT) if name == "CHAR_BIT" else self.model.built_in(name)
        first, *rest = self.template_arguments(arguments) or (Unknown(""),)
        if name in ("conditional_t", "conditional") and isinstance(first, Integer) and len(rest) == 2:
            return rest[0] if first.value else rest[1]
        if not isinstance(first, Type):
            return None
        if _TRANSPARENT.fullmatch(name):
            return first
        if name in ("unique_ptr", "shared_ptr", "vector"):
            return Type("vector" if name == "vector" else "owner", name, element=first, arguments=(first, *rest))
        if name in ("array", "complex"):
            return self._array_of(first, rest[0] if rest else Integer(2, INT))
        return None

    @staticmethod
    def _array_of(element: Type, count: CppValue) -> Type:
        size = element.size * count.value if element.size is not None and isinstance(count, Integer) else None
        return Type("array", element.name + "[]", size, element.align, element=element)

    def resolve(self, node: Node | None) -> Type:
        if node is None:
            return unknown_type("a type")
        source = text(node)
        used = [(name, holder[name]) for name in identifiers(source) if (holder := self.local(name)) is not None]
        key = (source, self.frame.namespace, self.frame.unit, *self.frame.scopes[0].values(), *used)
        known = self.known_types.get(key)
        if not isinstance(known, Type):
            known = self.known_types[key] = self._resolve(node, source)
        return known

    def _resolve(self, node: Node, source: str) -> Type:
        self.burn()
        if node.type == "type_descriptor":
            return self.declared_type(node, declarator(child(node, "declarator")))
        if node.type in ("primitive_type", "sized_type_specifier"):
            return self.model.built_in(source) or unknown_type(source)
        if node.type == "placeholder_type_specifier":
            return unknown_type("auto")
        if node.type == "decltype":
            return type_of(self.evaluate(children(node)[0] if children(node) else None)) or unknown_type(source)
        parts = name_parts(node)
        if node.type in (*CLASS_NODES, "enum_specifier"):
            parts = name_parts(child(node, "name")) or [(f"unnamed{node.start_byte}", None)]
        value = self.meaning(parts)
        return value if isinstance(value, Type) else unknown_type(source)

    def declared_type(self, declaration: Node, part: Declarator | None) -> Type:
        kind = self.resolve(child(declaration, "type"))
        for layer in part.layers if part else ():
            if "pointer" in layer.type:
                kind = self.model.pointer_to(kind)
            elif "array" in layer.type:
                kind = self._array_of(kind, self.evaluate(child(layer, "size")))
        return kind

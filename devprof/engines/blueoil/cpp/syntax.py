"""Syntax trees, and the declarations in them."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import tree_sitter_cpp
from tree_sitter import Language, Node, Parser

from devprof.engines.blueoil.cpp.preprocess import View
from devprof.engines.blueoil.cpp.source import blank

Scope = tuple[str, ...]

CLASS_NODES = ("class_specifier", "struct_specifier", "union_specifier")
NAME_NODES = ("identifier", "field_identifier", "type_identifier", "qualified_identifier", "destructor_name")

# Between `class` and its name, this derails the grammar.
_VISIBILITY = re.compile(r'__attribute__\s*\(\(\s*visibility\s*\(\s*"\w+"\s*\)\s*\)\)')
_LANGUAGE = Language(tree_sitter_cpp.language())


def parse(source: str) -> Node:
    return Parser(_LANGUAGE).parse(source.encode("latin-1", "replace")).root_node


# The machine asks the same nodes the same questions for every layer.
remembered = functools.lru_cache(maxsize=1 << 15)


@remembered
def text(node: Node | None) -> str:
    return (node.text or b"").decode("latin-1") if node else ""


@remembered
def child(node: Node | None, name: str) -> Node | None:
    return node.child_by_field_name(name) if node else None


def children(node: Node | None) -> list[Node]:
    return node.named_children if node else []


def descendants(node: Node) -> Iterator[Node]:
    stack = [node]
    while stack:
        yield (current := stack.pop())
        stack += reversed(current.named_children)


@functools.lru_cache(maxsize=4096)
def parse_expression(source: str) -> Node | None:
    """For text that the grammar, which cannot tell types from values, took for a type."""
    root = parse(f"auto x = {source};")
    return None if root.has_error else child(child(root.named_children[0], "declarator"), "value")


@functools.lru_cache(maxsize=4096)
def parse_type(source: str) -> Node | None:
    root = parse(f"using x = {source};")
    return None if root.has_error else child(root.named_children[0], "type")


class Declarator(NamedTuple):
    """`layers` are the pointers, arrays and parameter lists around the name, outermost first."""

    name: str
    layers: tuple[Node, ...]
    value: Node | None

    def layer(self, kind: str) -> Node | None:
        return next((layer for layer in self.layers if kind in layer.type), None)


@remembered
def declarator(node: Node | None, value: Node | None = None) -> Declarator:
    layers = []
    while node is not None and node.type.endswith("declarator"):
        if node.type == "init_declarator":
            value = child(node, "value")
        else:
            layers.append(node)
        inner = child(node, "declarator")
        if inner is None and ("reference" in node.type or node.type.startswith(("parenthesized", "attributed"))):
            inner = next(iter(node.named_children), None)
        node = inner
    return Declarator("".join(text(node).split()), tuple(layers), value)


@remembered
def declarators(node: Node) -> list[Declarator]:
    """All that one declaration declares."""
    found: list[Declarator] = []
    for index, part in enumerate(node.children):
        role = node.field_name_for_child(index)
        if role == "declarator":
            found.append(declarator(part))
        elif role == "default_value" and found:
            found[-1] = found[-1]._replace(value=part)
    return found


@remembered
def specifiers(node: Node) -> set[str]:
    return {text(part) for part in node.children if part.type in ("storage_class_specifier", "type_qualifier")}


@dataclass(eq=False)
class Declaration:
    """`kind` is variable, member, alias, class, enum, enumerator, function or using."""

    kind: str
    name: str
    scope: Scope
    node: Node
    document: "Document"
    declarator: Declarator | None = None
    template: Node | None = None
    # For a class: its data members, and the scope of its contents, which each specialisation has to itself.
    members: list["Declaration"] = field(default_factory=list)
    inner: Scope = ()
    private: bool = False

    @property
    def site(self) -> str:
        return self.document.site(self.node)


class Document:
    """A parsed view of one file."""

    def __init__(self, view: View) -> None:
        self.view = view
        self.root = parse(_VISIBILITY.sub(lambda match: blank(match[0]), view.text))
        self.declarations: list[Declaration] = []
        self.by_name: dict[str, list[Declaration]] = defaultdict(list)
        self._anonymous = 0
        self._collect(self.root, (), None, None)

    def offset(self, node: Node) -> int:
        return self.view.near(node.start_byte)

    def site(self, node: Node) -> str:
        return self.view.file.site(self.offset(node))

    def original(self, node: Node) -> tuple[int, int] | None:
        return self.view.original(node.start_byte, node.end_byte)

    def source(self, node: Node) -> str:
        """The node on one line, as its author wrote it if that can be told."""
        span = self.original(node)
        written = self.view.file.code[span[0] : span[1]] if span else "#"
        return " ".join((text(node) if "#" in written else written).split())

    def _add(
        self, kind: str, name: str, scope: Scope, node: Node, template: Node | None, part: Declarator | None = None
    ) -> Declaration:
        *qualifiers, name = name.split("::")
        scope += tuple(qualifier.split("<")[0] for qualifier in qualifiers if qualifier)
        declaration = Declaration(kind, name, scope, node, self, part, template, private=self._anonymous > 0)
        self.declarations.append(declaration)
        self.by_name[name].append(declaration)
        return declaration

    def _collect(self, parent: Node | None, scope: Scope, owner: Declaration | None, template: Node | None) -> None:
        for node in children(parent):
            kind = node.type
            if kind == "namespace_definition":
                names = tuple(filter(None, text(child(node, "name")).replace(" ", "").split("::")))
                self._anonymous += not names
                self._collect(child(node, "body"), scope + names, None, None)
                self._anonymous -= not names
            elif kind in ("linkage_specification", "declaration_list", "ERROR"):
                self._collect(node, scope, owner, None)
            elif kind == "template_declaration":
                self._collect(node, scope, owner, child(node, "parameters"))
            elif kind == "alias_declaration":
                self._add("alias", text(child(node, "name")), scope, node, template)
            elif kind == "using_declaration":
                self._add("using", "", scope, node, None)
            elif kind == "function_definition":
                self._function(node, scope, owner, template)
            elif kind in ("declaration", "field_declaration", "type_definition"):
                self._type(child(node, "type"), scope, template)
                self._variables(node, scope, owner, template)
            else:
                self._type(node, scope, template)

    def _function(self, node: Node, scope: Scope, owner: Declaration | None, template: Node | None) -> None:
        part = declarator(child(node, "declarator"))
        if part.layer("function") and child(node, "body"):
            function = self._add("function", part.name, scope, node, template, part)
            function.private |= owner is None and "static" in specifiers(node)
        elif owner and not part.layer("function") and not child(node, "body"):
            # The grammar takes `int *p = 0;` in a class for a pure virtual function, now and then.
            owner.members.append(self._add("member", part.name, scope, node, None, part))

    def _variables(self, node: Node, scope: Scope, owner: Declaration | None, template: Node | None) -> None:
        for part in declarators(node):
            if node.type == "type_definition":
                self._add("alias", part.name, scope, node, None, part)
            elif part.layer("function") and not part.layer("parenthesized") and not _may_be_object(node):
                continue
            elif owner and "static" not in specifiers(node):
                if not part.layer("function") or part.layer("parenthesized"):
                    owner.members.append(self._add("member", part.name, scope, node, None, part))
            else:
                self._add("variable", part.name, scope, node, template, part)

    def _type(self, node: Node | None, scope: Scope, template: Node | None) -> None:
        body = child(node, "body")
        if node is None or body is None:
            return
        name = "".join(text(child(node, "name")).split()) or f"unnamed{node.start_byte}"
        if node.type in CLASS_NODES:
            declaration = self._add("class", name.split("<")[0], scope, node, template)
            declaration.inner = (*declaration.scope, name if "<" in name else declaration.name)
            self._collect(body, declaration.inner, declaration, None)
        elif node.type == "enum_specifier":
            self._add("enum", name, scope, node, None)
            scoped = any(part.type in ("class", "struct") for part in node.children)
            for enumerator in children(body):
                for where in [(*scope, name)] + ([] if scoped else [scope]):
                    self._add("enumerator", text(child(enumerator, "name")), where, enumerator, None)


def _may_be_object(node: Node) -> bool:
    """`std::vector<float> v(N);` at file level reads as the declaration of a function."""
    if "vector" not in text(child(node, "type")):
        return False
    parameters = children(child(child(node, "declarator"), "parameters"))
    return bool(parameters) and all(parse_expression(text(parameter)) for parameter in parameters)

"""Syntax trees, and the declarations in them."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import tree_sitter_cpp
from msgspec import Struct
from msgspec.structs import replace
from tree_sitter import Language, Node, Parser

from devprof.engines.blueoil.cpp.preprocess import FileView
from devprof.engines.blueoil.cpp.source import blank

Scope = tuple[str, ...]

CLASS_NODES = ("class_specifier", "struct_specifier", "union_specifier")

# Between `class` and its name, this derails the grammar.
_VISIBILITY = re.compile(r'__attribute__\s*\(\(\s*visibility\s*\(\s*"\w+"\s*\)\s*\)\)')
_LANGUAGE = Language(tree_sitter_cpp.language())


def parse(source: str) -> Node:
    return Parser(_LANGUAGE).parse(source.encode("latin-1", "replace")).root_node


# The interpreter asks the same nodes the same questions for every layer.
memoized = functools.lru_cache(maxsize=1 << 15)


@memoized
def text(node: Node | None) -> str:
    if node is None:
        return ""
    return (node.text or b"").decode("latin-1")


@memoized
def child(node: Node | None, name: str) -> Node | None:
    if node is None:
        return None
    return node.child_by_field_name(name)


def children(node: Node | None) -> list[Node]:
    if node is None:
        return []
    return node.named_children


def first_child(node: Node | None) -> Node | None:
    return next(iter(children(node)), None)


def children_of_type(node: Node | None, *types: str) -> list[Node]:
    return [part for part in children(node) if part.type in types]


def node_type(node: Node | None) -> str:
    if node is None:
        return ""
    return node.type


def on_one_line(source: str) -> str:
    return " ".join(source.split())


def scope_of(path: str) -> Scope:
    """The names in `a::b::c`."""
    return tuple(filter(None, path.replace(" ", "").split("::")))


def descendants(node: Node) -> Iterator[Node]:
    stack = [node]
    while stack:
        current = stack.pop()
        yield current
        stack += reversed(current.named_children)


@functools.lru_cache(maxsize=4096)
def parse_expression(source: str) -> Node | None:
    """Parses text as an expression, or returns None. The grammar may have taken it for a type in its place."""
    root = parse(f"auto x = {source};")
    if root.has_error:
        return None
    return child(child(root.named_children[0], "declarator"), "value")


@functools.lru_cache(maxsize=4096)
def parse_type(source: str) -> Node | None:
    root = parse(f"using x = {source};")
    if root.has_error:
        return None
    return child(root.named_children[0], "type")


class NamePart(NamedTuple):
    """One part of a qualified name, with its template arguments if it has any."""

    name: str
    arguments: Node | None = None


@memoized
def name_parts(node: Node | None) -> list[NamePart]:
    if node is None:
        return []
    if node.type == "qualified_identifier":
        return name_parts(child(node, "scope")) + name_parts(child(node, "name"))
    if node.type in ("dependent_name", "dependent_type"):
        return name_parts(children(node)[0])
    if node.type.startswith("template_"):
        return [NamePart(text(child(node, "name")), child(node, "arguments"))]
    return [NamePart(text(node))]


class Declarator(Struct, frozen=True):
    """A declared name and its value.

    `layers` are the pointers, arrays and parameter lists around the name, outermost first.
    """

    name: str
    layers: tuple[Node, ...]
    value: Node | None

    def layer(self, kind: str) -> Node | None:
        for layer in self.layers:
            if kind in layer.type:
                return layer
        return None

    @property
    def is_function(self) -> bool:
        """Whether it declares a function, which a pointer to a function does not."""
        return self.layer("function") is not None and self.layer("parenthesized") is None


@memoized
def declarator(node: Node | None, value: Node | None = None) -> Declarator:
    layers = []
    while node is not None and node.type.endswith("declarator"):
        if node.type == "init_declarator":
            value = child(node, "value")
        else:
            layers.append(node)
        inner = child(node, "declarator")
        if inner is None and ("reference" in node.type or node.type.startswith(("parenthesized", "attributed"))):
            inner = first_child(node)
        node = inner
    return Declarator("".join(text(node).split()), tuple(layers), value)


@memoized
def declarators(node: Node) -> list[Declarator]:
    """Returns each name that one declaration declares."""
    found: list[Declarator] = []
    for index, part in enumerate(node.children):
        role = node.field_name_for_child(index)
        if role == "declarator":
            found.append(declarator(part))
        elif role == "default_value" and found:
            found[-1] = replace(found[-1], value=part)
    return found


@memoized
def specifiers(node: Node) -> set[str]:
    return {text(part) for part in node.children if part.type in ("storage_class_specifier", "type_qualifier")}


class Declaration(Struct, eq=False, dict=True):
    """A name that a file declares.

    `kind` is variable, member, alias, class, enum, enumerator, function or using.
    """

    kind: str
    name: str
    scope: Scope
    node: Node
    document: "Document"
    declarator: Declarator | None = None
    template: Node | None = None
    # For a class: its data members, and the scope of its contents, which each specialisation has to itself.
    members: list["Declaration"] = []
    inner: Scope = ()
    private: bool = False

    @functools.cached_property
    def site(self) -> str:
        return self.document.site(self.node)

    @property
    def initialiser(self) -> Node | None:
        if self.declarator is None:
            return None
        return self.declarator.value

    @property
    def body(self) -> Node | None:
        return child(self.node, "body")


@memoized
def parameters(function: Declaration) -> list[Node]:
    if function.declarator is None:
        return []
    listing = child(function.declarator.layer("function"), "parameters")
    return [parameter for parameter in children(listing) if text(parameter) != "void"]


@memoized
def parameter_declarator(parameter: Node) -> Declarator:
    return declarator(child(parameter, "declarator"))


class Document:
    """A parsed view of one file."""

    def __init__(self, view: FileView) -> None:
        self.view = view
        self.root = parse(_VISIBILITY.sub(lambda match: blank(match[0]), view.text))
        self.declarations: list[Declaration] = []
        self.by_name: dict[str, list[Declaration]] = defaultdict(list)
        # Those like `T name(a);`, which declare an object if `a` is a value. They are not among `declarations`.
        self.prototypes: list[Node] = []
        self._in_unnamed_namespace = False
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
        if span:
            start, end = span
            written = self.view.file.code[start:end]
            if "#" not in written:
                return on_one_line(written)
        return on_one_line(text(node))

    def _add(
        self, kind: str, name: str, scope: Scope, node: Node, template: Node | None, part: Declarator | None = None
    ) -> Declaration:
        *qualifiers, name = name.split("::")
        scope += tuple(qualifier.split("<")[0] for qualifier in qualifiers if qualifier)
        declaration = Declaration(kind, name, scope, node, self, part, template, private=self._in_unnamed_namespace)
        self.declarations.append(declaration)
        self.by_name[name].append(declaration)
        return declaration

    def _collect(self, parent: Node | None, scope: Scope, owner: Declaration | None, template: Node | None) -> None:
        for node in children(parent):
            kind = node.type
            if kind == "namespace_definition":
                names = scope_of(text(child(node, "name")))
                outer = self._in_unnamed_namespace
                self._in_unnamed_namespace = outer or not names
                self._collect(child(node, "body"), scope + names, None, None)
                self._in_unnamed_namespace = outer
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
            if owner is None and "static" in specifiers(node):
                function.private = True
        elif owner and not part.layer("function") and not child(node, "body"):
            # The grammar takes `int *p = 0;` in a class for a pure virtual function, now and then.
            owner.members.append(self._add("member", part.name, scope, node, None, part))

    def _variables(self, node: Node, scope: Scope, owner: Declaration | None, template: Node | None) -> None:
        for part in declarators(node):
            if node.type == "type_definition":
                self._add("alias", part.name, scope, node, None, part)
            elif part.is_function and not _may_be_object(node):
                if owner is None:
                    self.prototypes.append(node)
            elif owner and "static" not in specifiers(node):
                if not part.is_function:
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
            if "<" in name:
                declaration.inner = (*declaration.scope, name)
            else:
                declaration.inner = (*declaration.scope, declaration.name)
            self._collect(body, declaration.inner, declaration, None)
        elif node.type == "enum_specifier":
            self._enum(node, name, scope)

    def _enum(self, node: Node, name: str, scope: Scope) -> None:
        self._add("enum", name, scope, node, None)
        scoped = any(part.type in ("class", "struct") for part in node.children)
        for enumerator in children(child(node, "body")):
            own_name = text(child(enumerator, "name"))
            self._add("enumerator", own_name, (*scope, name), enumerator, None)
            if not scoped:
                self._add("enumerator", own_name, scope, enumerator, None)


def _may_be_object(node: Node) -> bool:
    """Whether what reads as a function's declaration may be a vector, as `std::vector<float> v(N);` is."""
    if "vector" not in text(child(node, "type")):
        return False
    listed = children(child(child(node, "declarator"), "parameters"))
    return bool(listed) and all(parse_expression(text(parameter)) for parameter in listed)

"""Derives the function that builds the debug-info string from the text of init() and run().

It keeps their size expressions, conditions and `#if` lines as written, and drops every statement
with an effect, so the target's compiler computes each size without allocating anything.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from tree_sitter import Node

from devprof.engines.blueoil.cpp.source import CONDITIONALS, identifiers
from devprof.engines.blueoil.cpp.syntax import (
    Declaration,
    Document,
    child,
    children,
    declarators,
    on_one_line,
    parameters,
    text,
)
from devprof.engines.blueoil.reader.layers import TensorView
from devprof.engines.blueoil.reader.trace import Trace


class _Reporting(NamedTuple):
    """A line of C++ that reports a size, and text that names all the variables which it needs."""

    code: str
    needs: str


class _KeptLine(NamedTuple):
    """A line of the derived function, and the offset in the file that decides its order."""

    offset: int
    code: str


def literal(value: str) -> str:
    """The text as a C++ string literal."""
    return '"' + "".join(map(_escaped, value)) + '"'


def _escaped(character: str) -> str:
    if re.match(r"[\w ./:<>,\[\]*()-]", character, re.ASCII):
        return character
    return "".join(f"\\{byte:03o}" for byte in character.encode(errors="surrogateescape"))


def _statement_around(node: Node) -> Node:
    while node.parent and not node.type.endswith(("statement", "declaration")):
        node = node.parent
    # In `T x(n);` the grammar takes `n` for a parameter, in a list, in a declarator, in the statement.
    if node.type == "parameter_declaration" and node.parent and node.parent.parent:
        return node.parent.parent.parent or node
    return node


class _Skeleton:
    """The statements of a function that lead to the wanted nodes, with `reports` in their place."""

    def __init__(
        self, function: Declaration, reports: dict[Node, _Reporting], allocates: Callable[[str], bool]
    ) -> None:
        self._document = function.document
        self._allocates = allocates
        self._lines: list[_KeptLine] = []
        self._needed: set[str] = set()
        self._reports: dict[Node, list[_Reporting]] = {}
        # The statements that are reported, and all that enclose one.
        self._leading: set[Node] = set()
        self._locals = set(re.findall(r"[\w>*&]\s+[*&]?(\w+)\s*[=;({]", text(function.body)))
        for node, report in reports.items():
            self._add_report(_statement_around(node), report)
        if function.body:
            self._visit(function.body)
            self._keep_conditionals(function.body)

    def _add_report(self, statement: Node, report: _Reporting) -> None:
        self._reports.setdefault(statement, []).append(report)
        ancestor: Node | None = statement
        while ancestor is not None and ancestor not in self._leading:
            self._leading.add(ancestor)
            ancestor = ancestor.parent

    def _keep_conditionals(self, body: Node) -> None:
        view = self._document.view
        start, end = view.near(body.start_byte), view.near(body.end_byte - 1)
        for piece in view.file.pieces:
            if start < piece.start < end and piece.directive in CONDITIONALS:
                self._lines.append(_KeptLine(piece.start, f"#{piece.directive} {piece.text}"))

    def text(self) -> str:
        # The lines were found backwards, which decides the order of those at one offset.
        forwards = reversed(self._lines)
        ordered = sorted(forwards, key=lambda line: line.offset)
        return "\n".join(line.code for line in ordered)

    def _emit(self, offset: int, code: str, needs: str = "") -> None:
        self._lines.append(_KeptLine(self._document.view.near(offset), code))
        self._needed |= identifiers(needs)

    def _visit(self, node: Node) -> bool:
        """Emits what is needed of a statement, and says whether anything was.

        It works backwards, so that a statement is kept only if a later one needs what it sets.
        """
        for code, needs in reversed(self._reports.get(node, ())):
            self._emit(node.start_byte, code, needs)
        if node.type == "compound_statement":
            return self._block(node, children(node))
        if node.type == "try_statement":
            return self._block(node, children(node)[:1])
        if node in self._reports:
            return True
        if node.type in ("if_statement", "for_statement", "while_statement"):
            return self._control(node)
        if not self._sets_needed(node):
            return False
        self._emit(node.start_byte, self._document.source(node), text(node))
        return True

    def _block(self, node: Node, statements: list[Node]) -> bool:
        self._emit(node.end_byte - 1, "}")
        kept = [self._visit(statement) for statement in reversed(statements)]
        self._emit(node.start_byte, "{")
        return any(kept)

    def _control(self, node: Node) -> bool:
        """Keeps an `if` or a loop only if something inside it is kept."""
        first = child(node, "consequence") or child(node, "body")
        if first is None:
            return False
        heading = text(node)[: first.start_byte - node.start_byte]
        mark, needed = len(self._lines), set(self._needed)
        if node.type != "if_statement" and node in self._leading:
            self._needed |= identifiers(text(node))  # a later statement feeds the next turn of the loop
        otherwise = children(child(node, "alternative"))
        kept = False
        if otherwise:
            kept = self._block(otherwise[0], otherwise)
            self._emit(otherwise[0].start_byte, "else")
        kept |= self._block(first, [first])
        if kept:
            self._emit(node.start_byte, on_one_line(heading), heading)
        else:
            del self._lines[mark:]
            self._needed = needed
        return kept

    def _sets_needed(self, node: Node) -> bool:
        if node.type == "using_declaration":
            return True
        if node.type == "alias_declaration":
            return text(child(node, "name")) in self._needed
        return not self._names_set_by(node).isdisjoint(self._needed) and not self._allocates(text(node))

    def _names_set_by(self, node: Node) -> set[str]:
        """The variables that a statement sets, if it is safe to run it a second time."""
        if node.type in ("declaration", "type_definition"):
            return {part.name for part in declarators(node)}
        match = re.match(r"(?:\+\+|--)?\s*(\w+)[\w.\[\]]*\s*([-+*/%&|^<>]*=(?!=)|\+\+|--|;)", text(node))
        if not match:
            return set()
        name, operator = match.groups()
        # Setting a member twice does no harm, but adding to it twice would.
        if name in self._locals or operator == "=":
            return {name}
        return set()


def _buffer_code(trace: Trace, labels: dict[Node, str]) -> str:
    """Returns C++ that reports each persistent buffer that init() itself allocates."""
    init = trace.init.function
    if parameters(init):
        return ""
    reports = {}
    for allocation in trace.allocations:
        document, node, count, element = allocation.site
        inside = document is init.document and init.node.start_byte <= node.start_byte < init.node.end_byte
        if inside and allocation.persistent and count in labels:
            size = f"sizeof({element}) * static_cast<size_t>({document.source(count)})"
            call = f"devprof_net_info_buffer({labels[count]}, {size});"
            reports[count] = _Reporting(call, needs=f"{element} {text(count)}")
    return _Skeleton(init, reports, trace.program.may_allocate).text()


def _layer_calls(document: Document, views: list[TensorView]) -> list[str]:
    calls, owned = [], set()
    for view in views:
        if view.extents is not None:
            element = document.source(view.element)
            # A list for each layer would cost GCC minutes in a large network.
            extents = "".join(f" * static_cast<size_t>({document.source(extent)})" for extent in children(view.extents))
            size = f"::devprof_hooks::tensor_bytes<{element}>(1ull{extents})"
            names = f"{literal(view.name)}, {literal(element)}, {size}, {literal(view.buffer)}"
            calls.append(f"devprof_net_info_layer({names}, {int(view.buffer not in owned)});")
        owned.add(view.buffer)
    return calls


def _layer_code(trace: Trace) -> str:
    """Returns C++ that reports each layer's output; empty unless run() is in the file of init(), where it is added."""
    if trace.run is None or trace.run.function.document is not trace.init.function.document:
        return ""
    run, views = trace.run.function, trace.graph.views
    calls = _layer_calls(run.document, views)
    if not calls:
        return ""
    # The shapes may use constants of run(); its last statement is where all of them are in scope.
    last = children(run.body)[-1]
    needs = " ".join(text(view.extents) + text(view.element) for view in views)
    report = _Reporting("\n".join(calls), needs)
    return _Skeleton(run, {last: report}, trace.program.may_allocate).text()


def describe_function(trace: Trace, labels: dict[Node, str], *, announce: bool) -> str:
    """The definition of `devprof_describe`. `labels` are the hooks' arguments for each length that is allocated."""
    owner = "::".join(trace.init.function.scope)
    return f"""\
#pragma GCC diagnostic ignored "-Wunused-variable"
__attribute__((cold)) void {owner}::devprof_describe(devprof_sink devprof_to, void *devprof_context) {{
if (!devprof_net_info_begin(devprof_to, devprof_context)) return;
{_buffer_code(trace, labels)}
{_layer_code(trace)}
devprof_net_info_end({int(announce)});
}}
"""

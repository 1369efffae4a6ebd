"""Derives the function that builds the debug-info string from the text of init() and run().

It keeps their size expressions, conditions and `#if` lines as written, and drops every statement
with an effect, so the target's compiler computes each size without allocating anything.
"""

import re
from collections.abc import Callable

from tree_sitter import Node

from devprof.engines.blueoil.cpp.calls import parameters
from devprof.engines.blueoil.cpp.source import identifiers
from devprof.engines.blueoil.cpp.syntax import Declaration, child, children, declarators, text
from devprof.engines.blueoil.trace import Trace

_BRANCHES = ("if", "ifdef", "ifndef", "elif", "else", "endif")


def literal(value: str) -> str:
    return '"' + "".join(c if re.match(r"[\w ./:<>,\[\]*()-]", c, re.ASCII) else _octal(c) for c in value) + '"'


def _octal(character: str) -> str:
    return "".join(f"\\{byte:03o}" for byte in character.encode(errors="surrogateescape"))


class _Skeleton:
    """The statements of a function that lead to the wanted nodes, with `reports` in their place."""

    def __init__(self, function: Declaration, reports: dict[Node, tuple[str, str]], allocates: Callable[[str], bool]):
        self._document = function.document
        self._allocates = allocates
        self._lines: list[tuple[int, str]] = []
        self._needed: set[str] = set()
        self._reports: dict[Node, list[tuple[str, str]]] = {}
        self._leading: set[Node] = set()
        body = child(function.node, "body")
        self._locals = set(re.findall(r"[\w>*&]\s+[*&]?(\w+)\s*[=;({]", text(body)))
        for node, report in reports.items():
            statement = node
            while statement.parent and not statement.type.endswith(("statement", "declaration")):
                statement = statement.parent
            if statement.type == "parameter_declaration" and statement.parent and statement.parent.parent:
                statement = statement.parent.parent.parent or statement
            self._reports.setdefault(statement, []).append(report)
            ancestor: Node | None = statement
            while ancestor is not None and ancestor not in self._leading:
                self._leading.add(ancestor)
                ancestor = ancestor.parent
        if body:
            self._visit(body)
            start, end = (self._document.view.near(offset) for offset in (body.start_byte, body.end_byte - 1))
            for piece in self._document.view.file.pieces:
                if start < piece.start < end and piece.directive in _BRANCHES:
                    self._lines.append((piece.start, f"#{piece.directive} {piece.text}"))

    def text(self) -> str:
        ordered = sorted(enumerate(self._lines), key=lambda item: (item[1][0], -item[0]))
        return "\n".join(line for _, (_, line) in ordered)

    def _emit(self, offset: int, code: str, needs: str = "") -> None:
        self._lines.append((self._document.view.near(offset), code))
        self._needed |= identifiers(needs)

    def _visit(self, node: Node) -> bool:
        """Works backwards, so that a statement is kept only if a later one needs what it sets."""
        for code, needs in reversed(self._reports.get(node, ())):
            self._emit(node.start_byte, code, needs)
        if node.type == "compound_statement":
            return self._block(node, children(node))
        if node.type == "try_statement":
            return self._block(node, children(node)[:1])
        if node.type in ("if_statement", "for_statement", "while_statement") and node not in self._reports:
            return self._control(node)
        if node not in self._reports and self._sets_needed(node):
            self._emit(node.start_byte, self._document.source(node), text(node))
            return True
        return node in self._reports

    def _block(self, node: Node, statements: list[Node]) -> bool:
        self._emit(node.end_byte - 1, "}")
        kept = [self._visit(statement) for statement in reversed(statements)]
        self._emit(node.start_byte, "{")
        return any(kept)

    def _control(self, node: Node) -> bool:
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
            self._emit(node.start_byte, " ".join(heading.split()), heading)
        else:
            del self._lines[mark:]
            self._needed = needed
        return kept

    def _sets_needed(self, node: Node) -> bool:
        if node.type == "using_declaration":
            return True
        if node.type == "alias_declaration":
            return text(child(node, "name")) in self._needed
        if node.type in ("declaration", "type_definition"):
            names = {part.name for part in declarators(node)}
        elif match := re.match(r"(?:\+\+|--)?\s*(\w+)[\w.\[\]]*\s*([-+*/%&|^<>]*=(?!=)|\+\+|--|;)", text(node)):
            # Setting a member twice does no harm, but adding to it twice would.
            names = {match[1]} if match[1] in self._locals or match[2] == "=" else set()
        else:
            return False
        return not names.isdisjoint(self._needed) and not self._allocates(text(node))


def _buffer_reports(trace: Trace, labels: dict[Node, str]) -> dict[Node, tuple[str, str]]:
    init, reports = trace.init[0], {}
    for allocation in trace.allocations:
        document, node, count, element = allocation.site
        inside = document is init.document and init.node.start_byte <= node.start_byte < init.node.end_byte
        if inside and allocation.persistent and count in labels:
            size = f"sizeof({element}) * static_cast<size_t>({document.source(count)})"
            reports[count] = (f"devprof_net_info_buffer({labels[count]}, {size});", f"{element} {text(count)}")
    return reports


def _layer_lines(trace: Trace) -> list[str]:
    if trace.run is None or trace.run[0].document is not trace.init[0].document:
        return []
    document, lines, owned = trace.run[0].document, [], set()
    for view in trace.graph.views:
        if view.extents is not None:
            element = document.source(view.element)
            extents = "".join(f"static_cast<size_t>({document.source(extent)}), " for extent in children(view.extents))
            size = f"::devprof_hooks::tensor_bytes<{element}>({{{extents}}})"
            names = f"{literal(view.name)}, {literal(element)}, {size}, {literal(view.buffer)}"
            lines.append(f"devprof_net_info_layer({names}, {int(view.buffer not in owned)});")
        owned.add(view.buffer)
    return lines


def describe_function(trace: Trace, labels: dict[Node, str], *, announce: bool) -> str:
    allocates = trace.machine.program.may_allocate
    init = trace.init[0]
    buffers = _Skeleton(init, _buffer_reports(trace, labels), allocates).text() if not parameters(init) else ""
    layers = "\n".join(_layer_lines(trace))
    if trace.run and layers:
        # The shapes may use constants of run(); its last statement is where all of them are in scope.
        last = children(child(trace.run[0].node, "body"))[-1]
        needs = " ".join(text(view.extents) + text(view.element) for view in trace.graph.views)
        layers = _Skeleton(trace.run[0], {last: (layers, needs)}, allocates).text()
    return f"""\
#pragma GCC diagnostic ignored "-Wunused-variable"
__attribute__((cold)) void {"::".join(init.scope)}::devprof_describe(devprof_sink devprof_to, void *devprof_context) {{
if (!devprof_net_info_begin(devprof_to, devprof_context)) return;
{buffers}
{layers}
devprof_net_info_end({int(announce)});
}}
"""

"""Finds the layers in `Network::run()`: a TensorView for each output, and the call that first uses it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from tree_sitter import Node

from devprof.engines.blueoil.cpp.source import IDENTIFIER, STRING
from devprof.engines.blueoil.cpp.syntax import Declaration, child, children, declarators, text
from devprof.engines.blueoil.cpp.types import NamePart, name_parts

# A layer's name also stands in strings, and as a member of other scopes.
_NOT_A_VIEW = re.compile(STRING + r"|(?:::|\.|->)\s*\w+")


@dataclass
class TensorView:
    """`declaration` is its statement, `element` its type's node, and `extents` the braced list of its shape."""

    name: str
    buffer: str
    declaration: Node
    element: Node
    layout: str
    extents: Node | None
    first_step: int | None = None
    last_step: int | None = None

    @property
    def bits_axis(self) -> int | None:
        """In a layout such as ChHWBCl, the axis B counts the bits of one value."""
        axes = re.findall(r"[A-Z][a-z]?", self.layout)
        return axes.index("B") if "B" in axes else None


@dataclass
class Graph:
    views: list[TensorView] = field(default_factory=list)
    # The statement that computes each step, and the first output that it writes.
    steps: list[tuple[Node, TensorView]] = field(default_factory=list)


def _statements(block: Node | None) -> Iterator[Node]:
    for statement in children(block):
        if statement.type == "compound_statement":
            yield from _statements(statement)
        else:
            yield statement


def read_graph(run: Declaration, buffers: set[str]) -> Graph:
    graph = Graph()
    views: dict[str, list[TensorView]] = {}  # an array of views stands for all of them
    lists: dict[str, Node] = {}
    for statement in _statements(child(run.node, "body")):
        source = _NOT_A_VIEW.sub("", text(statement))
        mentioned = [view for name in IDENTIFIER.findall(source) for view in views.get(name, ())]
        if statement.type == "declaration":
            _declare(statement, mentioned, buffers, graph, views, lists)
            continue
        fresh = [view for view in mentioned if view.first_step is None]
        if fresh:
            graph.steps.append((statement, fresh[0]))
        for view in mentioned:
            view.last_step = len(graph.steps) - 1
            view.first_step = view.last_step if view.first_step is None else view.first_step
    graph.views.sort(key=lambda view: len(graph.steps) if view.first_step is None else view.first_step)
    return graph


def _declare(
    statement: Node,
    mentioned: list[TensorView],
    buffers: set[str],
    graph: Graph,
    views: dict[str, list[TensorView]],
    lists: dict[str, Node],
) -> None:
    kind, template = (name_parts(child(statement, "type")) or [NamePart("")])[-1]
    for part in declarators(statement):
        arguments = children(part.value or child(part.layer("function"), "parameters"))
        if kind != "TensorView" or part.layer("array") or not arguments or not children(template):
            if part.value and part.value.type == "initializer_list":
                lists[part.name] = part.value
            if mentioned:
                views[part.name] = mentioned
            continue
        buffer = next(
            (name for name in IDENTIFIER.findall(text(arguments[0])) if name in buffers or name.endswith("_raw")), None
        )
        if buffer is None:
            continue  # the network's input, or a constant
        shape = arguments[-1]
        element, layout = children(template)[0], text(children(template)[-1]).split("::")[-1].strip()
        extents = shape if shape.type == "initializer_list" else lists.get(text(shape))
        graph.views.append(TensorView(part.name, buffer, statement, element, layout, extents))
        views[part.name] = graph.views[-1:]

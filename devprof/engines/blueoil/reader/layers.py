"""Finds the layers in `Network::run()`: a TensorView for each output, and the call that first uses it."""

import re
from collections.abc import Iterator, Mapping

from msgspec import Struct
from tree_sitter import Node

from devprof.engines.blueoil.cpp.source import IDENTIFIER, STRING
from devprof.engines.blueoil.cpp.syntax import Declaration, Declarator, child, children, declarators, name_parts, text

# A layer's name also stands in strings, and as a member of other scopes.
_NOT_A_VIEW = re.compile(STRING + r"|(?:::|\.|->)\s*\w+")


class TensorView(Struct):
    """A layer's output, as run() declares it over a buffer.

    `declaration` is its statement, `element` its type's node, and `extents` the braced list of its shape.
    `start` is the expression for its first element.
    """

    name: str
    buffer: str
    declaration: Node
    element: Node
    layout: str
    extents: Node | None
    start: Node
    first_step: int | None = None
    last_step: int | None = None

    @property
    def bits_axis(self) -> int | None:
        """The index of the axis B, which counts the bits of one value in a layout such as ChHWBCl; or None."""
        axes = re.findall(r"[A-Z][a-z]?", self.layout)
        if "B" not in axes:
            return None
        return axes.index("B")


class GraphStep(Struct, frozen=True):
    """The statement that computes one step, and the first output that it writes."""

    statement: Node
    output: TensorView


class Graph(Struct):
    """The outputs in the order that they are first written, and the steps that write them."""

    views: list[TensorView] = []
    steps: list[GraphStep] = []


def statements_of(block: Node | None) -> Iterator[Node]:
    """Yields the statements of a block, and of the bare blocks in it."""
    for statement in children(block):
        if statement.type == "compound_statement":
            yield from statements_of(statement)
        else:
            yield statement


def _view_parameters(statement: Node) -> list[Node]:
    """The template arguments of a declaration's type, if that is a TensorView."""
    spelled = name_parts(child(statement, "type"))
    if spelled and spelled[-1].name == "TensorView":
        return children(spelled[-1].arguments)
    return []


class _GraphReader:
    """Builds the graph from the statements of run(), in their order."""

    def __init__(self, buffers: Mapping[str, str]) -> None:
        self.graph = Graph()
        self._buffers = dict(buffers)
        # The views that each variable stands for; an array of views stands for all of them.
        self._views: dict[str, list[TensorView]] = {}
        # The variables that are given a braced list, which may be a shape.
        self._lists: dict[str, Node] = {}

    def read(self, statement: Node) -> None:
        source = _NOT_A_VIEW.sub("", text(statement))
        mentioned = [view for name in IDENTIFIER.findall(source) for view in self._views.get(name, ())]
        if statement.type == "declaration":
            self._declare(statement, mentioned)
        else:
            self._use(statement, mentioned)

    def _use(self, statement: Node, mentioned: list[TensorView]) -> None:
        """Notes the views that a statement uses. The first to use a view computes it, and so starts a step."""
        fresh = [view for view in mentioned if view.first_step is None]
        if fresh:
            self.graph.steps.append(GraphStep(statement, fresh[0]))
        step = len(self.graph.steps) - 1
        for view in fresh:
            view.first_step = step
        for view in mentioned:
            view.last_step = step

    def _declare(self, statement: Node, mentioned: list[TensorView]) -> None:
        parameters = _view_parameters(statement)
        for part in declarators(statement):
            arguments = children(part.value or child(part.layer("function"), "parameters"))
            if parameters and arguments and not part.layer("array"):
                self._add_view(statement, part.name, parameters, arguments)
            else:
                self._add_other(statement, part, mentioned)

    def _add_view(self, statement: Node, name: str, parameters: list[Node], arguments: list[Node]) -> None:
        """Reads `TensorView<element, layout> name(buffer, shape)`."""
        buffer = self._buffer_in(arguments[0])
        if buffer is None:
            return  # the network's input, or a constant
        element = parameters[0]
        layout = text(parameters[-1]).split("::")[-1].strip()
        view = TensorView(name, buffer, statement, element, layout, self._extents(arguments[-1]), arguments[0])
        self.graph.views.append(view)
        self._views[name] = [view]

    def _add_other(self, statement: Node, part: Declarator, mentioned: list[TensorView]) -> None:
        if part.value and part.value.type == "initializer_list":
            self._lists[part.name] = part.value
        if mentioned:
            self._views[part.name] = mentioned
        elif part.value and (part.layer("pointer") or "auto" in text(child(statement, "type"))):
            self._add_pointer(part.name, part.value)

    def _add_pointer(self, name: str, value: Node) -> None:
        if buffer := self._buffer_in(value):
            self._buffers[name] = buffer

    def _buffer_in(self, argument: Node) -> str | None:
        for name in IDENTIFIER.findall(text(argument)):
            if name in self._buffers or name.endswith("_raw"):
                return self._buffers.get(name, str(name))
        return None

    def _extents(self, shape: Node) -> Node | None:
        if shape.type == "initializer_list":
            return shape
        return self._lists.get(text(shape))


def read_graph(run: Declaration, buffers: Mapping[str, str]) -> Graph:
    """The layers of run(). `buffers` gives, for each name that points into a block, the name of that block."""
    reader = _GraphReader(buffers)
    for statement in statements_of(run.body):
        reader.read(statement)
    graph = reader.graph
    never = len(graph.steps)
    graph.views.sort(key=lambda view: never if view.first_step is None else view.first_step)
    return graph

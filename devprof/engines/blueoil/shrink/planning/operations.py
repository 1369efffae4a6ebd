"""Reads the steps of run(): what each writes and reads, which kernel it calls, and what scratch it is given."""

import bisect
import re
from collections import Counter
from collections.abc import Mapping

from tree_sitter import Node

from devprof.base.ranges import Range
from devprof.engines.blueoil.cpp.source import IDENTIFIER, identifiers
from devprof.engines.blueoil.cpp.syntax import Document, child, children, first_child, node_type, text
from devprof.engines.blueoil.cpp.values import CppValue, Instance, Integer, Pointer
from devprof.engines.blueoil.reader.layers import TensorView, statements_of
from devprof.engines.blueoil.reader.trace import Trace
from devprof.engines.blueoil.shrink.planning.kernels import KnownKernel, Recogniser
from devprof.engines.blueoil.shrink.planning.outline import BufferArgument, CannotShrink, LayerOutput, Operation
from devprof.engines.blueoil.shrink.planning.requirements import ConvShape, KernelCall, Role

_WHOLE_BUFFER = re.compile(r"(?:this->)?(\w+)(?:\.(?:get|data)\(\))?")
_ROLE_OF_FIELD: dict[str, Role] = {
    "temporary_buf": "scratch",
    "device_input_buf": "device_input",
    "device_output_buf": "device_output",
}


def place_of(document: Document, node: Node) -> Range:
    place = document.original(node)
    if place is None:
        raise CannotShrink(f"The code at {document.site(node)} lies inside a macro, which devprof does not rewrite.")
    return place


def whole_buffer(expression: str) -> str | None:
    """Returns the buffer's name if the expression is just the address of one, or else None."""
    match = _WHOLE_BUFFER.fullmatch("".join(expression.split()))
    return match[1] if match else None


def _convolution(parameters: Mapping[str, CppValue]) -> ConvShape | None:
    """Returns the shape that a convolution's parameters give, or None unless all of it is known."""
    inner = parameters.get("normal_conv_params")
    fields = inner.fields if isinstance(inner, Instance) else parameters
    numbers = {name: value.value for name, value in fields.items() if isinstance(value, Integer)}
    thresholds = parameters.get("thresholds")
    try:
        pixels = numbers["input_height"] * numbers["input_width"]
        return ConvShape(
            pixels,
            inputs=numbers.get("input_channels") or numbers["kernel_depth"],
            outputs=numbers["output_channels"],
            kernel_height=numbers["kernel_height"],
            kernel_width=numbers["kernel_width"],
            padding=numbers["padding"],
            has_thresholds=thresholds is not None and not (isinstance(thresholds, Pointer) and thresholds.null),
        )
    except KeyError:
        return None


class StepReader:
    """Makes the operations and outputs of a trace whose run() has been followed."""

    def __init__(self, trace: Trace, recogniser: Recogniser, buffers: set[str]) -> None:
        assert trace.run
        self._trace, self._recogniser, self._buffers = trace, recogniser, buffers
        self._run, self._document = trace.run.function, trace.run.function.document
        self._views = {view.name: view for view in trace.graph.views}
        self._written: dict[int | None, list[str]] = {}
        for view in trace.graph.views:
            self._written.setdefault(view.first_step, []).append(view.name)

    def _buffer_argument(self, expression: Node | None) -> BufferArgument | None:
        buffer = whole_buffer(text(expression))
        if expression is None or buffer is None or buffer not in self._buffers:
            return None
        return BufferArgument(buffer, place_of(self._document, expression))

    def _note_assignment(self, statement: Node, buffer_arguments: dict[Role, BufferArgument]) -> None:
        """Reads `parameters.field = buffer;`."""
        assignment = first_child(statement)
        if node_type(assignment) != "assignment_expression":
            return
        role = _ROLE_OF_FIELD.get(text(child(child(assignment, "left"), "field")))
        if role and (argument := self._buffer_argument(child(assignment, "right"))):
            buffer_arguments[role] = argument

    def _call(self, step: int, kernel: KnownKernel) -> KernelCall | None:
        view = self._views[self._written[step][0]]
        tensor = self._trace.tensors.get(view.name)
        convolution = _convolution(self._trace.parameters.get(step, {}))
        if tensor is None or (kernel.kind.endswith("convolution") and convolution is None):
            return None
        return KernelCall(tensor.values, packed=view.bits_axis is not None, convolution=convolution)

    def _operation(
        self, step: int, statement: Node, buffer_arguments: dict[Role, BufferArgument], *, direct: bool
    ) -> Operation:
        expression = first_child(statement)
        is_call = statement.type == "expression_statement" and node_type(expression) == "call_expression"
        function = text(child(expression, "function")) if is_call else ""
        arguments = children(child(expression, "arguments")) if is_call else []
        for argument in filter(None, map(self._buffer_argument, arguments)):
            buffer_arguments.setdefault("scratch", argument)
        outputs = self._written[step]
        kernel = self._recogniser.kernel(function)
        call = self._call(step, kernel) if kernel else None
        return Operation(
            name=outputs[0],
            function=function,
            statement=place_of(self._document, statement),
            arguments=tuple(place_of(self._document, argument) for argument in arguments) if call else (),
            inputs=tuple(sorted(self._views.keys() & identifiers(text(statement)) - set(outputs))),
            outputs=tuple(outputs),
            buffer_arguments=buffer_arguments,
            follows_directly=direct,
            kernel=kernel if call else None,
            call=call,
        )

    def operations(self) -> tuple[Operation, ...]:
        steps = {step.statement for step in self._trace.graph.steps}
        found: list[Operation] = []
        buffer_arguments: dict[Role, BufferArgument] = {}
        direct = True
        for statement in statements_of(self._run.body):
            if statement in steps:
                found.append(self._operation(len(found), statement, buffer_arguments, direct=direct))
                buffer_arguments, direct = {}, True
            elif statement.type != "declaration":
                self._note_assignment(statement, buffer_arguments)
                direct = False
        return tuple(found)

    def _last_mentions(self, operations: tuple[Operation, ...]) -> dict[str, int]:
        """Returns, for each view, the last step at which the text of run() names it.

        It goes by the text as written, so that code which only another build compiles keeps its view alive too.
        """
        start, end = place_of(self._document, self._run.node)
        starts = [operation.statement[0] for operation in operations]
        last = {}
        for word in IDENTIFIER.finditer(self._document.view.file.code, start, end):
            step = bisect.bisect_right(starts, word.start()) - 1
            if word[0] not in self._views or step < 0:
                continue
            outlives_the_call = word.start() >= operations[step].statement[1] and word[0] in operations[step].inputs
            last[word[0]] = step + 1 if outlives_the_call else step
        return last

    def _height(self, view: TensorView, shapes: Counter[Node | None]) -> Range | None:
        if view.layout != "NHWC" or shapes[view.extents] != 1:
            return None
        return self._document.original(children(view.extents)[1])

    def outputs(self, operations: tuple[Operation, ...]) -> dict[str, LayerOutput]:
        """Returns the layers' outputs whose size is known and that some step writes, by name."""
        mentions = self._last_mentions(operations)
        shapes = Counter(view.extents for view in self._views.values())
        found = {}
        for name, view in self._views.items():
            tensor = self._trace.tensors.get(name)
            if tensor is None or view.first_step is None or view.last_step is None:
                continue
            found[name] = LayerOutput(
                name,
                view.buffer,
                tensor.bytes,
                tensor.shape,
                view.layout,
                element=self._document.source(view.element),
                view_type=self._document.source(child(view.declaration, "type") or view.element),
                first=view.first_step,
                last=max(view.last_step, mentions.get(name, 0)),
                start=place_of(self._document, view.start),
                height=self._height(view, shapes),
            )
        return found

"""Reads the steps of run(): what each writes and reads, which kernel it calls, and what scratch it is given."""

import bisect
import functools
import math
import re
from collections.abc import Mapping

from tree_sitter import Node

from devprof.base.ranges import Range
from devprof.engines.blueoil.cpp.source import IDENTIFIER, identifiers
from devprof.engines.blueoil.cpp.syntax import (
    Document,
    child,
    children,
    descendants,
    first_child,
    node_type,
    parameter_declarator,
    parameters,
    specifiers,
    text,
)
from devprof.engines.blueoil.cpp.values import CppValue, Instance, Integer, Pointer
from devprof.engines.blueoil.reader.layers import statements_of
from devprof.engines.blueoil.reader.trace import Trace
from devprof.engines.blueoil.shrink.planning.kernels import KnownKernel, Recogniser
from devprof.engines.blueoil.shrink.planning.outline import (
    BufferArgument,
    CannotShrink,
    LayerOutput,
    Operation,
    ResultCopy,
)
from devprof.engines.blueoil.shrink.planning.requirements import ConvShape, KernelCall, Role

_WHOLE_BUFFER = re.compile(r"(?:this->)?(\w+)(?:\.(?:get|data)\(\))?")
_ROLE_OF_FIELD: dict[str, Role] = {
    "temporary_buf": "scratch",
    "device_input_buf": "device_input",
    "device_output_buf": "device_output",
}
_SETS_A_PARAMETER = re.compile(r"\w+(\.\w+)+\s*=([^()]|\.(get|data)\(\))*;")
_SAME_FOR_ALL_PIXELS = re.compile(r"MemoryLayout::(?:Atom|C)\s*>\s*(\w+)")
_COPY_OF_A_VIEW = re.compile(r"std::copy\((\w+)\.data\(\),\1\.data\(\)\+(\1\.size\(\)|\d+(?:\*\d+)*),.*")


def place_of(document: Document, node: Node) -> Range:
    place = document.original(node)
    if place is None:
        raise CannotShrink(f"The code at {document.site(node)} lies inside a macro, which devprof does not rewrite.")
    return place


def whole_buffer(expression: str) -> str | None:
    """Returns the buffer's name if the expression is just the address of one, or else None."""
    match = _WHOLE_BUFFER.fullmatch("".join(expression.split()))
    return match[1] if match else None


def _convolution(given: Mapping[str, CppValue]) -> ConvShape | None:
    """Returns the shape that a convolution's parameters give, or None unless all of it is known."""
    inner = given.get("normal_conv_params")
    fields = inner.fields if isinstance(inner, Instance) else given
    numbers = {name: value.value for name, value in fields.items() if isinstance(value, Integer)}
    thresholds = given.get("thresholds")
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
            width=numbers["input_width"],
            stride=numbers.get("stride_along_height", 1),
        )
    except KeyError:
        return None


def _block(arguments: list[Node]) -> int | None:
    """Returns the number that a call ends with twice, as a kernel size and a stride."""
    size, *others = {text(argument) for argument in arguments[-2:]} or [""]
    return int(size) if size.isdecimal() and not others else None


class StepReader:
    """Makes the operations and outputs of a trace whose run() has been followed."""

    def __init__(self, trace: Trace, recogniser: Recogniser, buffers: set[str]) -> None:
        assert trace.run
        self._trace, self._recogniser, self._buffers = trace, recogniser, buffers
        self._run, self._document = trace.run.function, trace.run.function.document
        self._views = {view.name: view for view in trace.graph.views}
        self._declarations = {view.declaration for view in trace.graph.views}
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

    def _call(self, step: int, kernel: KnownKernel, arguments: list[Node]) -> KernelCall | None:
        view = self._views[self._written[step][0]]
        tensor = self._trace.tensors.get(view.name)
        convolution = _convolution(self._trace.parameters.get(step, {}))
        if tensor is None or (kernel.kind.endswith("convolution") and convolution is None):
            return None
        return KernelCall(tensor.values, view.bits_axis is not None, convolution, _block(arguments))

    @functools.cached_property
    def _constants(self) -> set[str]:
        """The names of the tensors that hold one value, or one for each channel."""
        headers = (code for name, code in self._trace.program.documents if not name.endswith(".cpp"))
        return {name for code in headers for name in _SAME_FOR_ALL_PIXELS.findall(code)}

    def _has_other_tensors(self, kernel: KnownKernel | None, arguments: list[Node]) -> bool:
        operands = arguments if kernel is None or kernel.kind == "elementwise" else arguments[:1]
        return any(text(operand) not in self._views and text(operand) not in self._constants for operand in operands)

    def _follows_directly(self, before: Node, between: list[Node], statement: Node) -> bool:
        """Whether the call of one step can wait for that of the next, in this build and in any other."""
        file = self._document.view.file
        start, end = place_of(self._document, before)[1], place_of(self._document, statement)[0]
        depth = 0
        for piece in file.pieces[bisect.bisect(file.pieces, start, key=lambda piece: piece.start) :]:
            if piece.start >= end:
                break
            if depth == 0 and piece.directive not in (None, "if", "ifdef", "ifndef"):
                return False
            depth += (piece.directive in ("if", "ifdef", "ifndef")) - (piece.directive == "endif")
        declared = [node for node in between if "TensorView" in text(child(node, "type"))]
        mentions = sum(word in self._views for word in IDENTIFIER.findall(file.code, start, end))
        return (
            depth == 0
            and before.parent == statement.parent
            and mentions == sum(node in self._declarations for node in declared)
            and all(node in declared or _SETS_A_PARAMETER.fullmatch(text(node)) for node in between)
        )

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
        call = self._call(step, kernel, arguments) if kernel else None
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
            has_other_tensors=self._has_other_tensors(kernel, arguments),
        )

    def operations(self) -> tuple[Operation, ...]:
        steps = {step.statement for step in self._trace.graph.steps}
        found: list[Operation] = []
        buffer_arguments: dict[Role, BufferArgument] = {}
        before: Node | None = None
        between: list[Node] = []
        for statement in statements_of(self._run.body):
            if statement in steps:
                direct = before is not None and self._follows_directly(before, between, statement)
                found.append(self._operation(len(found), statement, buffer_arguments, direct=direct))
                buffer_arguments, before, between = {}, statement, []
            else:
                self._note_assignment(statement, buffer_arguments)
                between.append(statement)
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

    def outputs(self, operations: tuple[Operation, ...]) -> dict[str, LayerOutput]:
        """Returns the layers' outputs whose size is known and that some step writes, by name."""
        mentions = self._last_mentions(operations)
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
                first=view.first_step,
                last=max(view.last_step, mentions.get(name, 0)),
                start=place_of(self._document, view.start),
            )
        return found

    def result_copy(self, operations: tuple[Operation, ...], outputs: Mapping[str, LayerOutput]) -> ResultCopy | None:
        """Returns the copy to the caller, if nothing but that and `return true` follows the last layer."""
        *_, copy, ending = (self._run.node, *statements_of(self._run.body))
        match = _COPY_OF_A_VIEW.fullmatch("".join(text(copy).split()))
        output = outputs.get(operations[-1].name)
        if match is None or output is None or match[1] != output.name or output.layout != "NHWC":
            return None
        if not match[2].endswith(")") and math.prod(map(int, match[2].split("*"))) != math.prod(output.shape):
            return None
        place, code = place_of(self._document, copy), self._document.view.file.code
        around = code[operations[-1].statement[1] : place[0]] + code[place[1] : place_of(self._document, ending)[1]]
        if around.split() != ["return", "true;"]:
            return None
        if "const" in specifiers(self._views[output.name].declaration):
            return None
        destination = children(child(first_child(copy), "arguments"))[-1]
        names = {parameter_declarator(parameter).name for parameter in parameters(self._run)}
        given = [word for word in descendants(destination) if text(word) in names]
        plain = re.fullmatch(r"\w+|\w+_cast<.*>\(\w+\)", "".join(text(destination).split()))
        return ResultCopy(output.name, place, place_of(self._document, given[-1])) if plain and given else None

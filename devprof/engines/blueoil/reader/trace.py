"""Executes a network on the C++ interpreter: start-up, construction, init() and one run()."""

import math
import re
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, field
from tree_sitter import Node

from devprof.base.units import round_up
from devprof.engines.blueoil.cpp.arithmetic import DataModel
from devprof.engines.blueoil.cpp.interpreter.calls import CallArguments, invoke
from devprof.engines.blueoil.cpp.interpreter.expressions import argument_value
from devprof.engines.blueoil.cpp.interpreter.interpreter import Interpreter
from devprof.engines.blueoil.cpp.interpreter.variables import start_up
from devprof.engines.blueoil.cpp.program import Callee, CppProgram
from devprof.engines.blueoil.cpp.source import table_length
from devprof.engines.blueoil.cpp.syntax import Declaration, NamePart, child, children, descendants, first_child, text
from devprof.engines.blueoil.cpp.values import (
    Allocation,
    CppValue,
    Instance,
    Integer,
    Items,
    Pointer,
    Type,
    copied,
    target_of,
)
from devprof.engines.blueoil.reader import runtime_allow_list
from devprof.engines.blueoil.reader.layers import Graph, TensorView, read_graph
from devprof.engines.blueoil.reader.shrunk_copy import ARENA_BYTES, rows_held
from devprof.engines.blueoil.reader.summary import SourceTerm
from devprof.errors import InputError
from devprof.target.arch import X86_64, Arch

ANNOUNCEMENT = "will try to allocate"
FLOAT32_BYTES = 4


class Tensor(NamedTuple):
    """The size of a layer's output. `values` counts its numbers, however few bits each is packed into.

    `offset` is where it starts in its buffer, if that is known. `band_bytes` is set if only some of its rows are
    ever held.
    """

    shape: tuple[int, ...]
    bytes: int
    values: int
    offset: int | None = None
    band_bytes: int | None = None

    @property
    def held(self) -> int:
        """The bytes of memory that it takes."""
        return self.band_bytes or self.bytes


def find_method(program: CppProgram, name: str) -> Callee | None:
    """The definition of `Network::name`."""
    for callee in program.functions(name):
        if callee.function.scope[-1:] == ("Network",):
            return callee
    return None


def is_network(item: Declaration) -> bool:
    return (item.kind, item.name) == ("class", "Network")


def _known_extents(extents: list[CppValue]) -> tuple[int, ...] | None:
    """Returns the extents as numbers, or None unless every one is known."""
    known = tuple(extent.value for extent in extents if isinstance(extent, Integer))
    if len(known) < len(extents):
        return None
    return known


class Trace(Struct):
    """The record of a network's execution. `graph`, `tensors` and `parameters` are empty until run() is followed.

    `parameters` are the members of the structure that each step's call ends with, as they were then.
    """

    interpreter: Interpreter
    network: Instance
    init: Callee
    run: Callee | None
    graph: Graph = field(default_factory=Graph)
    tensors: dict[str, Tensor] = {}
    parameters: dict[int, dict[str, CppValue]] = {}

    @property
    def program(self) -> CppProgram:
        return self.interpreter.program

    @property
    def allocations(self) -> list[Allocation]:
        return self.interpreter.heap.allocations

    def kind_of(self, allocation: Allocation, viewed: set[str]) -> str:
        """Returns the kind of buffer that a block is. `viewed` names the buffers that hold a layer's output."""
        if not allocation.persistent:
            return "temporary"
        if allocation.name in viewed or allocation.name.endswith("_raw"):
            return "activation"
        if allocation.name.startswith("device_"):
            return "device"
        if "threshold" in allocation.name:
            return "table"
        return "scratch"

    def shape_of(self, side: str) -> tuple[int, ...] | None:
        """The shape of the `input` or `output`: from the class, or else from the message with which main checks it."""
        value = self.network.fields.get(f"{side}_shape")
        if isinstance(value, Items):
            shape = _known_extents(list(value.fields.values()))
            if shape:
                return shape
        for _, code in self.program.documents:
            if match := re.search(rf"{side} shape should be (\d+(?:\*\d+)*)", code):
                return tuple(map(int, match[1].split("*")))
        return None

    def tensor_bytes(self, side: str) -> int | None:
        """Returns the bytes of the `input` or `output`, which main() holds as float32."""
        shape = self.shape_of(side)
        return FLOAT32_BYTES * math.prod(shape) if shape else None


def _call(interpreter: Interpreter, callee: Callee, network: Instance) -> None:
    with interpreter.state.inside(callee.function, callee.unit, {}, network), interpreter.guarded(callee.function.node):
        invoke(interpreter, [callee], CallArguments([], []), network)


def _construct_network(interpreter: Interpreter, init: Callee) -> Instance:
    """Makes an object of the class that init() belongs to; one without members if that class cannot be read."""
    function = init.function
    with interpreter.state.inside(function, init.unit, {}), interpreter.guarded(function.node):
        kind = interpreter.types.look_up([NamePart(name) for name in function.scope])
        if isinstance(kind, Type):
            made = interpreter.construct(kind, function.node, [], braces=False)
            if isinstance(made, Instance):
                return made
    return Instance(Type("class", "Network"))


def set_up(program: CppProgram, root: Path, arch: Arch, threads: int, cores: int | None) -> Trace:
    """Executes everything up to the end of init()."""
    init = find_method(program, "init")
    if init is None:
        message = f"{root / 'src/network.cpp'} does not define Network::init()."
        raise InputError(message, "Give the NAME.prj folder that Blueoil generated.")
    model = DataModel(arch.isa.pointer_bytes, char_is_signed=arch.isa == X86_64)
    interpreter = Interpreter(program, model, threads, cores)

    def is_bookkeeping(item: Declaration) -> bool:
        return item.kind == "function" and runtime_allow_list.is_support(item) and not program.may_allocate(item.name)

    # A static Network is the one that is made below.
    interpreter.is_stubbed = lambda item: is_network(item) or is_bookkeeping(item)
    start_up(interpreter)
    interpreter.is_stubbed = is_bookkeeping
    interpreter.state.phase = "construct"
    network = _construct_network(interpreter, init)
    interpreter.state.phase = "init"
    _call(interpreter, init, network)
    for allocation in interpreter.heap.allocations:
        allocation.persistent = not allocation.freed
        if ARENA_BYTES in text(allocation.site.length):
            allocation.name = "arena"  # whichever member of a shrunk copy holds it
    return Trace(interpreter, network, init, find_method(program, "run"))


def _buffer_names(trace: Trace) -> dict[str, str]:
    """The name of each block, by that name and by those of the members that point into it."""
    names = {allocation.name: allocation.name for allocation in trace.allocations}
    for member, value in trace.network.fields.items():
        block = target_of(value)
        if isinstance(block, Allocation):
            names[member] = block.name
    return names


def follow_run(trace: Trace) -> None:
    """Reads the layers, and executes run() for their shapes and temporaries."""
    if trace.run is None:
        return
    interpreter = trace.interpreter
    trace.graph = read_graph(trace.run.function, _buffer_names(trace))
    steps = {step.statement: index for index, step in enumerate(trace.graph.steps)}
    declared: dict[Node, list[TensorView]] = {}
    for view in trace.graph.views:
        declared.setdefault(view.declaration, []).append(view)
    loops = (text(step.statement) for step in trace.graph.steps if step.statement.type == "for_statement")
    banded = {name: (rows, height) for loop in loops for name, rows, height in rows_held(loop)}

    def watch(statement: Node) -> None:
        if statement in steps:
            interpreter.state.step = steps[statement]
            trace.parameters[interpreter.state.step] = _last_argument(interpreter, statement)
        for view in declared.get(statement, ()):
            if tensor := _measure(interpreter, view):
                if view.name in banded:
                    rows, height = banded[view.name]
                    tensor = tensor._replace(band_bytes=tensor.bytes // height * rows)
                trace.tensors[view.name] = _placed(interpreter, view, tensor)

    interpreter.state.phase, interpreter.watcher = "run", watch
    _call(interpreter, trace.run, trace.network)
    interpreter.watcher = interpreter.state.step = None


def _last_argument(interpreter: Interpreter, statement: Node) -> dict[str, CppValue]:
    """The members of a call's last argument, if that is a local object."""
    arguments = children(child(first_child(statement), "arguments"))
    name = text(arguments[-1]) if arguments else ""
    for scope in reversed(interpreter.state.frame.scopes):
        if name in scope and isinstance(value := copied(scope[name]), Instance):
            return value.fields
    return {}


def _placed(interpreter: Interpreter, view: TensorView, tensor: Tensor) -> Tensor:
    """Returns the tensor with its offset, and notes its bytes as resident, since a layer writes all of them."""
    start = argument_value(interpreter, view.start)
    if not isinstance(start, Pointer) or not isinstance(start.target, Allocation) or start.offset is None:
        return tensor
    if view.first_step is not None:
        start.target.write(start.offset, tensor.held)
    return tensor._replace(offset=start.offset)


def _measure(interpreter: Interpreter, view: TensorView) -> Tensor | None:
    element = interpreter.types.resolve(view.element)
    shape = _known_extents([interpreter.evaluate(extent) for extent in children(view.extents)])
    if view.extents is None or shape is None or not element.size:
        return None
    count = math.prod(shape)
    if element.kind != "class":
        return Tensor(shape, bytes=count * element.size, values=count)
    # A class is a packed word, and the shape then counts bits.
    bits_per_value = 1
    if view.bits_axis is not None and view.bits_axis < len(shape):
        bits_per_value = max(shape[view.bits_axis], 1)
    return Tensor(shape, bytes=round_up(count, element.size * 8) // 8, values=count // bits_per_value)


def announcing_method(program: CppProgram) -> Callee | None:
    """The method whose result the program prints in its own line."""
    for _, code in program.documents:
        if match := re.search(ANNOUNCEMENT + r"[^;]*?(\w+)\s*\(\s*\)", code):
            callee = find_method(program, match[1])
            if callee is not None:
                return callee
    return None


def announcement_terms(trace: Trace) -> tuple[tuple[SourceTerm, ...], str] | None:
    """Returns the terms that the method behind the program's announcement adds up, and that method's site."""
    interpreter = trace.interpreter
    callee = announcing_method(interpreter.program)
    if callee is None:
        return None
    function, unit = callee
    document, terms = function.document, []
    with interpreter.state.inside(function, unit, {}, trace.network), interpreter.guarded(function.node):
        for node in descendants(function.node):
            if node.type == "assignment_expression" and text(child(node, "operator")) == "+=":
                value = interpreter.evaluate(child(node, "right"))
                if not isinstance(value, Integer):
                    return None
                terms.append(SourceTerm(bytes=value.value, source=document.view.file.line_from(document.offset(node))))
    if not terms:
        return None
    return tuple(terms), function.site


def _is_listed_array(item: Declaration) -> bool:
    if item.kind != "variable" or item.declarator is None:
        return False
    return item.declarator.layer("array") is not None and bool(children(item.initialiser))


def _array_bytes(kind: Type, elements: list[Node]) -> int | None:
    """The size of an array with these elements; None for one of pointers, or of a type that is not known."""
    if kind.element is None or not kind.element.size or kind.element.kind == "pointer":
        return None
    count = table_length(text(elements[0])) or len(elements)
    return kind.size or count * kind.element.size


def weights(trace: Trace) -> dict[str, int]:
    """The bytes of each static array of numbers that the compiled files define, by name."""
    interpreter, found = trace.interpreter, {}
    zeroed = {array.name for array in interpreter.store.static_arrays}
    for unit in interpreter.program.units:
        for item in filter(_is_listed_array, unit.documents[-1].declarations):
            with interpreter.state.inside(item, unit, {}), interpreter.guarded(item.node):
                size = _array_bytes(
                    interpreter.types.declared_type(item.node, item.declarator), children(item.initialiser)
                )
                if size is not None and item.name not in zeroed:
                    found[item.name] = size
    return found

"""Plays a network's life on the C++ machine: start-up, construction, init() and one run()."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tree_sitter import Node

from devprof.engines.blueoil.cpp.arithmetic import DataModel
from devprof.engines.blueoil.cpp.calls import CallArguments
from devprof.engines.blueoil.cpp.machine import Machine
from devprof.engines.blueoil.cpp.program import Callee, Program
from devprof.engines.blueoil.cpp.source import table_length
from devprof.engines.blueoil.cpp.syntax import child, children, descendants, text
from devprof.engines.blueoil.cpp.types import NamePart
from devprof.engines.blueoil.cpp.values import Allocation, Instance, Integer, Items, Type
from devprof.engines.blueoil.layers import Graph, TensorView, read_graph
from devprof.engines.blueoil.reading import Term
from devprof.errors import InputError
from devprof.target.arch import X86_64, Arch

ANNOUNCEMENT = "will try to allocate"


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    bytes: int
    values: int


def find_method(program: Program, name: str) -> Callee | None:
    return next((callee for callee in program.functions(name) if callee[0].scope[-1:] == ("Network",)), None)


@dataclass
class Trace:
    machine: Machine
    network: Instance
    init: Callee
    run: Callee | None
    graph: Graph = field(default_factory=Graph)
    tensors: dict[str, Tensor] = field(default_factory=dict)

    @property
    def allocations(self) -> list[Allocation]:
        return self.machine.allocations

    def kind_of(self, allocation: Allocation, viewed: set[str]) -> str:
        if not allocation.persistent:
            return "temporary"
        if allocation.name in viewed or allocation.name.endswith("_raw"):
            return "activation"
        if allocation.name.startswith("device_"):
            return "device"
        return "table" if "threshold" in allocation.name else "scratch"

    def shape_of(self, side: str) -> tuple[int, ...] | None:
        """The shape of the `input` or `output`: from the class, or else from the message with which main checks it."""
        value = self.network.fields.get(f"{side}_shape")
        extents = list(value.fields.values()) if isinstance(value, Items) else []
        known = tuple(extent.value for extent in extents if isinstance(extent, Integer))
        if known and len(known) == len(extents):
            return known
        for _, code in self.machine.program.documents:
            if match := re.search(rf"{side} shape should be (\d+(?:\*\d+)*)", code):
                return tuple(map(int, match[1].split("*")))
        return None


def _call(machine: Machine, callee: Callee, network: Instance) -> None:
    with machine.inside(callee[0], callee[1], {}, network), machine.guarded(callee[0].node):
        machine.invoke([callee], CallArguments([], []), network)


def set_up(program: Program, root: Path, arch: Arch, threads: int, cores: int | None) -> Trace:
    """Executes everything up to the end of init()."""
    init = find_method(program, "init")
    if init is None:
        raise InputError(
            f"{root / 'src/network.cpp'} does not define Network::init().",
            "Give the NAME.prj folder that Blueoil generated.",
        )
    machine = Machine(program, DataModel(arch.isa.pointer_bytes, arch.isa == X86_64), threads, cores)
    machine.start_up()
    machine.phase = "construct"
    network = Instance(Type("class", "Network"))
    with machine.inside(init[0], init[1], {}), machine.guarded(init[0].node):
        kind = machine.meaning([NamePart(name) for name in init[0].scope])
        made = machine.construct(kind, init[0].node, [], braces=False) if isinstance(kind, Type) else None
        network = made if isinstance(made, Instance) else network
    machine.phase = "init"
    _call(machine, init, network)
    for allocation in machine.allocations:
        allocation.persistent = not allocation.freed
    return Trace(machine, network, init, find_method(program, "run"))


def follow_run(trace: Trace) -> None:
    """Reads the layers, and executes run() for their shapes and temporaries."""
    if trace.run is None:
        return
    machine = trace.machine
    trace.graph = read_graph(trace.run[0], {allocation.name for allocation in trace.allocations})
    steps = {statement: index for index, (statement, _) in enumerate(trace.graph.steps)}
    declared: dict[Node, list[TensorView]] = {}
    for view in trace.graph.views:
        declared.setdefault(view.declaration, []).append(view)

    def watch(statement: Node) -> None:
        machine.step = steps.get(statement, machine.step)
        for view in declared.get(statement, ()):
            if tensor := _measure(machine, view):
                trace.tensors[view.name] = tensor

    machine.phase, machine.watcher = "run", watch
    _call(machine, trace.run, trace.network)
    machine.watcher = machine.step = None


def _measure(machine: Machine, view: TensorView) -> Tensor | None:
    element = machine.resolve(view.element)
    extents = [machine.evaluate(extent) for extent in children(view.extents)]
    shape = tuple(extent.value for extent in extents if isinstance(extent, Integer))
    if view.extents is None or len(shape) < len(extents) or not element.size:
        return None
    count = math.prod(shape)
    if element.kind != "class":
        return Tensor(shape, count * element.size, count)
    bits = shape[view.bits_axis] if view.bits_axis is not None and view.bits_axis < len(shape) else 1
    return Tensor(shape, -(-count // (element.size * 8)) * element.size, count // max(bits, 1))


def announcement_terms(trace: Trace) -> tuple[tuple[Term, ...], str] | None:
    """What the method behind the program's own line adds up, and where that method is."""
    machine = trace.machine
    for _, code in machine.program.documents:
        match = re.search(ANNOUNCEMENT + r"[^;]*?(\w+)\s*\(\s*\)", code)
        callee = find_method(machine.program, match[1]) if match else None
        if callee is None:
            continue
        document, terms = callee[0].document, []
        with machine.inside(callee[0], callee[1], {}, trace.network), machine.guarded(callee[0].node):
            for node in descendants(callee[0].node):
                if node.type == "assignment_expression" and text(child(node, "operator")) == "+=":
                    value = machine.evaluate(child(node, "right"))
                    if not isinstance(value, Integer):
                        return None
                    terms.append(Term(bytes=value.value, source=document.view.file.line_from(document.offset(node))))
        return (tuple(terms), callee[0].site) if terms else None
    return None


def weights(trace: Trace) -> dict[str, int]:
    """The static arrays of numbers that the compiled files define, by name."""
    machine, found = trace.machine, {}
    for unit in machine.program.units:
        for item in unit.documents[-1].declarations:
            part = item.declarator
            if item.kind != "variable" or not part or not part.layer("array") or not children(part.value):
                continue
            with machine.inside(item, unit, {}), machine.guarded(item.node):
                kind = machine.declared_type(item.node, part)
                count = table_length(text(children(part.value)[0])) or len(children(part.value))
                if kind.element and kind.element.size and kind.element.kind != "pointer":
                    found[item.name] = kind.size or count * kind.element.size
    return found

"""Plans a graph as LiteRT does: its nodes, its arena, and XNNPACK's workspace for each node that is delegated."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from devprof.base.ranges import Range
from devprof.engines.model_file.litert.delegation import LiteNode, expands_weights, nodes_of
from devprof.engines.model_file.litert.graph import LiteOperator, SizedSubgraph
from devprof.engines.model_file.litert.kernels import KernelMemory, kernel_memory
from devprof.engines.model_file.litert.placement import place_largest_first
from devprof.engines.model_file.litert.processors import LiteSetup
from devprof.engines.model_file.litert.workspace import inner_tensors, plan_workspace
from devprof.engines.simulation.arena.layout import Layout, Slot

# The builtin kernels whose output is their input under a new shape, and those that may write over an input.
_RENAMING = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "BITCAST")
_OVERWRITABLE_INPUTS = {"ADD": 2, "SUB": 2, "MUL": 2, "DIV": 2, "SOFTMAX": 1, "DYNAMIC_UPDATE_SLICE": 1}


@dataclass(frozen=True)
class GraphPlan:
    """The nodes of one graph, and the places of its tensors.

    `kernels`, `workspaces` and `writes` are by step, which is a node's place in `nodes`. A tensor's slot is named by
    its index, and `writes` are the places in the arena that a node fills. The engine plans one of the `stages` of steps
    at a time, since it must run a node with a dynamic tensor before it can go on.
    """

    sized: SizedSubgraph
    nodes: list[LiteNode]
    kernels: Mapping[int, KernelMemory]
    workspaces: Mapping[int, Layout]
    arena: Layout
    writes: Mapping[int, list[Range]]
    stages: list[range]

    def arena_bytes_before(self, step: int) -> int:
        return Layout([slot for slot in self.arena.slots if slot.first < step], self.arena.offsets).least_bytes


class _ArenaSlots:
    """The slots of the tensors that pass from node to node. The caller has buffers for the `outside` ones."""

    def __init__(self, sized: SizedSubgraph, nodes: list[LiteNode], outside: set[int]) -> None:
        self._sized, self._outside = sized, outside
        self._slots: dict[int, Slot] = {}
        # Weights that XNNPACK expands for itself have a slot all the same, if a later node reads them.
        self.unwritten: set[str] = set()
        self._owners: dict[int, int] = {}
        self._last: dict[int, int] = {}
        self._reads: Counter[int] = Counter()
        for step, node in enumerate(nodes):
            read = [index for operator in node.operators for index in operator.given_inputs]
            self._reads.update(set(read) if node.is_delegated else read)
            self._last.update(dict.fromkeys(read, step))
        persistent = [index for index, tensor in enumerate(sized.graph.tensors) if tensor.is_variable]
        persistent += sized.graph.inputs
        self._last.update(dict.fromkeys((*persistent, *sized.graph.outputs), len(nodes)))
        self._reads.update(sized.graph.outputs)
        for index in persistent:
            self._add(index, 0)
        for step, node in enumerate(nodes):
            self._add_outputs(node, step)

    def _add(self, index: int, step: int, shared: int | None = None) -> None:
        if index in self._outside or index not in self._sized.shapes or self._sized.has_own_block(index):
            return
        self._owners[index] = index if shared is None else self._owners[shared]
        last, shares = max(step, self._last.get(index, step)), None if shared is None else str(shared)
        self._slots[index] = Slot(str(index), self._sized.bytes(index), step, last, shares=shares)

    def _shared(self, operator: LiteOperator, output: int) -> int | None:
        is_renaming = operator.kind in _RENAMING
        for index in operator.inputs[: 1 if is_renaming else _OVERWRITABLE_INPUTS.get(operator.kind, 0)]:
            if index not in self._slots or index in self._sized.graph.inputs:
                continue
            is_free = self._reads[index] == self._reads[self._owners[index]] == 1
            if self._slots[index].bytes == self._sized.bytes(output) and (is_renaming or is_free):
                return index
        return None

    def _add_outputs(self, node: LiteNode, step: int) -> None:
        inner = inner_tensors(self._sized, node) if node.is_delegated else set()
        graph = self._sized.graph
        for operator in node.operators:
            for index in operator.outputs:
                if node.is_delegated and index not in inner:
                    self._add(index, step)
                    if graph.is_weight(index):
                        self.unwritten.add(str(index))
                elif not node.is_delegated and not graph.is_kept_by_builtin_kernels(index):
                    self._add(index, step, self._shared(operator, index))

    def slots(self) -> list[Slot]:
        return list(self._slots.values())


def _temporary_slots(label: str, step: int, sizes: tuple[int, ...]) -> list[Slot]:
    return [Slot(f"{label} {number} of {step}", size, step, step) for number, size in enumerate(sizes) if size]


def _stages(sized: SizedSubgraph, nodes: list[LiteNode]) -> list[range]:
    cuts = [step + 1 for step, node in enumerate(nodes) if sized.dynamic.intersection(node.operators[0].outputs)]
    return list(itertools.starmap(range, itertools.pairwise([0, *cuts, len(nodes)])))


def _writes(arena: Layout, unwritten: set[str]) -> dict[int, list[Range]]:
    writes: dict[int, list[Range]] = defaultdict(list)
    for slot in arena.slots:
        if slot.name not in unwritten:
            start = arena.offsets[slot.name]
            writes[slot.first].append((start, start + slot.bytes))
    return writes


def plan_graph(sized: SizedSubgraph, setup: LiteSetup, *, is_main: bool) -> GraphPlan:
    """Plans one graph. The main one's inputs and outputs are the caller's, and lie outside the arena."""
    nodes = nodes_of(sized, with_xnnpack=setup.uses_xnnpack)
    outside = {*sized.graph.inputs, *sized.graph.outputs} if is_main else set()
    tensors = _ArenaSlots(sized, nodes, outside)
    slots = tensors.slots()
    kernels, workspaces, unused = {}, {}, []
    for step, node in enumerate(nodes):
        if node.is_delegated:
            workspaces[step] = plan_workspace(sized, node, setup)
        else:
            kernels[step] = kernel_memory(sized, node.operators[0], setup)
            slots += _temporary_slots("temporary", step, kernels[step].temporaries)
            unused += _temporary_slots("unused", step, kernels[step].unused)
    stages = _stages(sized, nodes)
    arena = place_largest_first(sorted(slots + unused, key=lambda slot: slot.first), [stage.stop for stage in stages])
    writes = _writes(arena, tensors.unwritten | {slot.name for slot in unused})
    return GraphPlan(sized, nodes, kernels, workspaces, arena, writes, stages)


def delegated_expansions(plan: GraphPlan) -> list[LiteOperator]:
    """Returns the operators that expand weights in XNNPACK."""
    operators = [operator for node in plan.nodes if node.is_delegated for operator in node.operators]
    return [operator for operator in operators if expands_weights(plan.sized, operator)]

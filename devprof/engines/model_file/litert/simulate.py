"""Simulates a run under LiteRT, block by block: loading, planning and inference."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from devprof.base.units import KIB
from devprof.engines.model_file.litert.allocators import GrowingArena, RuyBuffer
from devprof.engines.model_file.litert.delegation import LiteNode, expands_weights
from devprof.engines.model_file.litert.graph import LiteFile, LiteOperator, SizedSubgraph
from devprof.engines.model_file.litert.mapping import MappedWeights
from devprof.engines.model_file.litert.packing import CONVOLUTIONS, TRANSPOSED, WITH_FILTERS, packed_bytes, table_bytes
from devprof.engines.model_file.litert.plan import GraphPlan, delegated_expansions, plan_graph
from devprof.engines.model_file.litert.processors import LiteSetup
from devprof.engines.model_file.litert.shapes import size_as_declared
from devprof.engines.model_file.runner import INFERENCES
from devprof.engines.simulation.malloc import Block, Heap
from devprof.engines.simulation.process import Peak, ProcessMemory
from devprof.model import RowId

# The engine's small blocks, as measured: for any model, and for each part of one.
_STATE_BYTES = 190 * KIB
_STATE_OF_TENSOR = 700
_STATE_OF_OPERATOR = 400
_STATE_OF_SCALE = 14
_STATE_OF_SPARSE_INDEX = 4
_STATE_OF_DELEGATED_OPERATOR = 3500
_STATE_OF_THREAD = 30 * KIB


def _graphs_run(sized: SizedSubgraph, found: dict[int, SizedSubgraph]) -> dict[int, SizedSubgraph]:
    if sized.index not in found:
        found[sized.index] = sized
        for callees in sized.callees.values():
            for callee in callees:
                _graphs_run(callee, found)
    return found


def _delegated_operators(plan: GraphPlan) -> list[LiteOperator]:
    operators = [operator for node in plan.nodes if node.is_delegated for operator in node.operators]
    return [operator for operator in operators if not expands_weights(plan.sized, operator)]


def _is_float16_filter(sized: SizedSubgraph, index: int) -> bool:
    """Returns whether a tensor is a float16 filter, which XNNPACK needs as float32 only while it packs it."""
    writer = sized.graph.writers.get(index)
    if writer is None or writer.kind != "DEQUANTIZE" or sized.element(writer.inputs[0]) != "float16":
        return False
    readers = sized.graph.readers.get(index, ())
    return all(reader.kind in (*CONVOLUTIONS, "FULLY_CONNECTED") and reader.inputs[0] != index for reader in readers)


def _persistent_weights_bytes(sized: SizedSubgraph, operator: LiteOperator) -> int:
    if expands_weights(sized, operator) and sized.graph.is_kept_by_builtin_kernels(operator.outputs[0]):
        return sized.bytes(operator.outputs[0])
    return 0


def _persistent_bytes(plan: GraphPlan, steps: range) -> int:
    """Returns the bytes that the builtin kernels of these steps keep in LiteRT's persistent arena.

    A transposed convolution has blocks of its own.
    """
    total = 0
    for step in steps:
        operator = plan.nodes[step].operators[0]
        if step in plan.kernels and operator.kind not in TRANSPOSED:
            total += plan.kernels[step].persistent + _persistent_weights_bytes(plan.sized, operator)
    return total


def _has_filter_to_pack(sized: SizedSubgraph, operator: LiteOperator) -> bool:
    return operator.kind in WITH_FILTERS and sized.graph.is_weight(operator.inputs[1])


class Outcome(NamedTuple):
    """The peak of all that depends on the model, and the bytes by which known causes may move it.

    Its unwritten part of the arena is what was left after the last inference.
    """

    peak: Peak
    uncertainty_bytes: int


class MemorySimulation:
    """One run of the runner on a model, with a graph in `entries` for each signature.

    `plans` are those of the graphs that run, by their indexes.
    """

    def __init__(self, file: LiteFile, entries: Sequence[SizedSubgraph], setup: LiteSetup) -> None:
        self._file, self._entries, self._setup = file, entries, setup
        running: dict[int, SizedSubgraph] = {}
        for entry in entries:
            _graphs_run(entry, running)
        self.plans: Mapping[int, GraphPlan] = {
            index: plan_graph(sized, setup, is_main=index in file.entries) for index, sized in running.items()
        }
        self._process = ProcessMemory(Heap(setup.pointer_bytes, setup.mmap_threshold))
        self._outside_heap = self._process.outside_heap
        self._arenas = {index: GrowingArena(self._process) for index in self.plans}
        self._workspace = GrowingArena(self._process)
        self._ruy = RuyBuffer(self._process)
        self._weights = MappedWeights(file, setup.page_bytes)
        self._cached: set[tuple[object, ...]] = set()
        self._packing_uncertainty = self._largest_hole = 0

    def _allocate(self, row: RowId, *sizes: int) -> list[Block]:
        """Allocates and writes a block of each size that is not 0."""
        return [self._process.heap.allocate_written(size, row) for size in sizes if size]

    def _idle_plans(self) -> list[GraphPlan]:
        """Returns the plans of the graphs that never run, as of other signatures. XNNPACK packs their weights too."""
        if not self._setup.uses_xnnpack:
            return []
        idle = [index for index in range(len(self._file.graphs)) if index not in self.plans]
        return [plan_graph(size_as_declared(self._file, index), self._setup, is_main=False) for index in idle]

    def _state_bytes(self, plans: list[GraphPlan]) -> int:
        state = _STATE_BYTES + _STATE_OF_THREAD * (self._setup.threads - 1)
        for graph in self._file.graphs:
            state += _STATE_OF_OPERATOR * len(graph.operators)
            state += sum(_STATE_OF_TENSOR + _STATE_OF_SCALE * tensor.scales for tensor in graph.tensors)
            state += sum(_STATE_OF_SPARSE_INDEX * tensor.sparse_indexes for tensor in graph.tensors)
        return state + _STATE_OF_DELEGATED_OPERATOR * sum(len(_delegated_operators(plan)) for plan in plans)

    def _read(self, sized: SizedSubgraph, index: int) -> None:
        """Reads a weight, or the stored one that it is expanded from."""
        if index in sized.graph.expanded_weights:
            index = sized.graph.writers[index].given_inputs[0]
        if file_range := sized.graph.tensors[index].file_range:
            self._outside_heap[RowId.WEIGHTS_MAPPED] += self._weights.read(file_range)

    def _read_inputs(self, sized: SizedSubgraph, operator: LiteOperator) -> None:
        """Reads an operator's weights. A table counts whole, as a long service leaves it."""
        for index in operator.given_inputs:
            if sized.graph.tensors[index].file_range:
                self._read(sized, index)

    def _keeps_widened(self, sized: SizedSubgraph, index: int) -> bool:
        """Returns whether a tensor is a float16 filter that may stay as float32. The estimate takes it that it does."""
        return self._setup.build.may_keep_widened_filters and _is_float16_filter(sized, index)

    def _pack(self, sized: SizedSubgraph, operator: LiteOperator) -> None:
        weights = operator.inputs[1]
        size, uncertainty = packed_bytes(sized, operator, self._setup)
        is_widened = _is_float16_filter(sized, weights) and not self._keeps_widened(sized, weights)
        if is_widened or not self._setup.has_weight_cache:
            self._read(sized, weights)
        widened = self._allocate(RowId.WEIGHTS_COPIED, sized.bytes(weights) if is_widened else 0)
        self._packing_uncertainty += uncertainty
        if widened and not widened[0].is_mapped:  # the holes that these leave are not all filled again
            self._largest_hole = max(self._largest_hole, widened[0].size)
        if not self._setup.has_weight_cache:
            self._allocate(RowId.WEIGHTS_COPIED, size)
        self._process.free(*widened)

    def _load(self, plan: GraphPlan) -> None:
        sized = plan.sized
        for operator in delegated_expansions(plan):
            is_kept = self._keeps_widened(sized, operator.outputs[0])
            if is_kept:
                self._packing_uncertainty += sized.bytes(operator.outputs[0])
            if is_kept or not _is_float16_filter(sized, operator.outputs[0]):
                self._read_inputs(sized, operator)
                self._allocate(RowId.WEIGHTS_COPIED, sized.bytes(operator.outputs[0]))
        for operator in _delegated_operators(plan):
            if _has_filter_to_pack(sized, operator):
                self._pack(sized, operator)

    def _prepare_delegated(self, plan: GraphPlan, step: int) -> None:
        for operator in plan.nodes[step].operators:
            self._allocate(RowId.KERNEL_SCRATCH, *table_bytes(plan.sized, operator, self._setup))
        self._workspace.grow(plan.workspaces[step].least_bytes, is_cleared=True)  # all the nodes share one

    def _prepare(self, plan: GraphPlan, stage: range) -> None:
        for step in stage:
            if step in plan.workspaces:
                self._prepare_delegated(plan, step)
        self._arenas[plan.sized.index].grow(plan.arena_bytes_before(stage.stop))
        if stage.start and _persistent_bytes(plan, stage):  # that arena, too, grows by a copy
            self._process.free(*self._allocate(RowId.KERNEL_SCRATCH, _persistent_bytes(plan, range(stage.start))))

    def _allocate_inputs_and_outputs(self) -> None:
        for sized in self._entries:
            known = [index for index in (*sized.graph.inputs, *sized.graph.outputs) if index in sized.shapes]
            self._allocate(RowId.INPUTS_AND_OUTPUTS, *map(sized.bytes, known))

    def _run_delegated(self, sized: SizedSubgraph, node: LiteNode) -> None:
        for operator in node.operators:
            if not _has_filter_to_pack(sized, operator):
                self._read_inputs(sized, operator)
            elif self._setup.has_weight_cache:
                key = operator.kind, sized.graph.tensors[operator.inputs[1]].file_range or (sized.index, operator.index)
                if key not in self._cached:
                    self._cached.add(key)
                    self._outside_heap[RowId.WEIGHTS_MAPPED] += packed_bytes(sized, operator, self._setup)[0]

    def _touch_persistent(self, plan: GraphPlan, step: int) -> None:
        """Makes resident what a builtin kernel keeps, as its first run does."""
        sized, (operator,) = plan.sized, plan.nodes[step].operators
        self._outside_heap[RowId.KERNEL_SCRATCH] += plan.kernels[step].persistent
        self._outside_heap[RowId.WEIGHTS_COPIED] += _persistent_weights_bytes(sized, operator)
        for index in filter(sized.has_own_block, operator.outputs):
            self._allocate(RowId.TENSORS, sized.bytes(index))

    def _run_builtin(self, plan: GraphPlan, step: int) -> None:
        self._read_inputs(plan.sized, plan.nodes[step].operators[0])
        self._ruy.multiply(plan.kernels[step].for_ruy)
        self._process.free(*self._allocate(RowId.KERNEL_SCRATCH, *plan.kernels[step].transient))

    def _run_first(self, plan: GraphPlan, stage: range) -> None:
        for step in stage:
            self._arenas[plan.sized.index].write(plan.writes.get(step, []))
            if plan.nodes[step].is_delegated:
                self._run_delegated(plan.sized, plan.nodes[step])
            else:
                self._touch_persistent(plan, step)
                self._run_builtin(plan, step)

    def _run_again(self, plan: GraphPlan) -> None:
        for step in plan.kernels:
            if not expands_weights(plan.sized, plan.nodes[step].operators[0]):
                self._run_builtin(plan, step)

    def _uncertainty_of(self, plan: GraphPlan) -> int:
        """Returns the bytes by which a graph's kernels and arena may differ from its plan."""
        sized = plan.sized
        uncertainty = max((kernel.uncertainty for kernel in plan.kernels.values()), default=0)
        if sized.dynamic:  # which of the outgrown arenas leave holes depends on the order of small blocks too
            uncertainty += (plan.arena.least_bytes + _persistent_bytes(plan, range(len(plan.nodes)))) // 4
        # Only DENSIFY is followed. Another reader of sparse weights may use them as they are, or make them dense.
        for operator in sized.operators:
            sparse = [index for index in operator.given_inputs if sized.graph.tensors[index].sparse_indexes]
            if operator.kind != "DENSIFY":
                uncertainty += sum(map(sized.bytes, sparse))
        if sized.index not in self._file.entries:  # a branch or a loop's body may never run
            uncertainty += plan.arena.least_bytes
        return uncertainty

    def run(self) -> Outcome:
        """Loads the model, plans its graphs, and runs the inferences."""
        plans = dict(sorted(self.plans.items()))
        loaded = sorted([*plans.values(), *self._idle_plans()], key=lambda plan: plan.sized.index)
        self._outside_heap[RowId.WEIGHTS_MAPPED] += self._weights.structure_bytes
        self._outside_heap[RowId.ENGINE_STATE] += self._state_bytes(loaded)
        for plan in loaded:
            self._load(plan)
        for plan in plans.values():
            self._prepare(plan, plan.stages[0])
        self._allocate_inputs_and_outputs()
        for plan in plans.values():
            self._run_first(plan, plan.stages[0])
            for stage in plan.stages[1:]:
                self._prepare(plan, stage)
                self._run_first(plan, stage)
        for _ in range(INFERENCES - 1):
            for plan in plans.values():
                self._run_again(plan)
        uncertainty = self._packing_uncertainty + self._largest_hole + self._weights.uncertainty_bytes
        uncertainty += sum(map(self._uncertainty_of, plans.values()))
        unwritten = self._process.heap.unwritten_bytes(RowId.ARENA)
        return Outcome(self._process.take_peak()._replace(unwritten_arena_bytes=unwritten), uncertainty)

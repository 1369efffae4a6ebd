"""Goes through the runner's life, from parsing the file to its third inference, block by block."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from devprof.base.units import KIB, MIB, round_up
from devprof.engines.ledger_spec import FILE_BACKED_ROWS
from devprof.engines.model_file.onnx.bfc import BfcArena, BfcChunk
from devprof.engines.model_file.onnx.buffers import KernelStep, pattern_of
from devprof.engines.model_file.onnx.editable_graph import EditableGraph, WeightsDropped, WeightsMade
from devprof.engines.model_file.onnx.graph import OnnxNode, OnnxTensor, SizedGraph
from devprof.engines.model_file.onnx.heap import PAGE, MallocBlock, PagedHeap
from devprof.engines.model_file.onnx.kernels import packed_by
from devprof.engines.model_file.onnx.pattern import MemoryPattern
from devprof.engines.model_file.onnx.plan import RunPlan
from devprof.engines.model_file.onnx.processors import OnnxSetup
from devprof.model import RowId

_INFERENCES = 3
_READ_BUFFER = 4 * MIB
# Smaller weights stay in the parsed file.
_LEAST_MOVED_BYTES = 128
# The small blocks of a graph: for each operator in the file, and for each byte of names, shapes and notes.
_STATE_BYTES_PER_NODE = 2400
_STATE_BYTES_PER_TEXT_BYTE = 3
_CODE_BYTES_PER_KIND_OF_KERNEL = 80 * KIB
_BYTES_PER_THREAD = 100 * KIB
# A fault maps the cached pages of a file in a window of this size.
_FAULT_WINDOW = 64 * KIB
# The runner goes on while a mapped table still comes in: at most so often, and while its files grow by this share.
_MOST_INFERENCES = 200
_LEAST_GROWTH = 1 / 256

_Allocation = BfcChunk | MallocBlock


class StagePeak(NamedTuple):
    """The rows of RSS when their sum was highest in one stage of the life."""

    rows: dict[RowId, int]
    unwritten_arena_bytes: int
    # Mapped tables count whole. This much of them a run may end without having read.
    unread_bytes: int

    @property
    def total(self) -> int:
        return sum(self.rows.values())


def _unread_bytes(table: OnnxTensor, readers: Sequence[OnnxNode], file_bytes: int) -> int:
    """Of mapped weights in which rows are only looked up. `file_bytes` is all that is mapped."""
    if not table.bytes or not all(node.op == "Gather" and node.input(0) is table for node in readers):
        return 0
    if any(node.input(1).value is not None for node in readers):
        return table.bytes  # the same rows every time
    per_inference = sum(node.input(1).count for node in readers) * _FAULT_WINDOW or 1
    at_last_inference = math.exp(-_MOST_INFERENCES * per_inference / table.bytes)
    when_growth_fades = _LEAST_GROWTH * file_bytes / per_inference
    return round(table.bytes * min(1, at_last_inference + when_growth_fades))


class MemorySimulation:
    def __init__(self, heap: PagedHeap, setup: OnnxSetup) -> None:
        self.heap = heap
        self.setup = setup
        self.arena = BfcArena(heap)
        self.blocks: dict[OnnxTensor, MallocBlock] = {}
        # The rows, or parts of them, that are not followed block by block.
        self.beside_heap = Counter(
            {
                RowId.ENGINE_CODE: setup.build.parsing_code_bytes,
                RowId.LIBRARIES: setup.build.libraries_bytes,
                RowId.RUNTIME_DATA: setup.build.data_bytes + setup.threads * _BYTES_PER_THREAD,
                RowId.ENGINE_STATE: setup.build.state_bytes,
            }
        )
        self.unread_bytes = 0
        self._peak = StagePeak({}, 0, 0)
        self._highest = 0

    def _note(self) -> None:
        total = self.heap.resident + self.beside_heap.total()
        if total > self._highest:
            self._highest = total
            self._peak = StagePeak(dict(self.beside_heap + self.heap.rows()), self.arena.unwritten(), self.unread_bytes)

    def end_stage(self) -> StagePeak:
        self._note()
        self._highest = 0
        return self._peak

    def _copy(self, size: int, *, aligned: bool = True) -> MallocBlock:
        return self.heap.fill(size, RowId.WEIGHTS_COPIED, aligned=aligned)

    def _parsed_copy(self, tensor: OnnxTensor) -> MallocBlock:
        return self._copy(tensor.parsed_bytes or tensor.bytes, aligned=False)

    def _free(self, *blocks: MallocBlock) -> None:
        self._note()
        for block in blocks:
            self.heap.free(block)

    def _drop(self, tensor: OnnxTensor) -> None:
        if tensor in self.blocks:
            self._free(self.blocks.pop(tensor))

    def _allocate_tensor(self, size: int) -> _Allocation:
        return self.arena.allocate(size) if self.setup.has_arena else self.heap.fill(size, RowId.TENSORS)

    def _free_tensor(self, allocation: _Allocation) -> None:
        if isinstance(allocation, BfcChunk):
            self.arena.free(allocation)
        else:
            self._free(allocation)

    def parse(self, graph: SizedGraph) -> None:
        """An operator is copied with its attributes, which hold a Constant's value and the weights of a branch."""
        inline = [tensor for tensor in graph.initializers if not tensor.mapped and tensor.bytes >= _LEAST_MOVED_BYTES]
        buffer = self.heap.fill(min(_READ_BUFFER, graph.file_bytes), RowId.ENGINE_STATE, aligned=False)
        self.blocks = {tensor: self._parsed_copy(tensor) for tensor in inline}
        self._free(buffer)
        first_copies = []
        for tensor in inline:
            depth = graph.depths.get(tensor, 0)
            for _ in range(depth):
                self._parsed_copy(tensor)
            if depth or tensor in graph.in_nodes:
                first_copies.append(self.blocks[tensor])
                self.blocks[tensor] = self._parsed_copy(tensor)
        self._free(*first_copies)

    def build(self, graph: SizedGraph) -> None:
        """The graph is built, and each weight moves from the parsed file to an aligned block."""
        self.beside_heap[RowId.ENGINE_CODE] = self.setup.build.code_bytes
        self.beside_heap[RowId.ENGINE_STATE] += graph.file_nodes * _STATE_BYTES_PER_NODE
        self.beside_heap[RowId.ENGINE_STATE] += graph.text_bytes * _STATE_BYTES_PER_TEXT_BYTE
        for tensor, parsed in self.blocks.items():
            self.blocks[tensor] = self._copy(tensor.bytes)
            self._free(parsed)

    def optimise(self, history: Sequence[WeightsMade | WeightsDropped]) -> None:
        for event in history:
            if isinstance(event, WeightsDropped):
                for tensor in event.tensors:
                    self._drop(tensor)
                continue
            transient = [self._copy(tensor.bytes) for tensor in event.sources if tensor.bytes >= _LEAST_MOVED_BYTES]
            for tensor in event.results:
                if tensor.bytes >= _LEAST_MOVED_BYTES:
                    transient += [self._copy(tensor.bytes, aligned=False) for _ in range(event.transient_copies)]
                    self.blocks[tensor] = self._copy(tensor.bytes)
            if transient:
                self._free(*reversed(transient))

    def pack(self, optimised_graph: EditableGraph) -> list[OnnxTensor]:
        """A weight is freed, or unmapped, once all its readers have packed it. Returns those that are still read."""
        readers = Counter({tensor: len(optimised_graph.readers[tensor]) for tensor in optimised_graph.weights})
        for node in optimised_graph.nodes if self.setup.packs_weights else ():
            for source, size, in_arena in packed_by(node):
                if not optimised_graph.is_fixed(source):
                    continue
                if in_arena and self.setup.has_arena:
                    self.arena.allocate(size)
                else:
                    self._copy(size)
                self.beside_heap[RowId.WEIGHTS_MAPPED] = source.bytes if source.mapped else 0
                self._note()
                self.beside_heap[RowId.WEIGHTS_MAPPED] = 0
                readers[source] -= 1
                if not readers[source]:
                    self._drop(source)
        return [tensor for tensor, count in readers.items() if count]

    def page_in(self, optimised_graph: EditableGraph, weights: Sequence[OnnxTensor]) -> None:
        """What the inferences read from files: the kernels' code, and the weights that are mapped."""
        self.beside_heap[RowId.ENGINE_CODE] += (
            len({node.op for node in optimised_graph.nodes}) * _CODE_BYTES_PER_KIND_OF_KERNEL
        )
        mapped = [tensor for tensor in weights if tensor.mapped]
        self.beside_heap[RowId.WEIGHTS_MAPPED] = sum(round_up(tensor.bytes, PAGE) for tensor in mapped)
        file_bytes = sum(self.beside_heap[row] for row in FILE_BACKED_ROWS)
        self.unread_bytes = sum(_unread_bytes(tensor, optimised_graph.readers[tensor], file_bytes) for tensor in mapped)

    def _infer(self, steps: Sequence[KernelStep], pattern: MemoryPattern) -> list[_Allocation]:
        """Returns the outputs."""
        block = [self._allocate_tensor(pattern.size)] if pattern.size else []
        held = {}
        for step in steps:
            for tensor, size in step.allocated.items():
                if tensor not in pattern.offsets:
                    held[tensor] = self._allocate_tensor(size)
            for allocation in reversed([self._allocate_tensor(size) for size in step.scratch]):
                self._free_tensor(allocation)
            for tensor in step.freed:
                if tensor in held:
                    self._free_tensor(held.pop(tensor))
        for allocation in block:
            self._free_tensor(allocation)
        return list(held.values())

    def run(self, inputs: Sequence[OnnxTensor], steps: Sequence[KernelStep]) -> None:
        """The first inference shows the engine the pattern, which the later ones take as one block."""
        for tensor in inputs:
            self.heap.fill(tensor.bytes, RowId.INPUTS_AND_OUTPUTS, aligned=False)
        outputs = self._infer(steps, MemoryPattern())
        pattern = pattern_of(steps) if self.setup.has_pattern else MemoryPattern()
        for _ in range(_INFERENCES - 1):
            for allocation in outputs:
                self._free_tensor(allocation)
            outputs = self._infer(steps, pattern)


def simulate(graph: SizedGraph, plan: RunPlan, setup: OnnxSetup, heap: PagedHeap) -> list[StagePeak]:
    """The peaks of parsing, of the rest of loading, and of the inferences."""
    simulation = MemorySimulation(heap, setup)
    simulation.parse(graph)
    parsing = simulation.end_stage()
    simulation.build(graph)
    simulation.optimise(plan.optimised_graph.history)
    still_read = simulation.pack(plan.optimised_graph)
    loading = simulation.end_stage()
    simulation.page_in(plan.optimised_graph, still_read)
    simulation.run(graph.inputs, plan.steps)
    return [parsing, loading, simulation.end_stage()]

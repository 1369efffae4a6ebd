"""Simulates a run under ONNX Runtime, block by block, from parsing the file to the last inference."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from devprof.base.units import KIB, MIB, round_up
from devprof.engines.model_file.onnx.bfc import BfcArena, BfcChunk
from devprof.engines.model_file.onnx.buffers import pattern_of
from devprof.engines.model_file.onnx.editable_graph import WeightsDropped
from devprof.engines.model_file.onnx.graph import OnnxTensor, SizedGraph
from devprof.engines.model_file.onnx.kernels import packed_by
from devprof.engines.model_file.onnx.pattern import MemoryPattern
from devprof.engines.model_file.onnx.plan import RunPlan
from devprof.engines.model_file.onnx.processors import OnnxSetup
from devprof.engines.model_file.runner import INFERENCES
from devprof.engines.simulation.malloc import PAGE_BYTES, Block, Heap
from devprof.engines.simulation.process import Peak, ProcessMemory
from devprof.model import RowId

_READ_BUFFER = 4 * MIB
# Smaller weights stay in the parsed file.
_LEAST_MOVED_BYTES = 128
# The small blocks of a graph: for each operator in the file, and for each byte of names, shapes and notes.
_STATE_BYTES_PER_NODE = 2400
_STATE_BYTES_PER_TEXT_BYTE = 3
_CODE_BYTES_PER_KIND_OF_KERNEL = 80 * KIB
_BYTES_PER_THREAD = 100 * KIB

_Allocation = BfcChunk | Block


class StagePeaks(NamedTuple):
    """The peaks of one run: while the file is parsed, in the rest of loading, and during the inferences."""

    parsing: Peak
    loading: Peak
    running: Peak

    @property
    def all(self) -> tuple[Peak, ...]:
        return self.parsing, self.loading, self.running


class MemorySimulation:
    """One run of the runner on a model, by one plan. `fragmentation` and `seed` are those of its `Heap`.

    With no arena, `tensor_fragmentation` takes the place of the first during the inferences.
    """

    def __init__(
        self,
        graph: SizedGraph,
        plan: RunPlan,
        setup: OnnxSetup,
        fragmentation: float = 0,
        seed: int = 0,
        tensor_fragmentation: float = 0,
    ) -> None:
        self._graph, self._optimised, self._steps, self._setup = graph, plan.graph, plan.steps, setup
        self._heap = Heap(setup.pointer_bytes, setup.mmap_threshold, fragmentation, seed)
        self._tensor_fragmentation = tensor_fragmentation
        self._process = ProcessMemory(self._heap)
        self._outside_heap = self._process.outside_heap
        self._weights: dict[OnnxTensor, Block] = {}
        self.arena = BfcArena(self._heap)

    def _start(self) -> None:
        build = self._setup.build
        self._outside_heap[RowId.ENGINE_CODE] = build.parsing_code_bytes
        self._outside_heap[RowId.LIBRARIES] = build.libraries_bytes
        self._outside_heap[RowId.RUNTIME_DATA] = build.data_bytes + self._setup.threads * _BYTES_PER_THREAD
        self._outside_heap[RowId.ENGINE_STATE] = build.state_bytes

    def _copy(self, size: int, *, aligned: bool = True) -> Block:
        return self._heap.allocate_written(size, RowId.WEIGHTS_COPIED, aligned=aligned)

    def _parsed_copy(self, tensor: OnnxTensor) -> Block:
        return self._copy(tensor.parsed_bytes or tensor.bytes, aligned=False)

    def _drop(self, tensor: OnnxTensor) -> None:
        if tensor in self._weights:
            self._process.free(self._weights.pop(tensor))

    def _allocate_tensor(self, size: int) -> _Allocation:
        if self._setup.has_arena:
            return self.arena.allocate(size)
        return self._heap.allocate_written(size, RowId.TENSORS, aligned=True)

    def _free_tensor(self, allocation: _Allocation) -> None:
        if isinstance(allocation, BfcChunk):
            self.arena.free(allocation)
        else:
            self._process.free(allocation)

    def _parse(self) -> None:
        """Parses the file, which copies each weight that is in it.

        An operator is copied with its attributes, which hold a Constant's value and the weights of a branch.
        """
        graph = self._graph
        inline = [tensor for tensor in graph.initializers if not tensor.mapped and tensor.bytes >= _LEAST_MOVED_BYTES]
        buffer = self._heap.allocate_written(min(_READ_BUFFER, graph.file_bytes), RowId.ENGINE_STATE)
        self._weights = {tensor: self._parsed_copy(tensor) for tensor in inline}
        self._process.free(buffer)
        first_copies = []
        for tensor in inline:
            depth = graph.depths.get(tensor, 0)
            for _ in range(depth):
                self._parsed_copy(tensor)
            if depth or tensor in graph.in_nodes:
                first_copies.append(self._weights[tensor])
                self._weights[tensor] = self._parsed_copy(tensor)
        self._process.free(*first_copies)

    def _build_graph(self) -> None:
        """Builds the graph, and moves each weight from the parsed file to an aligned block."""
        self._outside_heap[RowId.ENGINE_CODE] = self._setup.build.code_bytes
        self._outside_heap[RowId.ENGINE_STATE] += self._graph.file_nodes * _STATE_BYTES_PER_NODE
        self._outside_heap[RowId.ENGINE_STATE] += self._graph.text_bytes * _STATE_BYTES_PER_TEXT_BYTE
        for tensor, parsed in self._weights.items():
            self._weights[tensor] = self._copy(tensor.bytes)
            self._process.free(parsed)

    def _optimise(self) -> None:
        for event in self._optimised.history:
            if isinstance(event, WeightsDropped):
                for tensor in event.tensors:
                    self._drop(tensor)
                continue
            transient = [self._copy(tensor.bytes) for tensor in event.sources if tensor.bytes >= _LEAST_MOVED_BYTES]
            for tensor in event.results:
                if tensor.bytes >= _LEAST_MOVED_BYTES:
                    transient += [self._copy(tensor.bytes, aligned=False) for _ in range(event.transient_copies)]
                    self._weights[tensor] = self._copy(tensor.bytes)
            if transient:
                self._process.free(*reversed(transient))

    def _prepack(self) -> list[OnnxTensor]:
        """Packs the kernels' weights, and returns the weights that are still read as they are.

        A weight is freed, or unmapped, once all its readers have packed it.
        """
        readers = Counter({tensor: len(self._optimised.readers[tensor]) for tensor in self._optimised.weights})
        for node in self._optimised.nodes if self._setup.packs_weights else ():
            for source, size, in_arena in packed_by(node):
                if not self._optimised.is_fixed(source):
                    continue
                if in_arena and self._setup.has_arena:
                    self.arena.allocate(size)
                else:
                    self._copy(size)
                self._outside_heap[RowId.WEIGHTS_MAPPED] = source.bytes if source.mapped else 0
                self._process.note_peak()
                self._outside_heap[RowId.WEIGHTS_MAPPED] = 0
                readers[source] -= 1
                if not readers[source]:
                    self._drop(source)
        return [tensor for tensor, count in readers.items() if count]

    def _page_in(self, weights: Sequence[OnnxTensor]) -> None:
        """Makes the kernels' code and the mapped weights resident. A table counts whole, as in a long service."""
        self._outside_heap[RowId.ENGINE_CODE] += (
            len({node.op for node in self._optimised.nodes}) * _CODE_BYTES_PER_KIND_OF_KERNEL
        )
        mapped = [tensor for tensor in weights if tensor.mapped]
        self._outside_heap[RowId.WEIGHTS_MAPPED] = sum(round_up(tensor.bytes, PAGE_BYTES) for tensor in mapped)

    def _infer(self, pattern: MemoryPattern) -> list[_Allocation]:
        """Runs one inference, and returns the allocations of its outputs."""
        block = [self._allocate_tensor(pattern.size)] if pattern.size else []
        held = {}
        for step in self._steps:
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

    def _run_inferences(self) -> None:
        """Runs the inferences. The first shows the engine the pattern, which the later ones take as one block."""
        if not self._setup.has_arena:
            self._heap.fragmentation = self._tensor_fragmentation
        for tensor in self._graph.inputs:
            self._heap.allocate_written(tensor.bytes, RowId.INPUTS_AND_OUTPUTS)
        outputs = self._infer(MemoryPattern())
        pattern = pattern_of(self._steps) if self._setup.has_pattern else MemoryPattern()
        for _ in range(INFERENCES - 1):
            for allocation in outputs:
                self._free_tensor(allocation)
            outputs = self._infer(pattern)

    def run(self) -> StagePeaks:
        """Parses the file, builds and optimises the graph, and runs the inferences."""
        self._start()
        self._parse()
        parsing = self._process.take_peak()
        self._build_graph()
        self._optimise()
        still_read = self._prepack()
        loading = self._process.take_peak()
        self._page_in(still_read)
        self._run_inferences()
        return StagePeaks(parsing, loading, self._process.take_peak())

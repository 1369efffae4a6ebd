"""XNNPACK's own arena, for the tensors that never leave a partition of the graph that it runs."""

from collections.abc import Iterator

from devprof.engines.model_file.litert.delegation import FLOATS, LiteNode, data_input, expands_weights, pools_one_pixel
from devprof.engines.model_file.litert.graph import LiteOperator, SizedSubgraph
from devprof.engines.model_file.litert.packing import CONVOLUTIONS, TRANSPOSED, WITH_FILTERS, is_pointwise, packed_bytes
from devprof.engines.model_file.litert.placement import place_largest_first
from devprof.engines.model_file.litert.processors import LiteSetup
from devprof.engines.model_file.litert.shape_rules import BINARY, SAME_PADDING, UNARY
from devprof.engines.simulation.arena.layout import Layout, Slot

_IN_PLACE = {*UNARY, *BINARY, "SOFTMAX", "RESHAPE", "EXPAND_DIMS"}
_CLAMPS = ("RELU", "RELU6", "RELU_N1_TO_1")
_CLAMP_THEIR_OUTPUT = {*WITH_FILTERS, "AVERAGE_POOL_2D", "MAX_POOL_2D"} - {"BATCH_MATMUL"}
# Its kernels may read past a tensor's end.
_SLACK_BYTES = 16


def inner_tensors(sized: SizedSubgraph, node: LiteNode) -> set[int]:
    """Returns the tensors that a delegated node writes, and nothing else reads."""
    members = {operator.index for operator in node.operators}
    return {
        index
        for operator in node.operators
        for index in operator.outputs
        if index not in sized.graph.outputs
        and all(reader.index in members for reader in sized.graph.readers.get(index, ()))
    }


class _WorkspacePlan:
    """The slots of one node, after XNNPACK has fused what it can. A tensor's slot is named by its index."""

    def __init__(self, sized: SizedSubgraph, node: LiteNode, setup: LiteSetup) -> None:
        self._sized, self._graph, self._setup = sized, sized.graph, setup
        self._operators = [operator for operator in node.operators if not expands_weights(sized, operator)]
        self._inner = inner_tensors(sized, node) - sized.graph.expanded_weights
        # The step before each operator's is for quantizing its input.
        self._steps = {operator.index: 2 * place + 1 for place, operator in enumerate(self._operators)}

    def _has_one_reader(self, index: int) -> bool:
        return index in self._inner and len({reader.index for reader in self._graph.readers.get(index, ())}) == 1

    def _is_fused_padding(self, operator: LiteOperator) -> bool:
        """Returns whether an operator is a padding that the convolution after it does for itself."""
        if operator.kind != "PAD" or not self._has_one_reader(operator.outputs[0]):
            return False
        reader = self._graph.readers[operator.outputs[0]][0]
        if reader.kind not in CONVOLUTIONS or reader.options["Padding"] == SAME_PADDING:
            return False
        before, after = self._sized.shapes[operator.inputs[0]], self._sized.shapes[operator.outputs[0]]
        keeps_batch_and_channels = before[::3] == after[::3]
        return keeps_batch_and_channels and not is_pointwise(self._sized, reader) and not self._quantizes(reader)

    def _quantizes(self, operator: LiteOperator) -> bool:
        """Returns whether an operator first quantizes all its input, as when floats meet integer filters.

        A product of matrices does that a piece at a time.
        """
        if operator.kind not in (*CONVOLUTIONS, *TRANSPOSED):
            return False
        if operator.kind == "CONV_2D" and is_pointwise(self._sized, operator):
            return False
        source, weights = data_input(operator), operator.inputs[1]
        return self._sized.element(source) in FLOATS and self._sized.element(weights) not in FLOATS

    def _step_that_reads(self, reader: LiteOperator) -> int:
        if self._is_fused_padding(reader):
            reader = self._graph.readers[reader.outputs[0]][0]
        step = self._steps.get(reader.index, 0)
        return step - 1 if self._quantizes(reader) else step

    def _last_step(self, index: int, first: int) -> int:
        return max([first, *map(self._step_that_reads, self._graph.readers.get(index, ()))])

    def _overwritten(self, operator: LiteOperator) -> int | None:
        """Returns the input whose memory the output takes, if there is one."""
        if operator.kind not in _IN_PLACE and not pools_one_pixel(operator):
            return None
        output = operator.outputs[0]
        for index in operator.given_inputs:
            if self._has_one_reader(index) and self._sized.bytes(index) == self._sized.bytes(output):
                is_fused = operator.kind in _CLAMPS and self._graph.writers[index].kind in _CLAMP_THEIR_OUTPUT
                if is_fused or self._has_one_reader(output):
                    return index
        return None

    def _scratch_bytes(self, operator: LiteOperator) -> int:
        scratch = 0
        if operator.kind in WITH_FILTERS and not self._graph.is_weight(operator.inputs[1]):
            scratch += packed_bytes(self._sized, operator, self._setup)[0]
        if operator.kind in ("MEAN", "SUM") and self._sized.element(operator.outputs[0]) != "float32":
            scratch += 4 * self._sized.count(operator.outputs[0])
        return scratch

    def _tensor_slots(self) -> Iterator[Slot]:
        for index in sorted(self._inner):
            writer = self._graph.writers[index]
            if writer.index in self._steps and not self._is_fused_padding(writer):
                first, shared = self._steps[writer.index], self._overwritten(writer)
                size, last = self._sized.bytes(index) + _SLACK_BYTES, self._last_step(index, first)
                yield Slot(str(index), size, first, last, shares=None if shared is None else str(shared))

    def slots(self) -> list[Slot]:
        slots = list(self._tensor_slots())
        for operator in self._operators:
            step = self._steps[operator.index]
            if self._quantizes(operator):
                slots.append(Slot(f"quantized {step}", self._sized.count(data_input(operator)), step - 1, step))
            if scratch := self._scratch_bytes(operator):
                slots.append(Slot(f"scratch {step}", scratch, step, step))
        return slots


def plan_workspace(sized: SizedSubgraph, node: LiteNode, setup: LiteSetup) -> Layout:
    """Returns the places of a delegated node's inner tensors and scratch."""
    return place_largest_first(_WorkspacePlan(sized, node, setup).slots())

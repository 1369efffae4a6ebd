"""The engine's plan of which tensors share a buffer, and of when each buffer is allocated and freed."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from devprof.engines.model_file.onnx.editable_graph import EditableGraph
from devprof.engines.model_file.onnx.graph import OnnxNode, OnnxTensor, bytes_of
from devprof.engines.model_file.onnx.kernels import RELABELLING, overwritable_input, scratch_of
from devprof.engines.model_file.onnx.pattern import MemoryPattern


class KernelStep(NamedTuple):
    """One kernel's run, with the buffers that are allocated before it and freed after it.

    A buffer goes by the first tensor that it holds. `allocated` and `scratch` have sizes in bytes.
    """

    node: OnnxNode
    allocated: dict[OnnxTensor, int]
    scratch: list[int]
    freed: list[OnnxTensor]


class _BufferSharing:
    """Chooses a buffer for each tensor, node by node, as the engine's allocation planner does."""

    def __init__(self, graph: EditableGraph, *, knows_all_shapes: bool) -> None:
        self.graph = graph
        self.knows_all_shapes = knows_all_shapes
        self.buffer_of: dict[OnnxTensor, OnnxTensor] = {}
        self.reads_left: Counter[OnnxTensor] = Counter()
        self.idle: defaultdict[Hashable, list[OnnxTensor]] = defaultdict(list)

    def _size_class(self, tensor: OnnxTensor) -> Hashable:
        """Returns a key that is equal for tensors that may share a buffer.

        The plan is made while loading, so tensors can share only if they are known by then to be of one shape.
        """
        symbolic_shape = tensor.shape if self.knows_all_shapes else tensor.symbolic_shape
        if symbolic_shape is None or None in symbolic_shape:
            return tensor
        return bytes_of(tensor.element, ()), symbolic_shape, tensor.shape

    def _choose(self, node: OnnxNode, tensor: OnnxTensor) -> OnnxTensor:
        if tensor in self.graph.outputs:
            return tensor
        if tensor is node.output:
            if node.op in RELABELLING:
                return self.buffer_of.get(node.input(0), node.input(0))
            source = overwritable_input(node)
            is_last_read = source in self.buffer_of and self.reads_left[self.buffer_of[source]] == 1
            is_alike = self._size_class(source) == self._size_class(tensor)
            if is_last_read and is_alike and self._is_ours(self.buffer_of[source]):
                return self.buffer_of[source]
        idle = self.idle[self._size_class(tensor)]
        return idle.pop() if idle else tensor

    def _is_ours(self, buffer: OnnxTensor) -> bool:
        """Returns whether the planner may reuse a buffer. It may not those of inputs, outputs and weights."""
        return buffer in self.buffer_of and buffer not in self.graph.outputs

    def run(self, node: OnnxNode) -> list[OnnxTensor]:
        """Gives a node's outputs their buffers, and returns the buffers that are idle after it."""
        for tensor in node.outputs:
            self.buffer_of[tensor] = self._choose(node, tensor)
            self.reads_left[self.buffer_of[tensor]] += len(self.graph.readers[tensor]) + 1
        released = []
        for tensor in (*node.inputs, *node.outputs):
            buffer = self.buffer_of.get(tensor, tensor)
            self.reads_left[buffer] -= 1
            if self.reads_left[buffer] == 0 and self._is_ours(buffer):
                self.idle[self._size_class(buffer)].append(buffer)
                released.append(buffer)
        return released


def plan_steps(graph: EditableGraph, *, knows_all_shapes: bool = False) -> list[KernelStep]:
    """Returns a step for each node. A buffer that a later tensor will use is held until then."""
    sharing = _BufferSharing(graph, knows_all_shapes=knows_all_shapes)
    steps, last_steps = [], {}
    for node in graph.nodes:
        released = sharing.run(node)
        new = [tensor for tensor in node.outputs if sharing.buffer_of[tensor] is tensor and tensor.bytes]
        steps.append(KernelStep(node, {tensor: tensor.bytes for tensor in new}, scratch_of(node), []))
        last_steps.update(dict.fromkeys(released, steps[-1]))
    for buffer, step in last_steps.items():
        if buffer.bytes:
            step.freed.append(buffer)
    return steps


def pattern_of(steps: Sequence[KernelStep]) -> MemoryPattern:
    """Returns the memory pattern of an inference. The outputs are not in it, since they outlive that."""
    inner = {tensor for step in steps for tensor in step.freed}
    pattern = MemoryPattern()
    for step in steps:
        for tensor, size in step.allocated.items():
            if tensor in inner:
                pattern.place(tensor, size)
        for tensor in step.freed:
            pattern.release(tensor)
    return pattern

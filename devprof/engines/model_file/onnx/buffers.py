"""The engine's plan of which tensors share a buffer, and of when each buffer is taken and given back."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from devprof.engines.model_file.onnx.editable_graph import GraphDraft
from devprof.engines.model_file.onnx.graph import OnnxNode, OnnxTensor, bytes_of
from devprof.engines.model_file.onnx.kernels import RELABELLING, overwritable_input, scratch_of
from devprof.engines.model_file.onnx.pattern import MemoryPattern


class KernelStep(NamedTuple):
    """A buffer goes by the first tensor that it holds. Those that are `taken` come with their bytes."""

    node: OnnxNode
    taken: dict[OnnxTensor, int]
    scratch: list[int]
    given_back: list[OnnxTensor]


class _BufferSharing:
    def __init__(self, draft: GraphDraft, *, knows_all_shapes: bool) -> None:
        self.draft = draft
        self.knows_all_shapes = knows_all_shapes
        self.buffer_of: dict[OnnxTensor, OnnxTensor] = {}
        self.reads_left: Counter[OnnxTensor] = Counter()
        self.idle: defaultdict[Hashable, list[OnnxTensor]] = defaultdict(list)

    def _size_class(self, tensor: OnnxTensor) -> Hashable:
        """The plan is made while loading, so tensors can share only if they are known by then to be of one shape."""
        outline = tensor.shape if self.knows_all_shapes else tensor.outline
        if outline is None or None in outline:
            return tensor
        return bytes_of(tensor.element, ()), outline, tensor.shape

    def _choose(self, node: OnnxNode, tensor: OnnxTensor) -> OnnxTensor:
        if tensor in self.draft.outputs:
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
        """Inputs, outputs and weights are not."""
        return buffer in self.buffer_of and buffer not in self.draft.outputs

    def run(self, node: OnnxNode) -> list[OnnxTensor]:
        """Returns the buffers that are idle after it."""
        for tensor in node.outputs:
            self.buffer_of[tensor] = self._choose(node, tensor)
            self.reads_left[self.buffer_of[tensor]] += len(self.draft.readers[tensor]) + 1
        released = []
        for tensor in (*node.inputs, *node.outputs):
            buffer = self.buffer_of.get(tensor, tensor)
            self.reads_left[buffer] -= 1
            if self.reads_left[buffer] == 0 and self._is_ours(buffer):
                self.idle[self._size_class(buffer)].append(buffer)
                released.append(buffer)
        return released


def plan_calls(draft: GraphDraft, *, knows_all_shapes: bool = False) -> list[KernelStep]:
    """A buffer that a later tensor will use is held until then."""
    sharing = _BufferSharing(draft, knows_all_shapes=knows_all_shapes)
    calls, last_calls = [], {}
    for node in draft.nodes:
        released = sharing.run(node)
        new = [tensor for tensor in node.outputs if sharing.buffer_of[tensor] is tensor and tensor.bytes]
        calls.append(KernelStep(node, {tensor: tensor.bytes for tensor in new}, scratch_of(node), []))
        last_calls.update(dict.fromkeys(released, calls[-1]))
    for buffer, call in last_calls.items():
        if buffer.bytes:
            call.given_back.append(buffer)
    return calls


def pattern_of(calls: Sequence[KernelStep]) -> MemoryPattern:
    """The outputs are not in it, since they outlive the inference."""
    inner = {tensor for call in calls for tensor in call.given_back}
    pattern = MemoryPattern()
    for call in calls:
        for tensor, size in call.taken.items():
            if tensor in inner:
                pattern.place(tensor, size)
        for tensor in call.given_back:
            pattern.release(tensor)
    return pattern

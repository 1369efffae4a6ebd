"""A graph as the engine's optimiser changes it, with a record of what that does to the weights."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from devprof.engines.model_file.onnx.graph import ABSENT, OnnxNode, OnnxTensor, SizedGraph, readers_of


class WeightsMade(NamedTuple):
    """The optimiser's making of new weights from others.

    Each source is copied, and each result passes through `transient_copies` buffers before it is stored.
    """

    sources: Sequence[OnnxTensor]
    results: Sequence[OnnxTensor]
    transient_copies: int


class WeightsDropped(NamedTuple):
    """The freeing of the weights that are no longer read, when a pass of the optimiser ends."""

    tensors: Sequence[OnnxTensor]


class EditableGraph:
    """A graph that the optimiser's passes change, with the `history` of its weights.

    A pass calls `put` with the nodes that are to write tensors from now on, and then `resolve`. Until then, `nodes` and
    `readers` are as they were before the pass.
    """

    def __init__(self, source: SizedGraph) -> None:
        self.outputs = source.outputs
        self.nodes: list[OnnxNode] = []
        self.readers = readers_of([])
        self.writers: dict[OnnxTensor, OnnxNode] = {}
        self.weights = dict.fromkeys(source.initializers)
        self.history: list[WeightsMade | WeightsDropped] = []
        self._always_kept = {*source.outputs, *source.depths}
        self._ages: dict[OnnxNode, int] = {}
        for node in source.nodes:
            self.put(replace(node, inputs=list(node.inputs)))
        self.resolve()

    def put(self, node: OnnxNode) -> OnnxNode:
        self._ages[node] = len(self._ages)
        self.writers.update(dict.fromkeys(node.outputs, node))
        return node

    def put_op(self, op: str, inputs: Iterable[OnnxTensor], output: OnnxTensor, **attributes: Any) -> OnnxNode:
        return self.put(OnnxNode(op, list(inputs), [output], attributes))

    def make_weights(self, sources: Sequence[OnnxTensor], results: Sequence[OnnxTensor], transient_copies: int) -> None:
        self.history.append(WeightsMade(sources, results, transient_copies))
        for tensor in results:
            self.weights[tensor] = None
            self.writers.pop(tensor, None)

    def is_fixed(self, tensor: OnnxTensor) -> bool:
        """Returns whether a tensor is a weight that no input can override."""
        return tensor.constant and tensor in self.weights

    def writer(self, tensor: OnnxTensor, *ops: str) -> OnnxNode | None:
        node = self.writers.get(tensor)
        return node if node and node.op in ops else None

    def is_read_once(self, tensor: OnnxTensor) -> bool:
        return len(self.readers[tensor]) == 1 and tensor not in self.outputs

    def only_reader(self, tensor: OnnxTensor, *ops: str) -> OnnxNode | None:
        if self.is_read_once(tensor) and self.readers[tensor][0].op in ops:
            return self.readers[tensor][0]
        return None

    def _in_running_order(self) -> list[OnnxNode]:
        """Returns the nodes on which the outputs depend, in the order in which they run.

        The engine works back from the outputs, depth first, and takes the youngest of a node's sources first.
        """

        def sources(tensors: Iterable[OnnxTensor]) -> list[tuple[OnnxNode, bool]]:
            nodes = [self.writers[tensor] for tensor in tensors if tensor in self.writers]
            return [(node, False) for node in sorted(nodes, key=self._ages.__getitem__)]

        order, seen, waiting = [], set(), sources(self.outputs)
        while waiting:
            node, is_ready = waiting.pop()
            if is_ready:
                order.append(node)
            elif node not in seen:
                seen.add(node)
                waiting += [(node, True), *sources(node.inputs)]
        return order

    def resolve(self) -> None:
        """Ends a pass: puts the nodes in order, and drops the nodes and weights on which no output depends."""
        self.nodes = self._in_running_order()
        self.readers = readers_of(self.nodes)
        self.readers.pop(ABSENT, None)
        unread = [tensor for tensor in self.weights if tensor not in self.readers and tensor not in self._always_kept]
        self.history.append(WeightsDropped(unread))
        for tensor in unread:
            del self.weights[tensor]

"""The structure of a .tflite file, without its weights."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from devprof.base.ranges import Range
from devprof.engines.model_file.description import Shape

# In place of an optional input that an operator does without.
ABSENT = -1
# In place of the extent of a dynamic dimension.
DYNAMIC = -1
# The most numbers that a tensor may have for them to be kept. Shapes, axes and paddings have fewer.
MOST_VALUES = 64

# The types whose size follows from their shape. A resource is the number of a variable.
BITS = {
    "int2": 2,
    "int4": 4,
    "uint4": 4,
    **dict.fromkeys(("int8", "uint8", "bool", "float8_e4m3fn", "float8_e5m2"), 8),
    **dict.fromkeys(("int16", "uint16", "float16", "bfloat16"), 16),
    **dict.fromkeys(("int32", "uint32", "float32", "resource"), 32),
    **dict.fromkeys(("int64", "uint64", "float64", "complex64"), 64),
    "complex128": 128,
}


def bytes_of(element: str, count: int) -> int:
    """Returns the bytes that `count` numbers of a type take."""
    return (count * BITS[element] + 7) // 8


@dataclass(frozen=True)
class LiteTensor:
    """A tensor as the file declares it.

    `signature` is its `shape` with `DYNAMIC` for each dynamic dimension. A constant has the place of its bytes as
    `file_range`, and a small one has its `values` too. `scales` is the number of its quantization scales, and
    `quantization` the first of them with its zero point. A sparse one has `sparse_indexes` numbers that say where its
    weights belong.
    """

    name: str
    element: str
    shape: Shape
    signature: Shape
    file_range: Range | None = None
    values: tuple[float, ...] | None = None
    scales: int = 0
    quantization: tuple[float, int] | None = None
    sparse_indexes: int = 0
    is_variable: bool = False
    has_rank: bool = True


@dataclass(frozen=True)
class LiteOperator:
    """An operator as the file declares it.

    `kind` is the schema's name for a builtin operator, or a custom one's own. `options` have the schema's names.
    `calls` are the indexes of the graphs that it runs.
    """

    index: int
    kind: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: Mapping[str, int] = field(default_factory=dict)
    lists: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    calls: tuple[int, ...] = ()
    is_custom: bool = False

    @cached_property
    def given_inputs(self) -> tuple[int, ...]:
        return tuple(index for index in self.inputs if index != ABSENT)


@dataclass(frozen=True)
class LiteGraph:
    """A subgraph of the file. Its operators are in the order in which they run, and name tensors by index."""

    tensors: tuple[LiteTensor, ...]
    operators: tuple[LiteOperator, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    @cached_property
    def readers(self) -> Mapping[int, list[LiteOperator]]:
        """The operators that read each tensor, once for each use."""
        found: dict[int, list[LiteOperator]] = defaultdict(list)
        for operator in self.operators:
            for index in operator.given_inputs:
                found[index].append(operator)
        return found

    @cached_property
    def writers(self) -> Mapping[int, LiteOperator]:
        return {index: operator for operator in self.operators for index in operator.outputs}

    @cached_property
    def expanded_weights(self) -> frozenset[int]:
        """The tensors that are constants once they have been dequantized or made dense."""
        found: set[int] = set()
        for operator in self.operators:
            if operator.kind in ("DEQUANTIZE", "DENSIFY") and len(operator.given_inputs) == 1:
                (source,) = operator.given_inputs
                if self.tensors[source].file_range or source in found:
                    found.update(operator.outputs)
        return frozenset(found)

    def is_weight(self, index: int) -> bool:
        return self.tensors[index].file_range is not None or index in self.expanded_weights

    def is_kept_by_builtin_kernels(self, index: int) -> bool:
        """Returns whether a tensor is a stored weight, or one that the builtin kernels expand once and keep.

        What needs a second step is made again in every inference.
        """
        if index in self.expanded_weights:
            index = self.writers[index].given_inputs[0]
        return self.tensors[index].file_range is not None


@dataclass(frozen=True)
class LiteSignature:
    """A way into the model: its `key`, the index of its `graph`, and its names for that graph's inputs and outputs.

    A file that names no signature has one, whose key is empty.
    """

    key: str
    graph: int
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]


@dataclass(frozen=True)
class LiteFile:
    """A parsed .tflite file. `signatures` are those that run."""

    graphs: tuple[LiteGraph, ...]
    signatures: tuple[LiteSignature, ...]
    file_bytes: int

    @cached_property
    def entries(self) -> frozenset[int]:
        """The indexes of the signatures' own graphs."""
        return frozenset(signature.graph for signature in self.signatures)

    def graphs_under(self, index: int) -> list[LiteGraph]:
        """Returns a graph, and all that it calls at any depth."""
        found = [index]
        for caller in found:
            calls = dict.fromkeys(callee for operator in self.graphs[caller].operators for callee in operator.calls)
            found += [callee for callee in calls if callee not in found]
        return [self.graphs[each] for each in found]

    @cached_property
    def weights(self) -> frozenset[Range]:
        return frozenset(tensor.file_range for graph in self.graphs for tensor in graph.tensors if tensor.file_range)


@dataclass(frozen=True)
class SizedSubgraph:
    """A graph with the shapes that its tensors take for given inputs. Those that cannot be known are left out.

    `operators` are those whose tensors all have a size. The shapes of the `dynamic` tensors are computed from other
    tensors, so the engine learns them only as it runs. `callees` are by the calling operator's index.
    """

    index: int
    graph: LiteGraph
    shapes: Mapping[int, Shape]
    operators: tuple[LiteOperator, ...]
    dynamic: frozenset[int]
    callees: Mapping[int, tuple["SizedSubgraph", ...]]

    def element(self, index: int) -> str:
        return self.graph.tensors[index].element

    def count(self, index: int) -> int:
        return math.prod(self.shapes[index])

    def bytes(self, index: int) -> int:
        return bytes_of(self.element(index), self.count(index))

    def has_own_block(self, index: int) -> bool:
        """Returns whether a tensor lies outside the arena, as a dynamic one does unless it is only a reshape."""
        return index in self.dynamic and self.graph.writers[index].kind != "RESHAPE"

    def operand_bytes(self, operator: LiteOperator) -> int:
        return sum(self.bytes(index) for index in (*operator.given_inputs, *operator.outputs))

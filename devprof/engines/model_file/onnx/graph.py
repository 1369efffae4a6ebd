"""A model's graph once its inputs have shapes: tensors with sizes, and the operators between them."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from onnx import TensorProto, helper

from devprof.engines.model_file.description import Shape
from devprof.engines.simulation.folding import Numbers
from devprof.model import Unresolved

# A shape as the engine knows it while it loads. A dimension is a number, a name, or None if it is unknown.
SymbolicShape = tuple[int | str | None, ...]

MICROSOFT = "com.microsoft"
NCHWC = "com.microsoft.nchwc"

_BITS_IN_TYPE_NAMES = {"FLOAT4": 4, "INT4": 4, "INT2": 2, "FLOAT6": 6}


def _numeric_types() -> dict[int, tuple[str, int]]:
    found = {}
    for number in helper.get_all_tensor_dtypes():
        if number != TensorProto.STRING:
            dtype, word = helper.tensor_dtype_to_np_dtype(number), TensorProto.DataType.Name(number)
            packed = [bits for part, bits in _BITS_IN_TYPE_NAMES.items() if part in word]
            found[number] = (dtype.name, packed[0] if packed else 8 * dtype.itemsize)
    return found


_NAMES_AND_BITS = _numeric_types()


def is_numeric(element: int) -> bool:
    return element in _NAMES_AND_BITS


def element_name(element: int) -> str:
    if is_numeric(element):
        return _NAMES_AND_BITS[element][0]
    return "string" if element == TensorProto.STRING else "undefined"


def bytes_of(element: int, shape: Iterable[int]) -> int:
    """Returns the bytes of a tensor, or 0 for a type that is no number."""
    bits = _NAMES_AND_BITS[element][1] if is_numeric(element) else 0
    return (math.prod(shape) * bits + 7) // 8


@dataclass(eq=False)
class OnnxTensor:
    """A tensor with its shape for the given inputs.

    `element` is the format's number for its type. One that is not `sized` has a shape that means nothing.
    """

    name: str
    element: int = TensorProto.UNDEFINED
    shape: Shape = ()
    sized: bool = True
    symbolic_shape: SymbolicShape | None = None
    # The contents, if they are small and follow from the file and the inputs' shapes.
    value: Numbers | None = None
    # The engine can work it out while it loads, with no input.
    constant: bool = False
    # Its contents are in an external file.
    mapped: bool = False
    # What its contents take once parsed, if that is more than their size.
    parsed_bytes: int = 0
    # The shape depends on the data, and this is the largest that it can be.
    bounded: bool = False

    @property
    def count(self) -> int:
        return math.prod(self.shape) if self.sized else 0

    @property
    def bytes(self) -> int:
        return bytes_of(self.element, self.shape) if self.sized else 0

    @property
    def is_static(self) -> bool:
        return self.sized and self.symbolic_shape == self.shape


# Stands for an optional input that is left out.
ABSENT = OnnxTensor("", shape=(0,), symbolic_shape=(0,), constant=True)


@dataclass(eq=False)
class OnnxNode:
    """An operator. `step` is its index in the file, or that of the operator whose branch or body it is in."""

    op: str
    inputs: list[OnnxTensor]
    outputs: list[OnnxTensor]
    attributes: dict[str, Any] = field(default_factory=dict)
    domain: str = ""
    step: int = 0

    @property
    def output(self) -> OnnxTensor:
        return self.outputs[0]

    def input(self, index: int) -> OnnxTensor:
        return self.inputs[index] if index < len(self.inputs) else ABSENT


@dataclass
class SizedGraph:
    """A whole model, with its branches and bodies laid flat among `nodes`, in an order that can be run.

    `initializers` are the tensors whose contents the file gives, in its own order. Of those, `in_nodes` are the values
    of Constant operators, and `depths` says in how many branches and bodies one lies, if in any.
    """

    inputs: list[OnnxTensor] = field(default_factory=list)
    outputs: list[OnnxTensor] = field(default_factory=list)
    nodes: list[OnnxNode] = field(default_factory=list)
    initializers: list[OnnxTensor] = field(default_factory=list)
    in_nodes: set[OnnxTensor] = field(default_factory=set)
    depths: dict[OnnxTensor, int] = field(default_factory=dict)
    unresolved: list[Unresolved] = field(default_factory=list)
    # Where a size that depends on the data was given its largest value.
    bounded: list[Unresolved] = field(default_factory=list)
    # Operators in the file, with those of every branch.
    file_nodes: int = 0
    file_bytes: int = 0
    # What the file holds besides weights: names, shapes and the exporter's notes.
    text_bytes: int = 0
    opset: int = 0


def readers_of(nodes: Iterable[OnnxNode]) -> defaultdict[OnnxTensor, list[OnnxNode]]:
    """Returns the nodes that read each tensor, once for each use."""
    readers = defaultdict(list)
    for node in nodes:
        for tensor in node.inputs:
            readers[tensor].append(node)
    return readers

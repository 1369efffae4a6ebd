"""Follows the shapes of a model's inputs through its graphs, and says where that cannot be done."""

import math
from collections.abc import Sequence

import numpy as np

from devprof.engines.model_file.description import Shape
from devprof.engines.model_file.input_shapes import in_words
from devprof.engines.model_file.litert.dynamic_shapes import dynamic_tensors
from devprof.engines.model_file.litert.folding import folded
from devprof.engines.model_file.litert.graph import ABSENT, BITS, DYNAMIC, LiteFile, LiteOperator, SizedSubgraph
from devprof.engines.model_file.litert.operands import LiteOperands, ValueOnlyAtRunTime
from devprof.engines.model_file.litert.shape_rules import has_rule, output_shapes
from devprof.engines.simulation.folding import Numbers
from devprof.model import Unresolved

DATA_DEPENDENT = (
    *("WHERE", "UNIQUE", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "SEGMENT_SUM", "SKIP_GRAM"),
    *("EMBEDDING_LOOKUP_SPARSE", "HASHTABLE", "HASHTABLE_IMPORT", "HASHTABLE_FIND", "HASHTABLE_SIZE"),
)
_CALLERS = ("WHILE", "IF", "CALL_ONCE", "STABLEHLO_COMPOSITE")
_UNKNOWN_CALLERS = ("CALL", "STABLEHLO_WHILE", "STABLEHLO_CASE")
# These have no rule, but XNNPACK runs them.
POOLING_WITH_INDEXES = ("MaxPoolingWithArgmax2D", "MaxUnpooling2D")
_MOST_ELEMENTS = 1 << 48
_MOST_NESTING = 8


class _CannotSize(Exception):
    """An operator's outputs cannot be sized. The text is the reason, for the user."""


class _ShapeInference:
    """One pass over a graph, which lies `depth` calls below the main one. `sized` is shared by all the passes."""

    def __init__(self, file: LiteFile, index: int, sized: dict[int, SizedSubgraph], depth: int) -> None:
        self._file, self._index, self._sized, self._depth = file, index, sized, depth
        self._graph = file.graphs[index]
        self._shapes: dict[int, Shape] = {}
        self._values: dict[int, Numbers] = {}
        self._callees: dict[int, tuple[SizedSubgraph, ...]] = {}
        self.unresolved: list[Unresolved] = []

    def _report(self, name: str, tensor: int | None, place: str, reason: str) -> None:
        site = place if self._index == 0 else f"{place} of subgraph {self._index}"
        source = "" if tensor is None else self._graph.tensors[tensor].name
        self.unresolved.append(Unresolved(name=name, site=site, source=source, reason=reason))

    def _check_size(self, index: int, shape: Shape) -> None:
        element = self._graph.tensors[index].element
        if element not in BITS:
            raise _CannotSize(f"the size of a tensor of type {element} depends on its contents")
        if min(shape, default=0) < 0:
            raise _CannotSize("a tensor of it has no shape")
        if math.prod(shape) > _MOST_ELEMENTS:
            raise _CannotSize(f"a tensor of {in_words(shape)} is larger than any memory")

    def _start(self, input_shapes: Sequence[Shape]) -> None:
        given = dict(zip(self._graph.inputs, input_shapes, strict=True))
        for index, tensor in enumerate(self._graph.tensors):
            if index in self._graph.writers and index not in given:
                continue
            shape = given.get(index, tensor.shape)
            try:
                self._check_size(index, shape)
            except _CannotSize as error:
                if index in given or index in self._graph.readers:
                    self._report(tensor.name, index, f"tensor {index}", str(error))
                continue
            self._shapes[index] = shape
            if tensor.values is not None and index not in given:
                self._values[index] = np.array(tensor.values, tensor.element).reshape(shape)
            elif shape == (0,):  # such as the shape of a single number, which has no bytes to store
                self._values[index] = np.array((), int)

    def _declared_shapes(self, operator: LiteOperator, otherwise: str, *, open_batch: bool = False) -> list[Shape]:
        """Returns the outputs' shapes as the converter wrote them, which hold if the inputs are as it saw them."""
        tensors = self._graph.tensors
        inputs_as_declared = all(self._shapes[index] == tensors[index].shape for index in operator.given_inputs)
        first_fixed = 1 if open_batch else 0
        if not inputs_as_declared or any(
            DYNAMIC in tensors[index].signature[first_fixed:] for index in operator.outputs
        ):
            raise _CannotSize(otherwise)
        return [tensors[index].shape for index in operator.outputs]

    def _called(self, index: int, input_shapes: list[Shape]) -> SizedSubgraph:
        if self._depth == _MOST_NESTING or len(input_shapes) != len(self._file.graphs[index].inputs):
            raise _CannotSize(f"it calls subgraph {index} in a way that cannot be followed")
        if index not in self._sized:
            walk = _ShapeInference(self._file, index, self._sized, self._depth + 1)
            walk.over(input_shapes)
            self.unresolved += walk.unresolved
        callee = self._sized[index]
        if [callee.shapes.get(tensor) for tensor in callee.graph.inputs] != input_shapes:
            raise _CannotSize(f"subgraph {index} is called with more than one set of shapes")
        if not callee.shapes.keys() >= set(callee.graph.outputs):
            raise _CannotSize(f"the results of subgraph {index} have no known size")
        return callee

    def _call_shapes(self, operator: LiteOperator) -> list[Shape]:
        arguments = [self._shapes[index] for index in operator.given_inputs]
        if operator.kind == "IF":
            arguments = arguments[1:]
        callees = tuple(self._called(index, arguments) for index in operator.calls)
        results = [[callee.shapes[index] for index in callee.graph.outputs] for callee in callees]
        if operator.kind == "WHILE" and results[-1] != arguments:
            raise _CannotSize("its tensors change shape from one turn of the loop to the next")
        if operator.kind == "IF" and results[0] != results[-1]:
            raise _CannotSize("its branches give different shapes")
        self._callees[operator.index] = callees
        return results[-1]

    def _shapes_by_rule(self, operator: LiteOperator) -> list[Shape]:
        try:
            return output_shapes(LiteOperands(operator, self._shapes, self._values))
        except ValueOnlyAtRunTime:
            return self._declared_shapes(operator, "the shape of its output depends on the data")
        except (ValueError, LookupError, ArithmeticError) as error:
            shapes = ", ".join(in_words(self._shapes[index]) for index in operator.given_inputs[:4])
            raise _CannotSize(f"it cannot take inputs of these shapes: {shapes}") from error

    def _output_shapes(self, operator: LiteOperator) -> list[Shape]:
        if has_rule(operator.kind):
            return self._shapes_by_rule(operator)
        if operator.kind in DATA_DEPENDENT:
            raise _CannotSize("what it takes depends on the data")
        if operator.kind in _CALLERS and operator.calls:
            return self._call_shapes(operator)
        if operator.kind in (*_CALLERS, *_UNKNOWN_CALLERS):
            raise _CannotSize("its control flow cannot be followed")
        return self._declared_shapes(operator, "devprof has no rule for the shape of its output", open_batch=True)

    def _size_outputs(self, operator: LiteOperator) -> None:
        shapes = self._output_shapes(operator)
        if len(shapes) != len(operator.outputs) or ABSENT in operator.outputs:
            raise _CannotSize("it has not the outputs that it should")
        for index, shape in zip(operator.outputs, shapes, strict=True):
            self._check_size(index, shape)
            if index in self._shapes:
                raise _CannotSize("it writes a tensor that is already there")
        self._shapes.update(zip(operator.outputs, shapes, strict=True))
        if operator.outputs:
            given = LiteOperands(operator, self._shapes, self._values)
            element = self._graph.tensors[operator.outputs[0]].element
            self._values.update(zip(operator.outputs, folded(given, element, shapes), strict=False))

    def _visit(self, operator: LiteOperator) -> bool:
        """Sizes an operator's outputs, and returns whether that was done.

        One that only inherits an unknown shape is not reported again.
        """
        if operator.is_custom and not has_rule(operator.kind) and operator.kind not in POOLING_WITH_INDEXES:
            if operator.kind.startswith("Flex"):
                raise _CannotSize("it runs in TensorFlow, through the Flex delegate")
            raise _CannotSize("it is a custom operator")
        if not all(index in self._shapes for index in operator.given_inputs):
            if not self.unresolved:
                raise _CannotSize("it reads a tensor before that is written")
            return False
        self._size_outputs(operator)
        return True

    def over(self, input_shapes: Sequence[Shape]) -> SizedSubgraph:
        self._start(input_shapes)
        known = []
        for operator in self._graph.operators:
            try:
                if self._visit(operator):
                    known.append(operator)
            except _CannotSize as error:
                output = next(iter(operator.outputs), None)
                self._report(operator.kind, output, f"operator {operator.index}", str(error))
        dynamic = dynamic_tensors(self._graph, known)
        sized = SizedSubgraph(self._index, self._graph, self._shapes, tuple(known), dynamic, self._callees)
        self._sized[self._index] = sized
        return sized


def size_graph(file: LiteFile, index: int, input_shapes: Sequence[Shape]) -> tuple[SizedSubgraph, list[Unresolved]]:
    """Returns a graph with its shapes and those of the graphs that it calls, and the places that cannot be sized."""
    walk = _ShapeInference(file, index, {}, depth=0)
    return walk.over(input_shapes), walk.unresolved


def size_as_declared(file: LiteFile, index: int) -> SizedSubgraph:
    """Returns a graph with the shapes that follow from those that the file declares for its inputs."""
    graph = file.graphs[index]
    return size_graph(file, index, [graph.tensors[tensor].shape for tensor in graph.inputs])[0]

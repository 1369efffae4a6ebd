"""Reads the structure of a .tflite file. The file is mapped, and its weights are never touched."""

import math
import mmap
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ai_edge_litert import schema_py_generated as schema  # type: ignore[import-untyped]

from devprof.base.ranges import Range
from devprof.engines.model_file.litert.graph import (
    ABSENT,
    BITS,
    DYNAMIC,
    MOST_VALUES,
    LiteFile,
    LiteGraph,
    LiteSignature,
    LiteTensor,
    bytes_of,
)
from devprof.engines.model_file.litert.operators import integers, kind_of, names_by_number, read_operator, union_table
from devprof.errors import InputError

_ELEMENTS = {number: name.lower() for number, name in names_by_number(schema.TensorType).items()}
_INDEX_VECTORS = names_by_number(schema.SparseIndexVector)
_STRUCT_CODES = {"int32": "i", "int64": "q", "float32": "f"}
_MOST_RANK = 16
_MOST_TEXT_BYTES = 1 << 20
# Where a buffer's table has the offset of its `data`.
_DATA_SLOT = 4
# What the schema's accessors raise when an offset leads astray. They check nothing themselves.
_BAD_OFFSET_ERRORS = (struct.error, TypeError, ValueError, LookupError, OverflowError, AssertionError)


class _Malformed(Exception):
    """The file contradicts itself. The text says how."""


class _GuardedMapping(mmap.mmap):
    """A mapped file that refuses a long slice.

    The accessors copy a text by slicing, and a damaged length would have them copy most of the file.
    """

    def __getitem__(self, where: Any) -> Any:
        if isinstance(where, slice) and (where.stop > len(self) or where.stop - where.start > _MOST_TEXT_BYTES):
            raise _Malformed("a name has an impossible length")
        return super().__getitem__(where)


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _check_indexes(graph: LiteGraph, graph_count: int) -> None:
    used = [*graph.inputs, *graph.outputs]
    for operator in graph.operators:
        used += [*operator.given_inputs, *(index for index in operator.outputs if index != ABSENT)]
        if not all(0 <= index < graph_count for index in operator.calls):
            raise _Malformed(f"operator {operator.index} calls a subgraph that is not there")
    if not all(0 <= index < len(graph.tensors) for index in used):
        raise _Malformed("it refers to a tensor that is not there")


def _signature_names(graph: LiteGraph, tensors: tuple[int, ...], aliases: Iterable[Any]) -> tuple[str, ...]:
    """Returns the signature's name for each tensor, or else its own.

    LiteRT keeps the graph's order, whatever the signature's is.
    """
    named = {alias.TensorIndex(): _text(alias.Name()) for alias in aliases}
    return tuple(named.get(index) or graph.tensors[index].name for index in tensors)


def _signature(
    key: str, graphs: tuple[LiteGraph, ...], index: int, inputs: Iterable[Any], outputs: Iterable[Any]
) -> LiteSignature:
    graph = graphs[index]
    names = _signature_names(graph, graph.inputs, inputs), _signature_names(graph, graph.outputs, outputs)
    return LiteSignature(key, index, *names)


class _FlatbufferParser:
    """One reading of a file. Its work is bounded by the file's size, however the offsets in it are bent."""

    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self._allowance = 2 * len(data)
        self._model = schema.Model.GetRootAs(data, 0)
        self._buffers = [self._place(buffer) for buffer in self._tables(self._model, "Buffers")]
        self._kinds = [kind_of(code) for code in self._tables(self._model, "OperatorCodes")]

    def _spend(self, count: int) -> None:
        self._allowance -= count
        if self._allowance < 0:
            raise _Malformed("it lists more than a file of its size can hold")

    def _tables(self, parent: Any, field: str) -> Iterator[Any]:
        length = getattr(parent, f"{field}Length")()
        self._spend(4 * length)
        return map(getattr(parent, field), range(length))

    def _place(self, buffer: Any) -> Range | None:
        if length := buffer.DataLength():
            start = buffer._tab.Vector(buffer._tab.Offset(_DATA_SLOT))
        elif buffer.Offset() > 1:  # a model of 2 GiB or more has its weights after the flatbuffer
            start, length = buffer.Offset(), buffer.Size()
        if not length:
            return None
        if start + length > len(self._data):
            raise _Malformed("its weights go on past its end")
        return start, start + length

    def _values(self, element: str, count: int, file_range: Range) -> tuple[float, ...] | None:
        if element not in _STRUCT_CODES or count > MOST_VALUES:
            return None
        return struct.unpack_from(f"<{count}{_STRUCT_CODES[element]}", self._data, file_range[0])

    def _sparse_indexes(self, sparsity: Any) -> int:
        count = 0
        for axis in self._tables(sparsity, "DimMetadata"):
            segments = union_table(_INDEX_VECTORS.get(axis.ArraySegmentsType()), axis.ArraySegments())
            indexes = union_table(_INDEX_VECTORS.get(axis.ArrayIndicesType()), axis.ArrayIndices())
            count += sum(vector.ValuesLength() for vector in (segments, indexes) if vector)
        if count > len(self._data):
            raise _Malformed("a sparse tensor has more indexes than the file can hold")
        return count

    def _tensor(self, tensor: Any) -> LiteTensor:
        name, shape = _text(tensor.Name()), integers(tensor, "Shape")
        signature = integers(tensor, "ShapeSignature") or shape
        self._spend(len(name) // 16)
        if len(shape) > _MOST_RANK or len(signature) > _MOST_RANK or min((*shape, *signature), default=0) < DYNAMIC:
            raise _Malformed("a tensor has an impossible shape")
        element = _ELEMENTS.get(tensor.Type(), f"type {tensor.Type()}")
        file_range = self._buffers[tensor.Buffer()] if tensor.Buffer() else None
        sparsity, values = tensor.Sparsity(), None
        if file_range and element in BITS and sparsity is None:
            if DYNAMIC in shape or bytes_of(element, math.prod(shape)) > file_range[1] - file_range[0]:
                raise _Malformed("a tensor has fewer weights than its shape needs")
            values = self._values(element, math.prod(shape), file_range)
        quantization = tensor.Quantization()
        scales = quantization.ScaleLength() if quantization else 0
        if 4 * scales > len(self._data):
            raise _Malformed("a tensor has more scales than the file can hold")
        return LiteTensor(
            name=name,
            element=element,
            shape=shape,
            signature=signature,
            file_range=file_range,
            values=values,
            scales=scales,
            quantization=(quantization.Scale(0), quantization.ZeroPoint(0)) if scales else None,
            sparse_indexes=self._sparse_indexes(sparsity) if sparsity else 0,
            is_variable=tensor.IsVariable(),
            has_rank=tensor.HasRank(),
        )

    def _graph(self, subgraph: Any) -> LiteGraph:
        tensors = tuple(self._tensor(tensor) for tensor in self._tables(subgraph, "Tensors"))
        operators = []
        for index, table in enumerate(self._tables(subgraph, "Operators")):
            operator = read_operator(table, index, self._kinds)
            self._spend(len(operator.inputs) + len(operator.outputs))
            operators.append(operator)
        graph = LiteGraph(tensors, tuple(operators), integers(subgraph, "Inputs"), integers(subgraph, "Outputs"))
        self._spend(len(graph.inputs) + len(graph.outputs))
        _check_indexes(graph, self._model.SubgraphsLength())
        return graph

    def file(self) -> LiteFile:
        graphs = tuple(self._graph(subgraph) for subgraph in self._tables(self._model, "Subgraphs"))
        if not graphs:
            raise _Malformed("it has no graph")
        signatures = tuple(
            _signature(
                _text(table.SignatureKey()),
                graphs,
                table.SubgraphIndex(),
                self._tables(table, "Inputs"),
                self._tables(table, "Outputs"),
            )
            for table in self._tables(self._model, "SignatureDefs")
        )
        self._spend(sum(len(signature.input_names) + len(signature.output_names) for signature in signatures))
        return LiteFile(graphs, signatures or (_signature("", graphs, 0, (), ()),), len(self._data))


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is damaged or cut short: {cause}.", "Copy or convert the model again.")


def _mapped(path: Path) -> mmap.mmap:
    try:
        with path.open("rb") as file:
            if file.read(8)[4:] != b"TFL3":
                raise InputError(
                    f"{path} is not a LiteRT model: it lacks the mark TFL3.", "Give a .tflite file from the converter."
                )
            return _GuardedMapping(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.", "Check its name and permissions.") from error


def parse_file(path: Path) -> LiteFile:
    """Returns the structure of a .tflite file. Raises InputError if it is not a whole model."""
    data = _mapped(path)
    try:
        return _FlatbufferParser(data).file()
    except _Malformed as error:
        raise _damaged(path, str(error)) from error
    except _BAD_OFFSET_ERRORS as error:
        raise _damaged(path, "an offset in it leads nowhere") from error

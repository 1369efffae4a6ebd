"""Parses a model file, less its large weights, and refuses one that is of no use."""

import graphlib
import heapq
import mmap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, checker, inliner

from devprof.base.text import one_line
from devprof.engines.model_file.onnx.external import is_external, place_of
from devprof.engines.model_file.onnx.graph import bytes_of, is_numeric
from devprof.engines.model_file.onnx.wire import LEFT_OUT, without_weights
from devprof.errors import InputError

_COMPILED_OPERATORS = {"EPContext", "Snpe", "TRTKernel", "EngineOp"}
# Operators that exist only as plug-ins of an accelerator's own engine.
_ACCELERATOR_DOMAINS = ("trt", "com.nvidia", "com.qualcomm", "com.xilinx", "com.amd", "com.intel", "org.openvino")
_MOST_NODES = 1_000_000


def branches_of(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """Yields these nodes, and those of their branches and bodies at any depth."""
    for node in nodes:
        yield node
        for branch in branches_of(node):
            yield from all_nodes(branch.node)


def all_graphs(graph: GraphProto) -> list[GraphProto]:
    return [graph, *(branch for node in all_nodes(graph.node) for branch in branches_of(node))]


def all_tensors(main: GraphProto) -> Iterator[TensorProto]:
    """Yields the tensors of initializers and of attributes, in every branch."""
    for graph in all_graphs(main):
        yield from graph.initializer
        sparse = list(graph.sparse_initializer)
        for attribute in (attribute for node in graph.node for attribute in node.attribute):
            yield from attribute.tensors
            if attribute.HasField("t"):
                yield attribute.t
            if attribute.HasField("sparse_tensor"):
                sparse.append(attribute.sparse_tensor)
        for tensor in sparse:
            yield from (tensor.values, tensor.indices)


def initializer_names(graph: GraphProto) -> set[str]:
    return {tensor.name for tensor in graph.initializer} | {tensor.values.name for tensor in graph.sparse_initializer}


def bytes_left_out(tensor: TensorProto) -> int:
    """Returns the number of a tensor's bytes that were taken out before it was parsed."""
    return sum(int(entry.value) for entry in tensor.external_data if entry.key == LEFT_OUT)


def _check_tensor(tensor: TensorProto) -> None:
    if tensor.data_type == TensorProto.STRING:
        return
    if not is_numeric(tensor.data_type) or min(tensor.dims, default=0) < 0:
        raise ValueError(f"the tensor {tensor.name!r} has no proper type or shape")
    needed, left_out = bytes_of(tensor.data_type, tensor.dims), bytes_left_out(tensor)
    if is_external(tensor):
        place_of(tensor)
        return
    if tensor.HasField("raw_data"):
        is_whole = needed == (left_out or len(tensor.raw_data))
    else:
        # Whole numbers are written in as few bytes as they need, which can be one for eight.
        is_whole = needed <= 8 * (left_out or tensor.ByteSize())
    if not is_whole:
        raise ValueError(f"the contents of the tensor {tensor.name!r} do not match its shape")


def _names_read(node: NodeProto) -> set[str]:
    """Returns the names of a node's inputs, and of the tensors that its branches take from outside."""
    names = set(node.input)
    for branch in branches_of(node):
        inside = initializer_names(branch) | {info.name for info in branch.input}
        inside.update(name for inner in branch.node for name in inner.output)
        names |= {info.name for info in branch.output}.union(*map(_names_read, branch.node)) - inside
    return names - {""}


def _running_order(graph: GraphProto) -> list[int]:
    """Returns the nodes' indexes in the file's own order, as far as that can be run.

    The engine takes a file that is out of order.
    """
    writer = {name: index for index, node in enumerate(graph.node) for name in node.output}
    needs = {index: {writer[n] for n in _names_read(node) if n in writer} for index, node in enumerate(graph.node)}
    sorter = graphlib.TopologicalSorter(needs)
    try:
        sorter.prepare()
    except graphlib.CycleError:
        raise ValueError("its operators form a circle") from None
    order: list[int] = []
    ready: list[int] = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
    return order


def _put_in_order(graph: GraphProto) -> None:
    for node in graph.node:
        for branch in branches_of(node):
            _put_in_order(branch)
    order = _running_order(graph)
    if order != sorted(order):
        ordered = GraphProto(node=[graph.node[index] for index in order])
        del graph.node[:]
        graph.node.extend(ordered.node)


def _check_names(graph: GraphProto) -> None:
    given = initializer_names(graph) | {info.name for info in graph.input}
    written = [name for node in graph.node for name in node.output if name]
    if len(set(written)) < len(written) or given.intersection(written):
        raise ValueError("two of its tensors have one name")
    wanted = {info.name for info in graph.output}.union(*map(_names_read, graph.node))
    if missing := wanted - given - set(written):
        raise ValueError(f"nothing writes the tensor {min(map(repr, missing))}")
    # The parser gives bytes for text that is not UTF-8.
    words = [word for node in all_nodes(graph.node) for word in (node.op_type, node.domain, *node.output)]
    if not all(isinstance(word, str) for word in (*words, *given)):
        raise ValueError("a name in it is not text")


def _with_functions_inlined(model: ModelProto) -> ModelProto:
    calls = {
        (function.domain, function.name): [(node.domain, node.op_type) for node in all_nodes(function.node)]
        for function in model.functions
    }
    sizes: dict[tuple[str, str], int] = defaultdict(lambda: 1)
    try:
        for function in graphlib.TopologicalSorter(calls).static_order():
            sizes[function] = 1 + sum(sizes[called] for called in calls.get(function, ()))
    except graphlib.CycleError:
        raise ValueError("one of its functions calls itself") from None
    if sum(sizes[node.domain, node.op_type] for node in all_nodes(model.graph.node)) > _MOST_NODES:
        raise ValueError(f"its functions come to over {_MOST_NODES:,} operators")
    try:
        return inliner.inline_local_functions(model)
    except (RuntimeError, checker.ValidationError) as error:
        raise ValueError(f"its functions cannot be expanded: {error}") from None


def _refuse_compiled(path: Path, model: ModelProto) -> None:
    for node in all_nodes(model.graph.node):
        if node.op_type in _COMPILED_OPERATORS or node.domain.startswith(_ACCELERATOR_DOMAINS):
            raise InputError(
                f"{path} was compiled for an accelerator: it has the operator {one_line(node.op_type, 80)}.",
                "devprof runs models on the CPU, so give it the model that this one was made from.",
            )


def _parsed(path: Path) -> ModelProto:
    if not path.stat().st_size:
        raise ValueError("it is empty")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        model: ModelProto = ModelProto.FromString(without_weights(data))
    if not model.graph.output:
        raise ValueError("it has no graph with an output")
    if not model.opset_import:
        raise ValueError("it names no version of the operators")
    if model.functions:
        model = _with_functions_inlined(model)
    _check_names(model.graph)
    _refuse_compiled(path, model)
    _put_in_order(model.graph)
    for tensor in all_tensors(model.graph):
        _check_tensor(tensor)
    return model


def parse_model(path: Path) -> ModelProto:
    """Returns a model with its functions expanded, and its operators in an order that can be run."""
    try:
        return _parsed(path)
    except (ValueError, DecodeError) as error:
        raise InputError(
            f"{path} is damaged, or is not an ONNX model: {one_line(str(error), 200)}.",
            "Copy, download or export it again.",
        ) from None

"""A model's inputs and outputs, as LiteRT offers them."""

from collections.abc import Iterator, Sequence

from devprof.base import ranges
from devprof.base.ranges import Range
from devprof.engines.model_file.description import Shape, TensorSpec
from devprof.engines.model_file.litert.graph import (
    DYNAMIC,
    LiteFile,
    LiteGraph,
    LiteOperator,
    LiteSignature,
    LiteTensor,
)

# Those whose outputs have only numbers of their first input.
_PASS_NUMBERS_ON = {
    *("RESHAPE", "CAST", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "SLICE", "STRIDED_SLICE", "UNPACK", "TILE"),
    *("BROADCAST_TO", "PAD"),
}


def table_and_indexes(operator: LiteOperator) -> tuple[int, int] | None:
    """Returns the table and the indexes of an operator that looks rows up, or None for any other."""
    if len(operator.given_inputs) != 2:
        return None
    first, second = operator.given_inputs
    if operator.kind in ("GATHER", "GATHER_ND"):
        return first, second
    if operator.kind == "EMBEDDING_LOOKUP":
        return second, first
    return None


def _rows_chosen_by(graph: LiteGraph, operator: LiteOperator, index: int) -> int | None:
    lookup = table_and_indexes(operator)
    if lookup is None or lookup[1] != index or operator.kind == "GATHER_ND":
        return None
    extents, axis = graph.tensors[lookup[0]].signature, operator.options.get("Axis", 0)
    if -len(extents) <= axis < len(extents) and extents[axis] > 0:
        return extents[axis]
    return None


def _passes_numbers_on(operator: LiteOperator, index: int) -> bool:
    """Returns whether an operator's outputs hold the numbers of this input.

    Keras lets an index count from the end, by a SELECT between it and its sum with the number of rows.
    """
    if operator.kind in ("SELECT", "SELECT_V2"):
        return index in operator.inputs[1:]
    return operator.kind in _PASS_NUMBERS_ON and operator.inputs[0] == index


def _index_limit(graph: LiteGraph, source: int) -> int | None:
    """Returns the number of rows in the smallest table that a tensor's numbers choose from, if there is one."""
    carriers, rows = {source}, []
    for operator in graph.operators:
        for index in carriers.intersection(operator.inputs):
            rows.append(_rows_chosen_by(graph, operator, index))
            if _passes_numbers_on(operator, index):
                carriers.update(operator.outputs)
    return min(filter(None, rows), default=None)


def _default_shape(tensor: LiteTensor) -> Shape | None:
    if DYNAMIC in tensor.signature[1:]:
        return None
    if DYNAMIC not in tensor.shape:
        return tensor.shape
    return 1, *tensor.signature[1:]


def _spec(name: str, tensor: LiteTensor, index_limit: int | None = None) -> TensorSpec:
    if not tensor.has_rank and DYNAMIC not in tensor.shape:
        # Older converters do not set that flag, and without it LiteRT offers the stored shape alone.
        return TensorSpec(name, tensor.element, tensor.shape, index_limit, tensor.shape)
    shape = tuple("?" if extent == DYNAMIC else extent for extent in tensor.signature)
    return TensorSpec(name, tensor.element, shape, index_limit, _default_shape(tensor))


def _named(file: LiteFile, *, of_inputs: bool) -> Iterator[tuple[LiteSignature, str, int]]:
    """Yields the name and the index of each input or output. A name that an earlier signature has gets a prefix."""
    taken: set[str] = set()
    for signature in file.signatures:
        graph = file.graphs[signature.graph]
        names, indexes = (signature.input_names, graph.inputs) if of_inputs else (signature.output_names, graph.outputs)
        for name, index in zip(names, indexes, strict=True):
            yield signature, f"{signature.key}/{name}" if name in taken else name, index
        taken.update(names)


def input_specs(file: LiteFile) -> tuple[TensorSpec, ...]:
    specs = []
    for signature, name, index in _named(file, of_inputs=True):
        graph = file.graphs[signature.graph]
        is_integer = graph.tensors[index].element.startswith(("int", "uint"))
        spec = _spec(name, graph.tensors[index], _index_limit(graph, index) if is_integer else None)
        specs.append(spec._replace(signature=signature.key))
    return tuple(specs)


def output_specs(file: LiteFile) -> tuple[TensorSpec, ...]:
    return tuple(
        _spec(name, file.graphs[signature.graph].tensors[index])._replace(signature=signature.key)
        for signature, name, index in _named(file, of_inputs=False)
    )


def names_in(signature: LiteSignature, specs: Sequence[TensorSpec]) -> list[str]:
    """Returns the names of those of a model's inputs or outputs that are one signature's, in its graph's order."""
    return [spec.name for spec in specs if spec.signature == signature.key]


def tables_of(file: LiteFile) -> list[Range]:
    """Returns the places in the file of the tables whose rows the signatures look up."""
    graphs = [graph for index in file.entries for graph in file.graphs_under(index)]
    places = (
        graph.tensors[lookup[0]].file_range
        for graph in graphs
        for lookup in map(table_and_indexes, graph.operators)
        if lookup
    )
    return list(ranges.union(filter(None, places)))

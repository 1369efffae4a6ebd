"""A model's inputs and outputs, as LiteRT offers them."""

from devprof.engines.model_file.description import Shape, TensorSpec
from devprof.engines.model_file.litert.graph import DYNAMIC, LiteFile, LiteGraph, LiteOperator, LiteTensor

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
    if operator.kind == "GATHER":
        return first, second
    if operator.kind == "EMBEDDING_LOOKUP":
        return second, first
    return None


def _rows_chosen_by(graph: LiteGraph, operator: LiteOperator, index: int) -> int | None:
    lookup = table_and_indexes(operator)
    if lookup is None or lookup[1] != index:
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


def input_specs(file: LiteFile) -> tuple[TensorSpec, ...]:
    specs = []
    for name, index in zip(file.input_names, file.main.inputs, strict=True):
        tensor = file.main.tensors[index]
        is_integer = tensor.element.startswith(("int", "uint"))
        specs.append(_spec(name, tensor, _index_limit(file.main, index) if is_integer else None))
    return tuple(specs)


def output_specs(file: LiteFile) -> tuple[TensorSpec, ...]:
    pairs = zip(file.output_names, file.main.outputs, strict=True)
    return tuple(_spec(name, file.main.tensors[index]) for name, index in pairs)

"""The tensors whose shapes LiteRT learns only as it runs, even if they follow from those of the inputs."""

from collections.abc import Iterable

from devprof.engines.model_file.litert.graph import LiteGraph, LiteOperator
from devprof.engines.model_file.litert.shape_rules import REDUCTIONS

# The positions of the inputs that give the output's shape.
SHAPE_INPUTS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("RESHAPE", "EXPAND_DIMS", "TILE", "BROADCAST_TO", "ONE_HOT", "TOPK_V2", "TRANSPOSE"), (1,)),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "PAD", "PADV2", "MIRROR_PAD", *REDUCTIONS), (1,)),
    **dict.fromkeys(("SLICE", "STRIDED_SLICE", "SPLIT_V", "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"), (1, 2)),
    **dict.fromkeys(("TRANSPOSE_CONV", "FILL"), (0,)),
    "SCATTER_ND": (2,),
    "RANGE": (0, 1, 2),
}
# These are run while the graph is planned, if their inputs are known by then. PACK is not among them.
_RUN_EARLY = {
    "BROADCAST_ARGS",
    "CONCATENATION",
    "GATHER",
    "MUL",
    "RANGE",
    "RESHAPE",
    "STRIDED_SLICE",
    "TILE",
    *REDUCTIONS,
}


def dynamic_tensors(graph: LiteGraph, operators: Iterable[LiteOperator]) -> frozenset[int]:
    """Returns the tensors whose shapes come from values that LiteRT does not have while it plans."""
    constants = {index for index in graph.readers if index not in graph.writers} - set(graph.inputs)
    early = set(constants)
    dynamic: set[int] = set()
    for operator in operators:
        kind, positions = operator.kind, SHAPE_INPUTS.get(operator.kind, ())
        shape_inputs = {index for position, index in enumerate(operator.given_inputs) if position in positions}
        if not shape_inputs <= (constants if kind == "TRANSPOSE_CONV" else early):
            dynamic.update(operator.outputs)
        elif kind in ("SHAPE", "RANK") or (kind in _RUN_EARLY and early.issuperset(operator.given_inputs)):
            early.update(operator.outputs)
    return frozenset(dynamic)

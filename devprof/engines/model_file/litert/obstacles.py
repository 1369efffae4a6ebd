"""The models that LiteRT's Python `Interpreter` runs and its C interface does not."""

from collections.abc import Sequence

from devprof.base.text import listing
from devprof.engines.interface import NoEstimate
from devprof.engines.model_file.description import Shape
from devprof.engines.model_file.litert.graph import LiteFile, LiteSignature
from devprof.engines.model_file.litert.shapes import DATA_DEPENDENT, size_graph
from devprof.errors import InputError
from devprof.model import Code

_OWN_PROGRAM = "or measure a program that runs it with LiteRT's Interpreter: devprof flash-and-measure app.py"


class VariableTensors(InputError):
    """The error for a model that keeps its state in variable tensors."""

    code = Code.VARIABLE_TENSORS.value


def variable_tensors(file: LiteFile) -> InputError | None:
    """Returns the error for a model with variable tensors, or None."""
    if names := [tensor.name for graph in file.graphs for tensor in graph.tensors if tensor.is_variable]:
        return VariableTensors(
            f"The model keeps its state in variable tensors ({listing(names)}), as a fused LSTM or SVDF does, and "
            "LiteRT's C interface does not load those.",
            f"Convert it with the layer unrolled or its state as an input and an output, {_OWN_PROGRAM}",
        )
    return None


def open_outputs(file: LiteFile, signature: LiteSignature, shapes: Sequence[Shape]) -> InputError | None:
    """Returns the error for a signature with an output that LiteRT allocates itself, and so cannot hand over.

    It stops only the estimate. In a run the engine has the last word, since it may work a shape out early.
    """
    sized, _ = size_graph(file, signature.graph, shapes)
    graph = sized.graph
    names = [
        f"{name} (from {graph.writers[index].kind})"
        for name, index in zip(signature.output_names, graph.outputs, strict=True)
        if index in graph.writers and (index in sized.dynamic or graph.writers[index].kind in DATA_DEPENDENT)
    ]
    if not names:
        return None
    return NoEstimate(
        f"LiteRT's C interface cannot hand over {listing(names)}: an output's size is settled only while it runs.",
        f"Convert the model with a fixed batch and fixed sizes, {_OWN_PROGRAM}",
    )

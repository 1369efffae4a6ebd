"""Reads a `.onnx` file with the format's own package, and without the engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from onnx import ModelProto

from devprof.base.ranges import Range
from devprof.base.units import KIB
from devprof.engines.interface import Machine
from devprof.engines.model_file.description import ModelDescription, ModelEstimate, Shape, TensorSpec
from devprof.engines.model_file.onnx.estimate import estimate_model
from devprof.engines.model_file.onnx.external import external_files
from devprof.engines.model_file.onnx.parse import all_tensors, parse_model
from devprof.engines.model_file.onnx.shape_rules import BOUNDED_OPERATORS
from devprof.engines.model_file.onnx.shapes import size_graph
from devprof.engines.model_file.onnx.tensor_specs import input_specs, output_specs
from devprof.engines.model_file.onnx.value_dependence import dependence_of
from devprof.errors import InputError, from_os_error

# Values that can move no more than this do not decide a verdict: RSS differs by as much between runs.
_NEGLIGIBLE_BYTES = 128 * KIB


@dataclass(frozen=True)
class OnnxDescription:
    """A parsed .onnx file, without its large weights."""

    path: Path
    model: ModelProto
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    external_files: Mapping[str, Path]

    @property
    def tables(self) -> Mapping[str, Sequence[Range]]:
        """All the external data. The engine keeps mapped only what some input could have it read."""
        return {name: [(0, file.stat().st_size)] for name, file in self.external_files.items()}

    def sized_by_values(self, shapes: Mapping[str, Shape]) -> tuple[str, ...]:
        inputs, operators = dependence_of(self.model.graph)
        if operators and operators <= BOUNDED_OPERATORS:
            graph = size_graph(self.model, self.path, shapes)
            most = sum(tensor.bytes for node in graph.nodes for tensor in node.outputs if tensor.bounded)
            if not graph.unresolved and most <= _NEGLIGIBLE_BYTES:
                return ()
        # A map is given as NAME.keys and NAME.values.
        return tuple(spec.name for spec in self.inputs if inputs & {spec.name, spec.name.rpartition(".")[0]})

    def obstacle(self, shapes: Mapping[str, Shape]) -> InputError | None:
        return None

    def tied_labels(self, inputs: Mapping[str, NDArray[Any]]) -> Mapping[str, NDArray[Any]]:
        """Returns no ties, since the host has no engine to run the model with."""
        return {}

    def estimate(self, machine: Machine, shapes: Mapping[str, Shape], settings: Mapping[str, str]) -> ModelEstimate:
        return estimate_model(size_graph(self.model, self.path, shapes), machine, settings)


def read_model(path: Path) -> ModelDescription:
    """Reads a .onnx file. Raises InputError if it or its external data is damaged, or it is for an accelerator."""
    try:
        model = parse_model(path)
        files = external_files(path, all_tensors(model.graph))
    except OSError as error:
        raise from_os_error(error) from None
    return OnnxDescription(path, model, input_specs(model.graph), output_specs(model.graph), files)

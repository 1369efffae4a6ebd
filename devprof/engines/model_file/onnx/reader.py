"""Reads a `.onnx` file with the format's own package, and without the engine."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from onnx import ModelProto

from devprof.engines.interface import Machine
from devprof.engines.model_file.description import ModelDescription, ModelEstimate, Shape, TensorSpec
from devprof.engines.model_file.onnx.estimate import estimate_model
from devprof.engines.model_file.onnx.external import external_files
from devprof.engines.model_file.onnx.parse import all_tensors, parse_model
from devprof.engines.model_file.onnx.shapes import size_graph
from devprof.engines.model_file.onnx.tensor_specs import input_specs, spec_of
from devprof.errors import from_os_error


@dataclass(frozen=True)
class OnnxDescription:
    """A parsed .onnx file, without its large weights."""

    path: Path
    model: ModelProto
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    external_files: Mapping[str, Path]

    def estimate(self, machine: Machine, shapes: Mapping[str, Shape], settings: Mapping[str, str]) -> ModelEstimate:
        return estimate_model(size_graph(self.model, self.path, shapes), machine, settings)


def read_model(path: Path) -> ModelDescription:
    """Reads a .onnx file. Raises InputError if it or its external data is damaged, or it is for an accelerator."""
    try:
        model = parse_model(path)
        files = external_files(path, all_tensors(model.graph))
    except OSError as error:
        raise from_os_error(error) from None
    return OnnxDescription(path, model, input_specs(model.graph), tuple(map(spec_of, model.graph.output)), files)

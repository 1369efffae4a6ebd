"""Describes a .tflite file, with no engine."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from devprof.engines.interface import Machine
from devprof.engines.model_file.description import ModelDescription, ModelEstimate, Shape, TensorSpec
from devprof.engines.model_file.litert.estimate import estimate_model
from devprof.engines.model_file.litert.graph import LiteFile
from devprof.engines.model_file.litert.parse import parse_file
from devprof.engines.model_file.litert.tensor_specs import input_specs, output_specs
from devprof.errors import InputError

# The custom operator that each maker's compiler leaves in place of the network.
_ACCELERATORS = {
    r"edgetpu-custom-op": "a Coral Edge TPU",
    r"ethos-u": "an Arm Ethos-U NPU",
    r"DISPATCH_OP": "an NPU, by LiteRT's compiler",
    r"Neutron\w*": "an NXP Neutron NPU",
    r"vsi-npu": "a VeriSilicon NPU",
    r"XC_\w+": "an XMOS xcore",
}


@dataclass(frozen=True)
class _LiteDescription:
    file: LiteFile
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]

    @property
    def external_files(self) -> Mapping[str, Path]:
        return {}

    def estimate(self, machine: Machine, shapes: Mapping[str, Shape], settings: Mapping[str, str]) -> ModelEstimate:
        return estimate_model(self.file, machine, shapes, settings)


def _refuse_if_compiled(path: Path, file: LiteFile) -> None:
    kinds = {operator.kind for graph in file.graphs for operator in graph.operators if operator.is_custom}
    for kind in sorted(kinds):
        for pattern, accelerator in _ACCELERATORS.items():
            if re.fullmatch(pattern, kind, re.IGNORECASE):
                raise InputError(
                    f"{path} was compiled for an accelerator ({accelerator}): it has the operator {kind}, "
                    "which does not run on a CPU.",
                    "Give the .tflite file from before it was compiled.",
                )


def read_model(path: Path) -> ModelDescription:
    """Reads a .tflite file. Raises InputError if it is damaged, or was compiled for an accelerator."""
    file = parse_file(path)
    _refuse_if_compiled(path, file)
    return _LiteDescription(file, input_specs(file), output_specs(file))

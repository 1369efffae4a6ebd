"""Describes a .tflite file, with no engine."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from devprof.base import strict
from devprof.base.ranges import Range
from devprof.base.text import listing
from devprof.engines.interface import Machine
from devprof.engines.model_file.description import ModelDescription, ModelEstimate, Shape, TensorSpec
from devprof.engines.model_file.litert.estimate import estimate_model
from devprof.engines.model_file.litert.graph import LiteFile
from devprof.engines.model_file.litert.obstacles import open_outputs, variable_tensors
from devprof.engines.model_file.litert.parse import parse_file
from devprof.engines.model_file.litert.tensor_specs import input_specs, names_in, output_specs, tables_of
from devprof.engines.model_file.litert.ties import tied_labels
from devprof.engines.model_file.litert.value_dependence import deciding_inputs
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
    path: Path
    file: LiteFile
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]

    @property
    def external_files(self) -> Mapping[str, Path]:
        return {}

    @property
    def tables(self) -> Mapping[str, Sequence[Range]]:
        return {self.path.name: tables_of(self.file)}

    def _by_signature(self, shapes: Mapping[str, Shape]) -> list[list[Shape]]:
        return [[shapes[name] for name in names_in(signature, self.inputs)] for signature in self.file.signatures]

    def sized_by_values(self, shapes: Mapping[str, Shape]) -> tuple[str, ...]:
        return tuple(
            names_in(signature, self.inputs)[place]
            for signature in self.file.signatures
            for place in deciding_inputs(self.file, signature.graph)
        )

    def obstacle(self, shapes: Mapping[str, Shape]) -> InputError | None:
        pairs = zip(self.file.signatures, self._by_signature(shapes), strict=True)
        of_outputs = (open_outputs(self.file, signature, given) for signature, given in pairs)
        return variable_tensors(self.file) or next(filter(None, of_outputs), None)

    def tied_labels(self, inputs: Mapping[str, NDArray[Any]]) -> Mapping[str, NDArray[Any]]:
        found: dict[str, NDArray[Any]] = {}
        for signature in self.file.signatures:
            names, outputs = names_in(signature, self.inputs), names_in(signature, self.outputs)
            if inputs.keys() >= set(names):
                tied = tied_labels(self.path, self.file, signature, [inputs[name] for name in names])
                found |= {outputs[place]: labels for place, labels in tied.items()}
        return found

    def estimate(self, machine: Machine, shapes: Mapping[str, Shape], settings: Mapping[str, str]) -> ModelEstimate:
        return estimate_model(self.file, machine, self._by_signature(shapes), settings)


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


def _with_only(file: LiteFile, keys: Sequence[str], path: Path) -> LiteFile:
    """Returns the file with only the signatures of these keys, or with all if there are none."""
    known = [signature.key for signature in file.signatures if signature.key]
    if len(set(known)) < len(file.signatures) > 1:
        raise InputError(f"{path} is damaged: its signatures do not each have a name.", "Convert the model again.")
    for key in keys:
        if key not in known:
            hint = f"{strict.suggest(key, known)} It has {listing(known, 20)}." if known else "It names none."
            raise InputError(f"{path.name} has no signature named {key!r}.", hint.strip())
    return replace(file, signatures=tuple(each for each in file.signatures if not keys or each.key in keys))


def read_model(path: Path, signatures: Sequence[str] = ()) -> ModelDescription:
    """Reads a .tflite file, for some of its signatures or else for all.

    Raises InputError if it is damaged, was compiled for an accelerator, or lacks one of them.
    """
    file = _with_only(parse_file(path), signatures, path)
    _refuse_if_compiled(path, file)
    return _LiteDescription(path, file, input_specs(file), output_specs(file))

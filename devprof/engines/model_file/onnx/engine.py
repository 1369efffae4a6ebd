"""The release of ONNX Runtime that devprof fetches, and its settings."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from devprof.base.units import MIB
from devprof.engines.ledger_spec import InferenceRow
from devprof.engines.model_file.description import ModelDescription
from devprof.engines.model_file.engine import ModelEngine, Wheel
from devprof.engines.model_file.onnx.tuning import LEVELS, TUNING
from devprof.engines.model_file.settings import SettingSpec, SettingSpecs

_MEMBER = "onnxruntime/capi/libonnxruntime.so.1.32.0"
_ON = SettingSpec("switch", "true", ("false", "true"))
_LEVEL_ALIASES = {"none": "disable", "disabled": "disable"} | {own.lower(): word for word, own in LEVELS.items()}


def _read(path: Path, signatures: tuple[str, ...]) -> ModelDescription:
    from devprof.engines.model_file.onnx.reader import read_model

    return read_model(path)


def _inference_row(settings: Mapping[str, str]) -> InferenceRow:
    """Returns the row of an inference's large blocks. Kernels take their scratch where the tensors are."""
    return InferenceRow.TENSORS if settings.get("enable_cpu_mem_arena") == "false" else InferenceRow.ARENA


ONNX_RUNTIME = ModelEngine(
    name="onnx",
    title="ONNX Runtime",
    suffix=".onnx",
    read=_read,
    settings=SettingSpecs(
        {
            "graph_optimization_level": SettingSpec("choice", "all", tuple(LEVELS), _LEVEL_ALIASES),
            "enable_mem_pattern": _ON,
            "enable_cpu_mem_arena": _ON,
            "session.disable_prepacking": SettingSpec("switch", "0", ("0", "1")),
        },
        pass_through=r"(session|optimization|mlas)\.[\w.]+",
    ),
    tuning=TUNING,
    package="onnxruntime",
    version="1.32.0",
    wheels={
        "x86_64": Wheel(
            "manylinux_2_28_x86_64", "5a34fc4dfeb5a7b4a74c95dcba1e773d722abda720b474edf1b0c419dc6d163d", _MEMBER
        ),
        "aarch64": Wheel(
            "manylinux_2_28_aarch64", "2303372a85299b6757b0e11e1cbf13e410ddf7e10c37f4b37e99d1c90e7daf7c", _MEMBER
        ),
    },
    library="libonnxruntime.so",
    python_bytes={"x86_64": round(24.6 * MIB), "aarch64": round(22.7 * MIB)},
    profiles_layers=True,
    inference_row=_inference_row,
)
# The engine's own format. A model in it is optimised already, and cannot be saved with external data.
ORT_FORMAT = dataclasses.replace(
    ONNX_RUNTIME,
    suffix=".ort",
    read=None,
    tuning=TUNING._replace(changes=tuple(each for each in TUNING.changes if each.group not in ("file", "level"))),
)

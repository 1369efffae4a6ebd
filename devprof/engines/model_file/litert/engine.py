"""The release of LiteRT that devprof fetches, and its settings."""

from pathlib import Path

from devprof.base.units import MIB
from devprof.engines.model_file.description import ModelDescription
from devprof.engines.model_file.engine import ModelEngine, Wheel
from devprof.engines.model_file.litert.tuning import TUNING
from devprof.engines.model_file.settings import SettingSpec, SettingSpecs

_MEMBER = "ai_edge_litert/libLiteRt.so"


def _read(path: Path, signatures: tuple[str, ...]) -> ModelDescription:
    from devprof.engines.model_file.litert.reader import read_model

    return read_model(path, signatures)


LITERT = ModelEngine(
    name="litert",
    title="LiteRT",
    suffix=".tflite",
    read=_read,
    has_signatures=True,
    settings=SettingSpecs(
        {
            "kernel_mode": SettingSpec(
                "choice", "delegate", ("delegate", "builtin", "reference"), {"xnnpack": "delegate"}
            ),
            "weight_cache_file_path": SettingSpec("file"),
        }
    ),
    tuning=TUNING,
    package="ai-edge-litert",
    version="2.4.1",
    wheels={
        "x86_64": Wheel(
            "manylinux_2_27_x86_64", "959d893e031072c6eb24bbab139c894ab942bb6c98e689232eaf580dbab868d0", _MEMBER
        ),
        "aarch64": Wheel(
            "manylinux_2_27_aarch64", "7f6ee881bf23762b383303c43c87e3beafa3614be827a637b1c8e1b43c06974a", _MEMBER
        ),
    },
    library="libLiteRt.so",
    python_bytes={"x86_64": round(26.9 * MIB), "aarch64": round(24.5 * MIB)},
)

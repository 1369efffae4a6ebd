"""The settings of ONNX Runtime that `shrink` tries, and how a program of the user's own sets them."""

import json
from collections.abc import Mapping

from devprof.engines.model_file import mmap_threshold
from devprof.engines.model_file.engine import PYTHON_FOLDER, Conversion, Tuning
from devprof.engines.setting_search import SettingChange

LEVELS = {
    "disable": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_LEVEL = "graph_optimization_level"
_SWITCHES_IN_C = {"enable_mem_pattern": "DisableMemPattern", "enable_cpu_mem_arena": "DisableCpuMemArena"}

# In the order in which they are tried: those that seldom cost time come first.
_CHANGES = (
    SettingChange(
        "external-data", "file", {}, "a model that is optimised already, and maps its weights from a file", True
    ),
    mmap_threshold.CHANGE,
    SettingChange(
        "no-memory-pattern", "pattern", {"enable_mem_pattern": "false"}, "no second block for all the tensors"
    ),
    SettingChange(
        "no-arena", "arena", {"enable_cpu_mem_arena": "false"}, "each tensor from malloc, and no arena that doubles"
    ),
    SettingChange("no-prepacking", "packing", {"session.disable_prepacking": "1"}, "no packed copy of the weights"),
    SettingChange("extended-optimisation", "level", {_LEVEL: "extended"}, "no change of the tensors' layout"),
    SettingChange("basic-optimisation", "level", {_LEVEL: "basic"}, "no change of layout, and no fused operators"),
)


def _conversion(settings: Mapping[str, str], stem: str) -> Conversion:
    """Returns the run that saves an optimised model with external data.

    That model may use what only this CPU has, which is why it is made on the target.
    """
    model = f"{stem}.optimised.onnx"
    data = f"{model}.data"
    saving = {
        _LEVEL: settings.get(_LEVEL, "all"),
        "optimized_model_filepath": model,
        "session.optimized_model_external_initializers_file_name": data,
        "session.optimized_model_external_initializers_min_size_in_bytes": "1024",
    }
    return Conversion(saving, (model, data), {**settings, _LEVEL: "disable"}, model)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _in_c(settings: Mapping[str, str], model: str, threads: int) -> list[str]:
    lines = [*mmap_threshold.in_c(settings), f"api->SetIntraOpNumThreads(options, {threads});"]
    for key, value in settings.items():
        if key == _LEVEL:
            lines.append(f"api->SetSessionGraphOptimizationLevel(options, {LEVELS[value]});")
        elif key in _SWITCHES_IN_C and value == "false":
            lines.append(f"api->{_SWITCHES_IN_C[key]}(options);")
        elif "." in key:
            lines.append(f"api->AddSessionConfigEntry(options, {_quoted(key)}, {_quoted(value)});")
    return [*lines, f"api->CreateSession(environment, {_quoted(model)}, options, &session);"]


def _in_python(settings: Mapping[str, str], model: str, threads: int) -> list[str]:
    lines = [
        *mmap_threshold.in_python(settings),
        *PYTHON_FOLDER,
        "os.environ['ORT_DISABLE_TELEMETRY'] = '1'",
        "import onnxruntime",
        "options = onnxruntime.SessionOptions()",
        f"options.intra_op_num_threads = {threads}",
    ]
    for key, value in settings.items():
        if key == _LEVEL:
            lines.append(f"options.{key} = onnxruntime.GraphOptimizationLevel.{LEVELS[value]}")
        elif key in _SWITCHES_IN_C:
            lines.append(f"options.{key} = {value.title()}")
        elif "." in key:
            lines.append(f"options.add_session_config_entry({key!r}, {value!r})")
    return [*lines, f"session = onnxruntime.InferenceSession(os.path.join(folder, {model!r}), options)"]


TUNING = Tuning(_CHANGES, _conversion, _in_c, _in_python)

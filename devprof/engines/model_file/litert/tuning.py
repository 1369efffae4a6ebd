"""The settings of LiteRT that `shrink` tries, and how a program of the user's own sets them."""

import json
from collections.abc import Mapping

from devprof.engines.model_file import mmap_threshold
from devprof.engines.model_file.engine import PYTHON_FOLDER, Conversion, Tuning
from devprof.engines.setting_search import SettingChange

_MODE, _CACHE = "kernel_mode", "weight_cache_file_path"

_CHANGES = (
    SettingChange(
        "weight-cache",
        "kernels",
        {},
        "XNNPACK maps its packed weights from a file, and leaves the model's own unread",
        True,
    ),
    SettingChange(
        "builtin-kernels", "kernels", {_MODE: "builtin"}, "LiteRT's own kernels, with no packed weights or tables"
    ),
    mmap_threshold.CHANGE,
)


def _conversion(settings: Mapping[str, str], stem: str) -> Conversion:
    """Returns the run that makes a weight cache, which is simply the first run with one."""
    name = f"{stem}.xnnpack_cache"
    with_cache = {**settings, _CACHE: name}
    return Conversion(with_cache, (name,), with_cache)


def _in_c(settings: Mapping[str, str], model: str, threads: int) -> list[str]:
    toml = f"num_threads = {threads}\n" + "".join(
        f'{key} = "{settings[key]}"\n' for key in (_MODE, _CACHE) if key in settings
    )
    return [
        *mmap_threshold.in_c(settings),
        "LiteRtOpaqueOptions cpu;",
        f'LiteRtCreateOpaqueOptions("cpu_options", strdup({json.dumps(toml)}), free, &cpu);',
        "LiteRtAddOpaqueOptions(options, cpu);",
        f"LiteRtCreateModelFromFile(environment, {json.dumps(model, ensure_ascii=False)}, &model);",
        "LiteRtCreateCompiledModel(environment, model, options, &compiled);",
    ]


def _in_python(settings: Mapping[str, str], model: str, threads: int) -> list[str]:
    arguments = [f"num_threads={threads}"]
    if _MODE in settings:
        arguments.append(f"kernel_mode=litert.CpuKernelMode.{settings[_MODE].upper()}")
    if _CACHE in settings:
        arguments.append(f"xnnpack_weight_cache_path=os.path.join(folder, {settings[_CACHE]!r})")
    return [
        *mmap_threshold.in_python(settings),
        *PYTHON_FOLDER,
        "from ai_edge_litert import compiled_model as litert",
        f"cpu = litert.CpuOptions({', '.join(arguments)})",
        f"path = os.path.join(folder, {model!r})",
        "model = litert.CompiledModel.from_file(path, options=litert.Options(cpu_options=cpu))",
    ]


TUNING = Tuning(_CHANGES, _conversion, _in_c, _in_python)

"""The cost and the accuracy of a model's estimate, and what running a model from Python adds."""

import statistics
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from support import onnx_models, tflite_models
from support.boards import virtual_board
from support.stripenet import target_here

from benchmarks.common import DEVPROF, Row, Setting
from benchmarks.host import time_and_memory
from devprof import api
from devprof.base.units import MIB
from devprof.engines.model_file.litert.engine import LITERT
from devprof.engines.model_file.onnx.engine import ONNX_RUNTIME
from devprof.model import Result

_ROUNDS = 5
_THREADS = 2
# The open dimensions of the models that docs/models.md lists, by the start of the file's name.
_SHAPES: Mapping[str, Mapping[str, Any]] = {
    "PP-OCRv6_det": {"x": "1x3x320x320"},
    "PP-OCRv6_rec": {"x": "1x3x48x320"},
    "ch_ppocr_mobile": {"x": "1x3x48x192"},
    "melspectrogram": {"input": "1x16000"},
    "minilm": {"sequence_length": 128},
}
_NO_ARENA = {"enable_cpu_mem_arena": "false"}
# An emulator takes minutes for a model that is larger than this.
_MOST_EMULATED_BYTES = 25 * MIB

_FROM_PYTHON = {
    ".tflite": """
import numpy
from ai_edge_litert.interpreter import Interpreter
model = Interpreter("net.tflite", num_threads=2)
model.allocate_tensors()
for _ in range(3):
    model.set_tensor(model.get_input_details()[0]["index"], numpy.ones((1, 32, 32, 3), numpy.float32))
    model.invoke()
""",
    ".onnx": """
import os
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 2
model = onnxruntime.InferenceSession("net.onnx", options)
for _ in range(3):
    model.run(None, {"image": numpy.ones((1, 3, 32, 32), numpy.float32)})
""",
}
# As the runner does, it prints the kernel's figures for itself.
_OWN_PEAK = """
lines = [*open("/proc/self/status"), *open("/proc/self/smaps_rollup")]
print("peak", 1024 * max(int(line.split()[1]) for line in lines if line.startswith(("VmHWM:", "Rss:"))))
"""


def model_estimate(setting: Setting) -> Iterator[Row]:
    model = onnx_models.encoder(setting.folder / "encoder.onnx", rows=30_000, width=640)
    loading = (sys.executable, "-c", "import onnx, sys; onnx.shape_inference.infer_shapes(onnx.load(sys.argv[1]))")
    estimate = (DEVPROF, "estimate", model, "--shape", "batch=1", "--shape", "length=128")
    ours, theirs = [], []
    for number in range(_ROUNDS):
        ours.append(time_and_memory(*estimate, XDG_CACHE_HOME=setting.folder / str(number)))
        theirs.append(time_and_memory(*loading, model))
    our_seconds, our_memory = map(statistics.median, zip(*ours, strict=True))
    their_seconds, their_memory = map(statistics.median, zip(*theirs, strict=True))
    work = f"estimate of a {model.stat().st_size / 1e6:.0f} MB model, to onnx's own shapes"
    yield Row(work, our_seconds / their_seconds, f"{our_seconds:.2f} and {their_seconds:.2f} s", at_most=2)
    yield Row("  its memory", our_memory / their_memory, f"{our_memory:.0f} and {their_memory:.0f} MB", at_most=1)


def _unhooked(program: Path, target: str, **options: Any) -> Result:
    (result,) = api.flash_and_measure(api.make_request(program, hooks=False, **options), [target]).results
    return result


def _runners_peak(result: Result) -> int | None:
    """Returns the peak RSS that the kernel gave the runner for itself, or None if it did not run to its end."""
    return result.engine.statistics.get("peak_rss_bytes") if result.engine else None


class _Compared(NamedTuple):
    """One model's predicted RSS with its tolerance, and the kernel's figure, in bytes."""

    predicted: int
    tolerance: int
    measured: int

    @property
    def error(self) -> float:
        return self.predicted / self.measured - 1

    @property
    def is_inside(self) -> bool:
        return abs(self.predicted - self.measured) <= self.tolerance


def _series(title: str, models: Sequence[Path], target: str, settings: Mapping[str, str]) -> Iterator[Row]:
    """Yields a row for each model, with its predicted RSS as a share of the measured one, and one for them all."""
    compared = []
    for model in models:
        shapes = next((shapes for start, shapes in _SHAPES.items() if model.name.startswith(start)), {})
        result = _unhooked(model, target, threads=_THREADS, shapes=shapes, settings=settings)
        estimate, measured = result.estimate, _runners_peak(result)
        if not (estimate and estimate.rss_bytes and estimate.tolerance_bytes and measured):
            yield Row(f"  {model.name}", 0, result.error.message[:100] if result.error else "no estimate")
            continue
        compared.append(one := _Compared(estimate.rss_bytes, estimate.tolerance_bytes, measured))
        detail = f"{measured / MIB:.1f} MiB, error {one.error:+.1%}, tolerance {one.tolerance / measured:.0%}"
        yield Row(f"  {model.name}", 1 + one.error, detail)
    if compared:
        error = statistics.median(abs(one.error) for one in compared)
        tolerance = statistics.median(one.tolerance / one.measured for one in compared)
        detail = f"{len(compared)} models, median error {error:.1%}, median tolerance {tolerance:.0%}"
        yield Row(
            f"{title}: inside the tolerance", statistics.mean(one.is_inside for one in compared), detail, at_least=1
        )


def accuracy(setting: Setting) -> Iterator[Row]:
    """Holds the estimate of each model in the folder of --models against a run with no hooks."""
    if setting.models is None:
        return
    lite, onnx = (sorted(setting.models.glob(pattern)) for pattern in ("*.tflite", "*.onnx"))
    here = str(target_here(setting.folder))
    yield from _series("LiteRT, x86", lite, here, {})
    yield from _series("LiteRT, x86, builtin kernels", lite, here, {"kernel_mode": "builtin"})
    yield from _series("ONNX Runtime, x86", onnx, here, {})
    yield from _series("ONNX Runtime, x86, no arena", onnx, here, _NO_ARENA)


def accuracy_on_aarch64(setting: Setting) -> Iterator[Row]:
    """Does what `accuracy` does, on the virtual board and with the default settings."""
    if setting.models is None:
        return
    with virtual_board(setting.folder, "aarch64-neon") as board:
        for title, pattern in (("LiteRT", "*.tflite"), ("ONNX Runtime", "*.onnx")):
            models = [
                path for path in sorted(setting.models.glob(pattern)) if path.stat().st_size < _MOST_EMULATED_BYTES
            ]
            yield from _series(f"{title}, AArch64", models, str(board.target), {})


def from_python(setting: Setting) -> Iterator[Row]:
    """Runs a small model from Python and with the runner. A row's ratio is to the figure that reports give."""
    for engine, builder in ((LITERT, tflite_models), (ONNX_RUNTIME, onnx_models)):
        (folder := setting.folder / engine.name).mkdir()
        model, script = builder.conv_net(folder / f"net{engine.suffix}"), folder / "app.py"
        script.write_text(_FROM_PYTHON[engine.suffix] + _OWN_PEAK)
        (requirements := folder / "requirements.txt").write_text(f"numpy\n{engine.package}=={engine.version}\n")
        for machine, target in (("x86_64", str(target_here(setting.folder))), ("aarch64", "aarch64-neon")):
            in_c = _runners_peak(_unhooked(model, target, threads=_THREADS))
            run = _unhooked(script, target, requirements=requirements).run
            assert in_c and run and run.exit_status == 0, run
            in_python = int(run.output.rpartition("peak ")[2])
            detail = f"{(in_python - in_c) / MIB:.1f} MiB: {in_python / MIB:.1f} against {in_c / MIB:.1f}"
            ratio = (in_python - in_c) / engine.python_bytes[machine]
            yield Row(f"what Python adds to {engine.title} on {machine}", ratio, detail)

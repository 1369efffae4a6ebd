"""The time and memory of estimating a large model, beside loading it with the format's own package."""

import statistics
import sys
from collections.abc import Iterator

from support import onnx_models

from benchmarks.common import DEVPROF, Row, Setting
from benchmarks.host import time_and_memory

_ROUNDS = 5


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

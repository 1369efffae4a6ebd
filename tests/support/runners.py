"""The truth about a model: its runner with nothing of devprof's around it, and outputs from other implementations."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from devprof.base.progress import Task
from devprof.engines.model_file.library import library_for
from devprof.engines.model_file.litert.engine import LITERT
from devprof.engines.model_file.onnx.engine import ONNX_RUNTIME
from devprof.target.arch import X86_64
from support import onnx_models, tflite_models

ENGINES = {".tflite": LITERT, ".onnx": ONNX_RUNTIME}
BUILDERS = {".tflite": tflite_models, ".onnx": onnx_models}


def upstream_library(suffix, isa=X86_64):
    return library_for(ENGINES[suffix], None, isa, Task("test"))


def command_alone(result, model):
    """Returns the command that the board ran, with this machine's paths and no given tensors."""
    options = [word for word in result["run"]["arguments"][2:] if not word.endswith(".tensors")]
    return [result["build"]["elf"], str(upstream_library(model.suffix)), str(model), *options]


def rss_alone(result, model):
    """Returns the runner's peak RSS in bytes, as GNU time reads it from the kernel when the process has ended."""
    with tempfile.TemporaryDirectory() as folder:
        runner, library, *arguments = command_alone(result, model)
        # How many of a file's pages are mapped depends on how it came into the page cache. A board's copy is fresh.
        with open(library, "rb") as source, Path(folder, "engine.so").open("wb") as copy:
            shutil.copyfileobj(source, copy)
        report = Path(folder, "peak")
        command = ["/usr/bin/time", "-f", "%M", "-o", report, runner, "./engine.so", *arguments]
        subprocess.run(command, check=True, capture_output=True, cwd=folder)
        return int(report.read_text()) * 1024


def outputs_of(model, inputs):
    """Returns the outputs by name, from ONNX's evaluator in numpy, or from LiteRT's reference kernels."""
    if model.suffix == ".onnx":
        from onnx.reference import ReferenceEvaluator

        evaluator = ReferenceEvaluator(str(model))
        return dict(zip(evaluator.output_names, evaluator.run(None, inputs), strict=True))
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(str(model), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    if interpreter.get_signature_list():
        return interpreter.get_signature_runner()(**inputs)
    for details in interpreter.get_input_details():
        interpreter.resize_tensor_input(details["index"], inputs[details["name"]].shape)
    interpreter.allocate_tensors()
    for details in interpreter.get_input_details():
        interpreter.set_tensor(details["index"], inputs[details["name"]])
    interpreter.invoke()
    return {details["name"]: interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()}

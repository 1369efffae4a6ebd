"""The truth about a model: its runner with nothing of devprof's around it, and outputs from other implementations."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from devprof.base.progress import Task
from devprof.engines import open_network
from devprof.engines.interface import Case, Machine, ModelOptions
from devprof.engines.model_file.library import library_for
from devprof.engines.model_file.litert.engine import LITERT
from devprof.engines.model_file.onnx.engine import ONNX_RUNTIME
from devprof.engines.runner_output import read_runner_output
from devprof.target.arch import ARCHES, X86_64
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


class BareRun(NamedTuple):
    """What the runner printed when it ran by itself, and the findings that came with its program."""

    status: int
    output: str
    findings: set[str]

    @property
    def comparison(self):
        """The runner's verdict on the outputs: "agree" or "differ"."""
        assert self.status == 0, self.output
        return re.search(r"^outputs (agree|differ): ", self.output, re.MULTILINE)[1]

    @property
    def statistics(self):
        assert self.status == 0, self.output
        return read_runner_output(self.output).statistics


def run_bare(model, inputs=None, expected=None, **options):
    """Runs a model with the runner, files and arguments of a job, and no board around it, which takes milliseconds.

    `inputs` and `expected` are arrays by name. A list of inputs is run in one process.
    """
    folder = Path(tempfile.mkdtemp(dir=model.parent))

    def saved(name, arrays):
        np.savez(folder / name, **arrays)
        return folder / f"{name}.npz"

    given = inputs if isinstance(inputs, list) else [inputs] * bool(inputs)
    cases = [Case(str(number), saved(f"x{number}", arrays)) for number, arrays in enumerate(given)]
    network = open_network(model).configure(ModelOptions(inputs=tuple(case.input for case in cases), **options))
    case = network.feeder.together(cases) if isinstance(inputs, list) else next(iter(cases), Case("seeded"))
    feed = network.feeder.feed(case._replace(expected=expected and saved("y", expected)), None, folder)
    program = network.preparer.prepare(Machine(ARCHES["x86"]), Task("test"))
    command = [program.executable, *program.libraries.values(), model, *program.arguments[2:], *feed.arguments]
    done = subprocess.run([*command, *feed.files], capture_output=True, text=True, errors="replace")
    return BareRun(done.returncode, done.stdout + done.stderr, {finding.code for finding in program.findings})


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

"""A GGUF model with the options that the user gave for it."""

import functools
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from devprof.base.folders import install_command
from devprof.base.units import size
from devprof.engines.choices import Choices, Dimension, Shapes, Sizing
from devprof.engines.interface import Machine, ModelOptions, NoEstimate
from devprof.engines.ledger_spec import LLAMA, EngineLedgerSpec
from devprof.engines.llama.attention import attention_bytes
from devprof.engines.llama.build import PROGRAMS, LlamaBuild, inspect_build
from devprof.engines.llama.header import Part, read_parts
from devprof.engines.llama.hyperparameters import Hyperparameters, Unsized
from devprof.engines.llama.settings import CELL_STEP, SPECS, TITLE, RunSettings, run_settings
from devprof.engines.model_file.description import ModelEstimate
from devprof.engines.model_file.prediction import prediction_of
from devprof.engines.prediction import Prediction
from devprof.errors import InputError
from devprof.model import Code, Finding, RowId, Unresolved

_EXTRA = "gguf"
# A model that names no context, such as a recurrent one, gets this.
_USUAL_CONTEXT = 4096
# The feature from which ARM's kernels repack weights.
_DOT_PRODUCT = "asimddp"


def _check_options(options: ModelOptions) -> None:
    if options.shapes:
        raise InputError("A .gguf model has no shapes to set.", "Give its context, as in --set context=4096.")
    if options.inputs:
        raise InputError("A .gguf model takes no input file.", "Give the prompt's length, as in --set prompt=2000.")
    if options.library:
        raise InputError("llama.cpp is run as a program.", "Give your llama-completion with --engine-program.")
    if options.signatures:
        raise InputError("A .gguf model has no signatures.", "Leave out --signature.")
    if options.program and not options.program.is_file():
        raise InputError(f"The engine's program {options.program} is not a file.", "Give llama-completion itself.")


class OpenedModel:
    """A model's files with their options. Without the extra `gguf` it can be run, but not estimated."""

    def __init__(self, path: Path, options: ModelOptions, parts: list[Part] | None = None) -> None:
        _check_options(options)
        self.path, self.options, self.parts = path, options, parts or read_parts(path)
        self.settings = SPECS.checked(options.settings, TITLE)
        self._inspected = functools.cache(inspect_build)
        self.hyperparameters = Hyperparameters(self.parts[0].fields)
        if not any(part.tensors for part in self.parts) or self.hyperparameters.architecture == "clip":
            raise InputError(f"{path} holds no language model.", "Give the model's own .gguf file.")

    @property
    def files(self) -> dict[str, Path]:
        """The files that go to the board, by their names in the working folder."""
        return {part.path.name: part.path for part in self.parts}

    def build(self, machine: Machine) -> LlamaBuild:
        """Returns what is known of the build that would run: the user's, or the one that this machine has."""
        program = self.options.program
        if program is None and machine.is_host:
            program = next((Path(found) for found in map(shutil.which, PROGRAMS) if found), None)
        return self._inspected(program)

    def run_settings(self, build: LlamaBuild) -> RunSettings:
        return run_settings(self.settings, self.hyperparameters.or_else("context_length", _USUAL_CONTEXT), build)

    def _dimension(self, name: str, shapes: Shapes) -> Dimension:
        if name != "context":
            raise InputError(f"A .gguf model has no open dimension named {name!r}.", "Give context.")
        if name in self.settings:
            raise InputError("The context is given by --set, and is to be searched.", "Leave out one.")
        trained = self.run_settings(LlamaBuild()).context
        return Dimension(lambda value: Sizing(settings={name: str(value)}), trained, min(trained, CELL_STEP))

    def choices(self) -> Choices:
        return Choices(SPECS.has, self._dimension, is_program=True)

    @property
    def ledger_spec(self) -> EngineLedgerSpec:
        return EngineLedgerSpec(
            name=LLAMA,
            version="",
            settings=self.settings,
            library="",
            weight_files=tuple(dict.fromkeys([*self.files, *(part.path.resolve().name for part in self.parts)])),
            prompt_tokens=self.run_settings(LlamaBuild()).prompt,
        )

    def _assumptions(self, machine: Machine, settings: RunSettings, cache_bytes: int) -> Iterator[Finding]:
        if "context" not in self.settings:
            message = (
                f"The context is the model's own, {settings.context:,} tokens, as it is by default in llama.cpp. "
                f"Its KV cache takes {size(cache_bytes)}. Give the one that you need with --set context=N."
            )
            yield Finding.of(Code.CONTEXT_ASSUMED, message)
        if machine.arch.isa.pointer_bytes == 4:
            message = "No 32-bit build of llama.cpp has been measured. Its code and vocabulary are taken as on AArch64."
            yield Finding.of(Code.ESTIMATE_UNMEASURED_ENGINE, message)
        elif machine.arch.isa.machine == "aarch64" and not machine.cpu_features and settings.repack:
            message = (
                "The target does not say whether its CPU has dot products, so the weights are taken to be repacked for "
                "them. Set `cpu_features` in its file, or have `targets check` read them from the board."
            )
            yield Finding.of(Code.ESTIMATE_UNMEASURED_ENGINE, message)

    def _how_to_measure(self) -> str:
        return shlex.join(["devprof", "flash-and-measure", str(self.path), "--set", "context=4096"])

    def _prediction(self, estimate: ModelEstimate, machine: Machine, long_prompt_bytes: int) -> Prediction:
        prediction = prediction_of(estimate, machine, self._how_to_measure)
        return replace(prediction, estimate=replace(prediction.estimate, long_prompt_bytes=long_prompt_bytes))

    def _sized(self, machine: Machine, stored: int) -> Prediction:
        from devprof.engines.llama.estimate import estimate_memory

        build = self.build(machine)
        settings, features = self.run_settings(build), frozenset((*machine.cpu_features, *machine.arch.features))
        if machine.arch.isa.machine == "aarch64" and not machine.cpu_features:
            features |= {_DOT_PRODUCT}
        memory = estimate_memory(self.parts, settings, build, machine, features)
        model_estimate = ModelEstimate(
            parts=memory.parts,
            tolerance_bytes=memory.tolerance_bytes,
            weights_bytes=stored,
            layers=(),
            requested={RowId.COMPUTE_BUFFER: memory.reserved_compute},
            findings=tuple(self._assumptions(machine, settings, memory.parts.get(RowId.KV_CACHE, 0))),
        )
        return self._prediction(model_estimate, machine, memory.long_prompt_bytes)

    def _unsized(self, machine: Machine, stored: int, reason: str) -> Prediction:
        """Returns a prediction with no RSS. It still has what a long prompt adds to a run."""
        name, build = self.hyperparameters.architecture or "the model", self.build(machine)
        unresolved = Unresolved(name=name, site=self.path.name, source="", reason=reason)
        settings, heads = self.run_settings(build), self.hyperparameters.or_else("attention.head_count", 0)
        short, long = (attention_bytes(heads, run, build) for run in (settings, settings.with_longest_prompt()))
        known = ModelEstimate({RowId.WEIGHTS_MAPPED: stored}, 0, stored, (), unresolved=(unresolved,))
        return self._prediction(known, machine, long - short)

    def estimate(self, machine: Machine) -> Prediction:
        stored = sum(part.data_bytes for part in self.parts)
        try:
            from devprof.engines.llama.weights import stored_bytes
        except ImportError:
            error = NoEstimate(
                f"Sizing a .gguf file needs devprof's extra `{_EXTRA}`, which is not installed.",
                f"Install devprof with it: {install_command(_EXTRA)}",
            )
            error.known = replace(self._unsized(machine, stored, error.message), findings=())
            raise error from None
        try:
            return self._sized(machine, stored_bytes(self.parts))
        except Unsized as error:
            return self._unsized(machine, stored, str(error))

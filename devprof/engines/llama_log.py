"""The figures that llama.cpp logs."""

import re
from typing import NamedTuple

from devprof.base.units import MIB
from devprof.engines.output_patterns import OutputPatterns
from devprof.model import RowId

# It rounds sizes to a hundredth of a MiB.
ROUNDING_BYTES = MIB // 200 + 1
# A failed allocation is no fault of the model, and is diagnosed as any program's is.
PATTERNS = OutputPatterns(
    rejection=(
        r"error loading model: (?!.*(?:allocate|bad_alloc|mmap failed)).{1,400}"
        r"|(?<=llama_init_from_model: )[KV] cache.{1,300}|error while handling argument.{1,300}"
        r"|prompt is too long.{1,100}"
    ),
    rejection_hint="Check the model and the settings. A newer build of llama.cpp may know the model.",
)

_ROW_OF_BUFFER = {
    "model": RowId.WEIGHTS_COPIED,
    "KV": RowId.KV_CACHE,
    "RS": RowId.KV_CACHE,
    "output": RowId.INPUTS_AND_OUTPUTS,
    "compute": RowId.COMPUTE_BUFFER,
}
_BUFFER = re.compile(rf" (\w+) +({'|'.join(_ROW_OF_BUFFER)}) buffer size = +(\d{{1,9}}\.\d+) MiB")
# A dry run may load the model first, to see what fits. Only the last loading is real.
_LOADING = "llama_model_loader: loaded meta data"
_PROMPT = re.compile(r"prompt eval time = +(\d{1,12}\.\d+) ms / +(\d{1,9}) tokens")
_GENERATION = re.compile(r"\w: +eval time = +(\d{1,12}\.\d+) ms")
_TEXT = re.compile(r"generate: n_ctx[^\n]*\n(.*?)(?:\n[^\n]*_print: |\Z)", re.DOTALL)
_LOG_LINE = re.compile(r"\d+\.\d\d\.\d{3}\.\d{3} [A-Z] .*\n?")


class AnnouncedBuffer(NamedTuple):
    """A buffer on the heap whose size llama.cpp logs, with its row of the ledger."""

    row: RowId
    bytes: int


class LlamaLog(NamedTuple):
    """The figures of one run. `seconds` are for the prompt and the `text` that it generated, without loading."""

    buffers: tuple[AnnouncedBuffer, ...]
    prompt_tokens: int | None
    seconds: float | None
    text: str | None


def read_llama_log(output: str) -> LlamaLog:
    """Returns the figures in a run's output. One that it did not log is None, or empty."""
    last_loading = output[max(0, output.rfind(_LOADING)) :]
    buffers = tuple(
        AnnouncedBuffer(_ROW_OF_BUFFER[kind], round(float(mebibytes) * MIB))
        for place, kind, mebibytes in _BUFFER.findall(last_loading)
        if not place.endswith("_Mapped") and float(mebibytes)
    )
    prompt, generation, text = _PROMPT.search(output), _GENERATION.search(output), _TEXT.search(output)
    return LlamaLog(
        buffers,
        prompt_tokens=int(prompt[2]) if prompt else None,
        seconds=(float(prompt[1]) + float(generation[1])) / 1000 if prompt and generation else None,
        text=_LOG_LINE.sub("", text[1]).strip() if text else None,
    )

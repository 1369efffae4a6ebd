"""The memory of attention's mask and scores, which grows with the prompt in any architecture."""

from devprof.engines.llama.build import LlamaBuild
from devprof.engines.llama.settings import RunSettings

FLOAT_BYTES = 4
# Without flash attention, each head has a score for each token in float32, and a copy in float16.
_SCORES_PER_HEAD = 1.5


def attention_bytes(heads: int, settings: RunSettings, build: LlamaBuild) -> int:
    """Returns the bytes that the last batch of the prompt writes to attend to all its tokens."""
    floats = 0.5 if build.is_recent else 1.5
    if not settings.flash_attention:
        floats = 2 + _SCORES_PER_HEAD * heads
    # The scores of the first batch lie partly where other work has been.
    return round(FLOAT_BYTES * floats * settings.batch * (settings.prompt - settings.batch / 3))

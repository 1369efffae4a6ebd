"""The settings of a run of llama.cpp, with those that the user left out filled in as llama.cpp does."""

from collections.abc import Mapping
from typing import NamedTuple

from devprof.engines.llama.build import LlamaBuild
from devprof.engines.model_file.settings import SettingSpec, SettingSpecs
from devprof.errors import InputError

TITLE = "llama.cpp"
# The KV cache grows in steps of so many tokens.
CELL_STEP = 256
GENERATED_TOKENS = 16
# The prompt leaves room in the context for those, and for the tokens that llama.cpp adds and keeps free.
_RESERVED_TOKENS = GENERATED_TOKENS + 8
_LEAST_CONTEXT, _MOST_TOKENS = 64, 1 << 24
_USUAL_UBATCH = 512
_SWITCH = ("false", "true")
_FLOAT_TYPES = ("f16", "f32", "bf16")

SPECS = SettingSpecs(
    {
        "context": SettingSpec("count", limits=(_LEAST_CONTEXT, _MOST_TOKENS)),
        "prompt": SettingSpec("count", limits=(1, _MOST_TOKENS)),
        "ubatch": SettingSpec("count", limits=(1, 1 << 16)),
        "cache_type": SettingSpec("choice", "f16", (*_FLOAT_TYPES, "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl")),
        "flash_attention": SettingSpec("switch", choices=_SWITCH),
        "mmap": SettingSpec("switch", "true", _SWITCH),
        "repack": SettingSpec("switch", "true", _SWITCH),
        "swa_full": SettingSpec("switch", "false", _SWITCH),
    },
    has_runner=False,
)


class RunSettings(NamedTuple):
    """Every setting of a run. `context`, `prompt` and `ubatch` are in tokens."""

    context: int
    prompt: int
    ubatch: int
    cache_type: str
    flash_attention: bool
    mmap: bool
    repack: bool
    swa_full: bool

    @property
    def batch(self) -> int:
        """The tokens of the prompt that are worked on at once."""
        return min(self.prompt, self.ubatch)

    def with_longest_prompt(self) -> "RunSettings":
        return self._replace(prompt=self.context - _RESERVED_TOKENS)


def run_settings(given: Mapping[str, str], trained_context: int, build: LlamaBuild) -> RunSettings:
    """Fills in checked settings. By default the prompt fills one batch, and the context is the model's own."""
    context = int(given.get("context", max(_LEAST_CONTEXT, trained_context)))
    ubatch, cache_type = min(context, int(given.get("ubatch", _USUAL_UBATCH))), given.get("cache_type", "f16")
    needs_flash_attention = cache_type not in _FLOAT_TYPES
    is_on = {key: value == "true" for key, value in given.items()}
    settings = RunSettings(
        context=context,
        prompt=min(int(given.get("prompt", max(ubatch, _USUAL_UBATCH))), context - _RESERVED_TOKENS),
        ubatch=ubatch,
        cache_type=cache_type,
        flash_attention=is_on.get("flash_attention", needs_flash_attention or not build.is_old),
        mmap=is_on.get("mmap", True),
        repack=is_on.get("repack", True),
        swa_full=is_on.get("swa_full", False),
    )
    if needs_flash_attention and not settings.flash_attention:
        raise InputError(f"A KV cache of {cache_type} needs flash attention.", "Leave out flash_attention=false.")
    if int(given.get("prompt", 0)) > context:
        message = f"A prompt of {int(given['prompt']):,} tokens does not fit in a context of {context:,}."
        raise InputError(message, "Raise it with --set context=N.")
    return settings

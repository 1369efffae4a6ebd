"""The sizes of a language model, and what each of its layers remembers of past tokens."""

from collections.abc import Mapping
from typing import NamedTuple

from devprof.engines.llama.header import MOST_LAYERS, Field, Strings


class Unsized(Exception):
    """The header does not give the model's memory. The text says why, as a clause."""


class _Architecture(NamedTuple):
    """What llama.cpp knows of an architecture that its files need not say.

    Of each `period` layers, all but the last have a sliding window. Only the first `cached_layers` have a KV cache.
    """

    period: int = 0
    window: int = 0
    cached_layers: int | None = None


# Every layer attends to the whole context. llama.cpp ignores the window that some of these files name.
_PLAIN = """
    apertus arcee baichuan bitnet bloom chatglm command-r ernie4_5 exaone falcon gemma glm4 gpt2 gptneox granite
    granitemoe hunyuan-dense internlm2 llama minicpm mistral3 mpt nemotron olmo olmoe phi2 phi3 phimoe qwen2 qwen2moe
    qwen2vl qwen3 qwen3moe qwen3vl qwen3vlmoe seed_oss smollm3 stablelm starcoder starcoder2
"""
_CONVOLUTIONAL, _LINEAR_ATTENTION = ("lfm2", "lfm2moe"), ("qwen35", "qwen35moe")
_ARCHITECTURES = {
    **dict.fromkeys((*_PLAIN.split(), *_CONVOLUTIONAL, *_LINEAR_ATTENTION), _Architecture()),
    "cohere2": _Architecture(period=4),
    "gemma2": _Architecture(period=2, window=4096),
    "gemma3": _Architecture(period=6),
    "gemma3n": _Architecture(period=5, cached_layers=20),
    "gemma4": _Architecture(period=6),
    "gpt-oss": _Architecture(period=2),
    "olmo2": _Architecture(period=4),
}


class Attention(NamedTuple):
    """A layer of attention. The widths are for one token, over all heads; a layer that `shares` a cache has none."""

    heads: int
    query_width: int
    key_width: int
    value_width: int
    window: int | None = None
    shares: bool = False


class Recurrence(NamedTuple):
    """A layer that keeps a state of fixed size in place of a KV cache. `width` is that of one token inside it."""

    state_elements: int
    width: int


class Hyperparameters:
    """The header's figures, by their keys without the architecture's prefix."""

    def __init__(self, fields: Mapping[str, Field]) -> None:
        self._fields, self.architecture = fields, str(fields.get("general.architecture", ""))

    def _field(self, key: str) -> Field:
        return self._fields.get(f"{self.architecture}.{key}")

    def number(self, key: str, default: int | None = None, layer: int | None = None) -> int:
        """Returns a figure. Of one that differs by layer, it is that of `layer`, or else the largest."""
        value = self._field(key)
        if isinstance(value, tuple) and len(value) > (layer or 0):
            value = max(value) if layer is None else value[layer]
        if isinstance(value, int) and value >= 0:
            return value
        if value is None and default is not None:
            return default
        raise Unsized(f"the header has no usable {self.architecture}.{key}")

    def or_else(self, key: str, default: int) -> int:
        """Returns a figure, or the default if the header has no usable one."""
        try:
            return self.number(key)
        except Unsized:
            return default

    def strings(self, key: str) -> Strings:
        """Returns a list of the tokenizer's, which is empty if the file lacks it."""
        value = self._fields.get(f"tokenizer.ggml.{key}")
        return value if isinstance(value, Strings) else Strings(b"", 0)

    def special_token(self) -> bytes | None:
        """Returns the text of the token that begins or ends a document."""
        tokens = self.strings("tokens")
        indexes = (self._fields.get(f"tokenizer.ggml.{name}_token_id") for name in ("bos", "eos"))
        return next((tokens.at(i) for i in indexes if isinstance(i, int) and 0 <= i < len(tokens)), None)

    @property
    def layer_count(self) -> int:
        """The layers that run. Those that only guess further tokens are not loaded."""
        return self.number("block_count") - self.number("nextn_predict_layers", 0)

    def _window(self, layer: int, known: _Architecture) -> int | None:
        window, pattern = self.number("attention.sliding_window", known.window), "attention.sliding_window_pattern"
        if not known.period or not window:
            return None
        if isinstance(self._field(pattern), tuple):
            return window if self.number(pattern, layer=layer) else None
        period = self.number(pattern, known.period)
        return window if not period or (layer + 1) % period else None

    def _attention(self, layer: int, known: _Architecture) -> Attention:
        heads = self.number("attention.head_count", layer=layer)
        kv_heads = self.number("attention.head_count_kv", heads, layer)
        usual_size = self.number("embedding_length") // max(1, heads)
        key_size, value_size = (self.number(f"attention.{part}_length", usual_size) for part in ("key", "value"))
        if window := self._window(layer, known):
            key_size = self.number("attention.key_length_swa", key_size)
            value_size = self.number("attention.value_length_swa", value_size)
        cached = known.cached_layers or self.layer_count - self.number("attention.shared_kv_layers", 0)
        return Attention(heads, heads * key_size, kv_heads * key_size, kv_heads * value_size, window, layer >= cached)

    def _is_linear_attention(self, layer: int) -> bool:
        by_interval = (layer + 1) % max(1, self.number("full_attention_interval", 4))
        return (
            self.architecture in _LINEAR_ATTENTION and self.number("attention.recurrent_layers", by_interval, layer) > 0
        )

    def _layer(self, layer: int, known: _Architecture) -> Attention | Recurrence:
        if self.architecture in _CONVOLUTIONAL and not self.number("attention.head_count_kv", layer=layer):
            width = self.number("embedding_length")
            return Recurrence(width * (self.number("shortconv.l_cache") - 1), width)
        if self._is_linear_attention(layer):
            inner, state = self.number("ssm.inner_size"), self.number("ssm.state_size")
            channels = inner + 2 * self.number("ssm.group_count") * state
            return Recurrence((self.number("ssm.conv_kernel") - 1) * channels + inner * state, channels)
        return self._attention(layer, known)

    def layers(self) -> list[Attention | Recurrence]:
        """Returns each layer's memory of past tokens. Raises Unsized for an architecture that devprof does not know."""
        known = _ARCHITECTURES.get(self.architecture)
        if known is None:
            raise Unsized(f"devprof does not know what the architecture {self.architecture!r} keeps of past tokens")
        if not 0 < self.layer_count <= MOST_LAYERS:
            raise Unsized(f"the header has no usable {self.architecture}.block_count")
        return [self._layer(layer, known) for layer in range(self.layer_count)]

"""Predicts the resident memory of llama.cpp on a model, from the header alone."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from devprof.base.units import KIB, MIB, round_up
from devprof.engines.interface import Machine
from devprof.engines.llama.attention import FLOAT_BYTES, attention_bytes
from devprof.engines.llama.build import LlamaBuild
from devprof.engines.llama.header import Part
from devprof.engines.llama.hyperparameters import Attention, Hyperparameters, Recurrence
from devprof.engines.llama.settings import CELL_STEP, RunSettings
from devprof.engines.llama.weights import place_weights, row_bytes
from devprof.model import RowId

# What a release of the makers takes with a model of no size, on a 64-bit system.
_EMPTY = {RowId.ENGINE_CODE: 9 * MIB, RowId.LIBRARIES: 5632 * KIB, RowId.ENGINE_STATE: 5 * MIB}
_OF_OLD_BUILD = {RowId.ENGINE_STATE: 10 * MIB}
_OF_LINKED_BLAS = {RowId.LIBRARIES: 6 * MIB}
# BLAS takes over a product from so many tokens at once. It then wants each matrix as float32.
_LEAST_BATCH_FOR_BLAS = 32
_OF_WORKING_BLAS = {RowId.LIBRARIES: 10 * MIB, RowId.KERNEL_SCRATCH: 4 * MIB}
_STATE_PER_THREAD = 192 * KIB
# For each token and each merge: the tokenizer's tables, and what glibc keeps of the header once that is freed.
_VOCABULARY_BYTES = {RowId.VOCABULARY: (150, 95), RowId.FREED_AFTER_LOADING: (35, 60)}

# The floats that one token of a batch has in use, as multiples of a layer's widths. The largest kind of work counts.
_GATED_FEED_FORWARD, _PLAIN_FEED_FORWARD, _EXPERT_OUTPUT, _MIXING, _RESIDUAL = 3.25, 1.3, 1.2, 2.7, 3.2

# Each row may be off by a share of itself. How much freed memory is used again is a matter of chance.
_TOLERANCE_SHARE, _SHARES_OF_ROWS = 0.01, {RowId.COMPUTE_BUFFER: 0.25, RowId.FREED_AFTER_LOADING: 0.4}
_TOLERANCE_OF_KNOWN_BUILD, _TOLERANCE_OF_ANY_BUILD = 6 * MIB, 24 * MIB


class LlamaEstimate(NamedTuple):
    """The bytes of each row at the peak of RSS.

    `reserved_compute` is the size of the compute buffer, of which little is ever written. A prompt that fills the
    context adds up to `long_prompt_bytes`.
    """

    parts: dict[RowId, int]
    tolerance_bytes: int
    reserved_compute: int
    long_prompt_bytes: int


def _cells(layer: Attention, settings: RunSettings) -> int:
    """Returns the tokens that a layer's KV cache has room for."""
    if layer.window is None or settings.swa_full:
        return round_up(settings.context, CELL_STEP)
    return round_up(min(settings.context, layer.window + settings.ubatch), CELL_STEP)


def cache_bytes(layer: Attention | Recurrence, settings: RunSettings) -> int:
    """Returns the bytes that a layer keeps of past tokens. llama.cpp clears them all at the start."""
    if isinstance(layer, Recurrence):
        return FLOAT_BYTES * layer.state_elements
    if layer.shares:
        return 0
    return _cells(layer, settings) * row_bytes(settings.cache_type, layer.key_width + layer.value_width)


def _feed_forward_floats(parts: Sequence[Part], model: Hyperparameters) -> float:
    shapes = {tensor.name.split(".", 2)[-1]: tensor.shape for part in parts for tensor in part.tensors}
    width = model.number("feed_forward_length", 0) if "ffn_up.weight" in shapes else 0
    is_gated = "ffn_gate.weight" in shapes or shapes.get("ffn_up.weight", (0,))[-1] > width
    dense = width * (_GATED_FEED_FORWARD if is_gated else _PLAIN_FEED_FORWARD)
    expert, shared = (
        _GATED_FEED_FORWARD * shapes.get(f"ffn_down_{kind}.weight", (0,))[0] for kind in ("exps", "shexp")
    )
    expert = max(expert, _EXPERT_OUTPUT * model.number("embedding_length"))
    return max(dense, shared, model.number("expert_used_count", 0) * expert)


def _floats_per_token(parts: Sequence[Part], model: Hyperparameters) -> float:
    """Returns the floats of the compute buffer, and of the kernels' scratch, that each token of a batch writes to."""
    mixing = max(layer.query_width if isinstance(layer, Attention) else layer.width for layer in model.layers())
    return max(_feed_forward_floats(parts, model), _MIXING * mixing) + _RESIDUAL * model.number("embedding_length")


def _reserved_compute(model: Hyperparameters, settings: RunSettings, per_token: float) -> int:
    """Returns the size of the compute buffer, which is planned for the logits of every token in a batch."""
    logits = len(model.strings("tokens")) + model.number("embedding_length")
    scores = settings.context * (1.5 if settings.flash_attention else 1 + model.number("attention.head_count"))
    return round(FLOAT_BYTES * settings.ubatch * max(logits, per_token + scores))


def _engine_parts(build: LlamaBuild, machine: Machine) -> Counter[RowId]:
    parts = Counter(_EMPTY)
    parts[RowId.ENGINE_STATE] += machine.threads * _STATE_PER_THREAD
    if build.is_old:
        parts.update(_OF_OLD_BUILD)
    if build.uses_blas:
        parts.update(_OF_LINKED_BLAS)
    return parts


def _vocabulary_parts(model: Hyperparameters) -> dict[RowId, int]:
    tokens, merges = len(model.strings("tokens")), len(model.strings("merges"))
    return {row: tokens * of_token + merges * of_merge for row, (of_token, of_merge) in _VOCABULARY_BYTES.items()}


def estimate_memory(
    parts: Sequence[Part], settings: RunSettings, build: LlamaBuild, machine: Machine, cpu_features: frozenset[str]
) -> LlamaEstimate:
    """Returns the memory of a run on a CPU with these features. Raises Unsized if the header does not give it."""
    model = Hyperparameters(parts[0].fields)
    per_token, heads = _floats_per_token(parts, model), model.number("attention.head_count")
    weights = place_weights(parts, model.layer_count, cpu_features - build.lacks if settings.repack else ())
    loaded = _engine_parts(build, machine)
    loaded.update(_vocabulary_parts(model))
    loaded[RowId.WEIGHTS_COPIED] = weights.repacked + (0 if settings.mmap else weights.plain)

    def running(run: RunSettings) -> Counter[RowId]:
        rows = Counter({**loaded, RowId.WEIGHTS_MAPPED: weights.mapped if run.mmap else 0})
        rows[RowId.KV_CACHE] = sum(cache_bytes(layer, run) for layer in model.layers())
        rows[RowId.COMPUTE_BUFFER] = round(FLOAT_BYTES * run.batch * per_token) + attention_bytes(heads, run, build)
        rows[RowId.INPUTS_AND_OUTPUTS] = FLOAT_BYTES * len(model.strings("tokens"))
        if build.uses_blas and run.batch >= _LEAST_BATCH_FOR_BLAS:
            rows.update(_OF_WORKING_BLAS)
            rows[RowId.KERNEL_SCRATCH] += FLOAT_BYTES * weights.largest_matrix_elements
        return rows

    loading = Counter({**loaded, RowId.WEIGHTS_MAPPED: weights.files if settings.mmap else 0})
    if not settings.mmap and not build.is_recent:
        # Each tensor is read into a buffer before it is repacked. Recent builds do that while little else is loaded.
        loading[RowId.KERNEL_SCRATCH] = weights.largest_repacked
    peak = max(running(settings), loading, key=Counter.total)
    of_build = _TOLERANCE_OF_KNOWN_BUILD if build.is_known else _TOLERANCE_OF_ANY_BUILD
    of_rows = sum(_SHARES_OF_ROWS.get(row, _TOLERANCE_SHARE) * size for row, size in peak.items())
    return LlamaEstimate(
        parts=dict(peak),
        tolerance_bytes=round(of_build + of_rows),
        reserved_compute=max(peak[RowId.COMPUTE_BUFFER], _reserved_compute(model, settings, per_token)),
        long_prompt_bytes=max(0, running(settings.with_longest_prompt()).total() - peak.total()),
    )

"""The estimate of GGUF models. test_real.py holds the same arithmetic against llama.cpp itself."""

import subprocess
import sys

import pytest
from support.cli import refusal
from support.gguf_models import Type, write_gguf
from support.programs import MIB

from devprof import api
from devprof.engines.llama.build import inspect_build
from devprof.model import Code, RowId

# Two layers, each with one head of 32 keys and 32 values in float16.
CELL = 2 * 64 * 2
# A layer has 64 x (64 + 32 + 32 + 64 + 3 x 128) weights, and Q4_0 takes 18 bytes for 32.
MATRICES = 2 * 64 * 576 * 18 // 32
EMBEDDINGS = 512 * 64 * 34 // 32


@pytest.fixture
def model(tmp_path):
    return lambda **design: write_gguf(tmp_path / "m.gguf", sparse=True, **design)


def estimate(path, target="raspberry-pi-5", budget=None, **settings):
    (result,) = api.estimate(path, target, settings=settings, budget=budget).results
    return result


def row(result, id):
    return sum(part.bytes for part in result.estimate.rss_parts if part.id is id)


@pytest.mark.parametrize(
    ("settings", "cache"),
    [
        ({}, 2048 * CELL),
        ({"context": 1000}, 1024 * CELL),
        ({"cache_type": "Q8_0"}, 2048 * CELL // 2 * 34 // 32),
        ({"cache_type": "f32"}, 2048 * CELL * 2),
    ],
)
def test_the_cache_follows_the_context_and_its_type(model, settings, cache):
    result = estimate(model(), **settings)
    assert row(result, RowId.KV_CACHE) == cache
    assert result.has(Code.CONTEXT_ASSUMED) == ("context" not in settings)


def test_a_sliding_layer_keeps_its_window_and_a_batch(model):
    path = model(architecture="gemma3", layers=6, context=8192, keys={"attention.sliding_window": 300})
    assert row(estimate(path), RowId.KV_CACHE) == (5 * 1024 + 8192) * CELL // 2
    assert row(estimate(path, ubatch=128), RowId.KV_CACHE) == (5 * 512 + 8192) * CELL // 2
    assert row(estimate(path, swa_full=True), RowId.KV_CACHE) == 6 * 8192 * CELL // 2


def test_a_window_that_llama_cpp_ignores_saves_nothing(model):
    assert (
        row(estimate(model(architecture="phi3", keys={"attention.sliding_window": 64})), RowId.KV_CACHE) == 2048 * CELL
    )


@pytest.mark.parametrize(
    ("target", "settings", "copied"),
    [
        ("raspberry-pi-4", {}, 0),
        ("raspberry-pi-5", {}, MATRICES + EMBEDDINGS),
        ("raspberry-pi-5", {"repack": False}, 0),
        ("aarch64-neon-user", {}, MATRICES + EMBEDDINGS),
    ],
)
def test_the_cpu_decides_what_is_repacked(model, target, settings, copied):
    result = estimate(model(), target, **settings)
    assert row(result, RowId.WEIGHTS_COPIED) == copied
    assert result.has(Code.ESTIMATE_UNMEASURED_ENGINE) == (target == "aarch64-neon-user")


def test_another_virtual_cpu_does_not_inherit_the_features(model, tmp_path):
    (tmp_path / "a76.toml").write_text('extends = "aarch64-neon"\n[virtual]\ncpu = "cortex-a76"\n')
    assert row(estimate(model(), "aarch64-neon"), RowId.WEIGHTS_COPIED) == 0
    assert row(estimate(model(), tmp_path / "a76.toml"), RowId.WEIGHTS_COPIED) > MATRICES


@pytest.mark.parametrize("typed", ['"ASIMDDP"', '"fp asimd asimddp"', '"neon", "dotprod"'])
def test_features_count_however_they_are_typed(model, tmp_path, typed):
    (tmp_path / "board.toml").write_text(f'extends = "raspberry-pi-4"\ncpu_features = [{typed}]\n')
    assert row(estimate(model(), tmp_path / "board.toml"), RowId.WEIGHTS_COPIED) == MATRICES + EMBEDDINGS


def test_without_a_mapping_each_weight_is_read_once(model):
    result = estimate(model(tied=False), mmap=False)
    assert (row(result, RowId.WEIGHTS_MAPPED), row(result, RowId.WEIGHTS_COPIED)) == (0, result.estimate.weights_bytes)


def test_a_model_of_40_gb(model):
    sizes = {"layers": 80, "width": 8192, "feed_forward": 28672, "heads": 64, "kv_heads": 8, "head_size": 128}
    path = model(**sizes, type=Type.Q4_K)
    result = estimate(path, "jetson-orin-nano", context=4096)
    assert 38e9 < result.estimate.weights_bytes < path.stat().st_size
    assert (result.fit.verdict, row(result, RowId.KV_CACHE)) == ("does-not-fit", 1280 * MIB)


@pytest.mark.parametrize("design", [{"architecture": "rwkv7"}, {"keys": {"attention.head_count": [2]}}])
def test_a_model_that_cannot_be_sized_never_passes(model, design):
    result = estimate(model(**design), budget="1GiB")
    assert result.has(Code.ESTIMATE_UNRESOLVED) and result.estimate.rss_bytes is None
    assert (result.fit.verdict, result.exit_code) == ("unknown", 1)
    assert result.estimate.long_prompt_bytes > MIB


def test_a_verdict_allows_for_a_prompt_that_fills_the_context(model):
    path, settings = model(context=65536), {"flash_attention": False}
    short, long = (estimate(path, **settings, **prompt).estimate for prompt in ({}, {"prompt": 65536}))
    assert short.rss_bytes + short.long_prompt_bytes == long.rss_bytes > 5 * short.rss_bytes
    between = estimate(path, budget=3 * short.rss_bytes, **settings)
    assert (between.fit.verdict, between.exit_code) == ("unknown", 1)
    assert estimate(path, budget=2 * long.rss_bytes, **settings).fit.verdict == "fits"
    assert estimate(path, "raspberry-pi-zero-2w", **settings).fit.verdict == "unknown"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--set context=4k", "context cannot be '4k'"),
        ("--set contxt=512", "no setting 'contxt'"),
        ("--set malloc_mmap_threshold=64KiB", "no setting"),
        ("--shape length=128", "no shapes"),
        ("--signature serve", "no signatures"),
    ],
)
def test_a_wrong_option_is_refused(model, words, cause):
    assert cause in refusal("estimate", model(), *words.split()).message


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"cache_type": "q8_0", "flash_attention": False}, "needs flash attention"),
        ({"context": 512, "prompt": 600}, "does not fit in a context"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(model, settings, cause):
    assert cause in estimate(model(), **settings).error.message


def test_without_the_extra_it_says_what_to_install(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "devprof.engines.llama.weights", None)
    assert "[gguf]" in estimate(model()).error.hint


@pytest.mark.compiler
@pytest.mark.parametrize("compiler", ["gcc -O2", "gcc -O0", "aarch64-linux-gnu-gcc -O2"])
def test_a_build_shows_the_kernels_that_it_lacks(tmp_path, compiler):
    (tmp_path / "cpu.c").write_text(
        "int ggml_cpu_has_avx2(void) { return 1; } int ggml_cpu_has_dotprod(void) { return 0; }"
    )
    (tmp_path / "main.c").write_text("int ggml_cpu_has_avx2(void); int main(void) { return ggml_cpu_has_avx2(); }")
    for words in ("-shared -fPIC cpu.c -o libggml-cpu.so", "main.c -L. -lggml-cpu -o linked", "main.c cpu.c -o whole"):
        subprocess.run([*compiler.split(), *words.split()], cwd=tmp_path, check=True)
    assert inspect_build(tmp_path / "linked").lacks == {"asimddp"}
    (tmp_path / "libggml-cpu.so").unlink()
    assert inspect_build(tmp_path / "whole").lacks == {"asimddp"}

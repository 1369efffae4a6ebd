"""GGUF models on a real llama.cpp, against its own log and against runs without devprof."""

import os
import subprocess

import pytest
from support.cli import codes, finding, ledger, measure, one, sizes
from support.gguf_models import Design, Type, write_gguf
from support.programs import MIB
from support.systems import conda_environment

from devprof import api

pytestmark = pytest.mark.engine

WIDE = Design(width=256, feed_forward=1024, heads=4, kv_heads=4, head_size=64, tokens=20_000, context=32768)
SSM = {"conv_kernel": 4, "inner_size": 512, "state_size": 128, "time_step_rank": 4, "group_count": 4}
FAMILIES = {
    "gemma3": {"layers": 6, "keys": {"attention.sliding_window": 300}},
    "gemma4": {
        "layers": 4,
        "keys": {
            "attention.sliding_window": 300,
            "attention.sliding_window_pattern": [True, False, True, False],
            "attention.shared_kv_layers": 2,
            "attention.key_length_swa": 32,
            "attention.value_length_swa": 32,
            "embedding_length_per_layer_input": 32,
        },
    },
    "gpt2": {"context": 4096},
    "lfm2": {"recurrent": (0,), "keys": {"shortconv.l_cache": 3}},
    "qwen35": {
        "layers": 4,
        "recurrent": (0, 1, 2),
        "keys": {"rope.dimension_sections": [11, 11, 10, 0], **{f"ssm.{key}": value for key, value in SSM.items()}},
    },
    "qwen3moe": {"experts": 4, "experts_used": 2, "feed_forward": 256, "type": Type.Q4_K},
}


@pytest.fixture(scope="module")
def llama():
    return conda_environment("llama-9222", "llama.cpp=9222=cpu*") / "bin/llama-completion"


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("gguf") / "wide.gguf", WIDE)


def unprofiled_rss(program, result, folder, prompt_tokens=512):
    """Runs llama.cpp alone with a measurement's flags, and returns the kernel's peak RSS."""
    (folder / "input.txt").write_text("<s>" * prompt_tokens)
    words = ["/usr/bin/time", "-f", "\n%M", program, *result["run"]["arguments"]]
    done = subprocess.run(words, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    return int(done.stderr.split()[-1]) << 10


def options(llama, here, **settings):
    words = ["--engine-program", llama, "-t", here, "--threads", 1]
    return words + [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


def test_the_log_the_estimate_and_the_kernel_agree(llama, wide, here):
    result = measure(wide, *options(llama, here))
    truth, rows, cache = unprofiled_rss(llama, result, wide.parent), ledger(result), 32768 * 2 * 512 * 2
    assert abs(result["job"]["rss_bytes"] - truth) < 0.03 * truth
    assert abs(result["estimate"]["rss_bytes"] - truth) < result["estimate"]["tolerance_bytes"] < 0.15 * truth
    assert {sizes(result, witness)["KV cache"] for witness in ("estimated", "announced", "measured")} == {cache}
    assert rows["KV cache"] == cache and abs(rows["weights mapped"] - wide.stat().st_size) < MIB
    assert 4 * MIB < rows["compute buffer"] < sizes(result, "measured")["compute buffer"] / 2
    assert 2 * MIB < rows["vocabulary"] < 4 * MIB and rows.get("other heap", 0) < MIB
    assert result["engine"]["statistics"]["prompt_tokens"] >= 512 and "--offline" in result["run"]["arguments"]
    assert result["engine"]["version"] != "unknown" and result["fit"]["verdict"] == "fits"
    assert not codes(result) & {"log-differs", "prediction-off", "prompt-not-run"}


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_has_the_cache_that_llama_cpp_gives_it(llama, tmp_path, family):
    path = write_gguf(tmp_path / "m.gguf", WIDE, architecture=family, tokens=512, **FAMILIES[family])
    words = [
        llama,
        "-m",
        path,
        "-c",
        "4000",
        "-ctk",
        "q8_0",
        "-ctv",
        "q8_0",
        "-p",
        "a",
        "-n",
        "1",
        "-t",
        "1",
        "-lv",
        "4",
    ]
    log = subprocess.run([*words, "--offline", "-no-cnv", "-fit", "off"], stdin=subprocess.DEVNULL, capture_output=True)
    lines = [line.split() for line in log.stderr.splitlines() if b" KV buffer" in line or b" RS buffer" in line]
    (result,) = api.estimate(path, settings={"context": 4000, "cache_type": "q8_0"}).results
    cache = next(buffer.estimated_bytes for buffer in result.buffers if buffer.name == "KV cache")
    assert lines and cache / MIB == pytest.approx(sum(float(line[-2]) for line in lines), abs=0.011)


def test_split_files_run_on_the_llama_cpp_that_is_installed(llama, tmp_path, here):
    first = write_gguf(tmp_path / "m.gguf", WIDE, tensors_per_file=12)
    last, path = first.with_name("m-00002-of-00002.gguf"), f"{os.environ['PATH']}:{llama.parent}"
    result = measure(last, "-t", here, "--threads", 1, "--set", "context=256", "--set", "mmap=off", env={"PATH": path})
    assert "weights mapped" not in ledger(result) and "log-differs" not in codes(result)
    assert ledger(result)["weights copied or repacked"] == pytest.approx(result["estimate"]["weights_bytes"], rel=0.01)


def test_a_model_that_llama_cpp_rejects_is_refused_with_its_reason(llama, tmp_path, here):
    result = measure(write_gguf(tmp_path / "m.gguf", architecture="mystery"), *options(llama, here), code=2)
    assert "unknown model architecture" in result["error"]["message"] and result["fit"]["verdict"] == "unknown"


@pytest.mark.matrix
def test_the_largest_context_fits_and_a_third_more_does_not(llama, tmp_path, here):
    path, budget = write_gguf(tmp_path / "m.gguf", WIDE, layers=8, feed_forward=256), ("--budget", "320MiB")
    largest = one("estimate", path, *options(llama, here), *budget, "--largest", "context")["largest"]
    assert largest["limited_by"] == "memory"
    assert (
        measure(path, *options(llama, here, context=largest["value"]), *budget, code=None)["fit"]["verdict"] == "fits"
    )
    larger = measure(path, *options(llama, here, context=int(1.3 * largest["value"])), *budget, code=1)
    assert larger["fit"]["verdict"] != "fits"


@pytest.mark.matrix
def test_a_long_prompt_adds_no_more_than_is_allowed_for(llama, wide, here):
    result = measure(wide, *options(llama, here, context=4096, flash_attention="off"))
    added = unprofiled_rss(llama, result, wide.parent, 4070) - unprofiled_rss(llama, result, wide.parent)
    assert added < finding(result, "long-prompt")["bytes"] + result["estimate"]["tolerance_bytes"] < 2.5 * added


@pytest.mark.matrix
def test_shrink_hands_over_flags_that_save_and_only_offers_a_rounded_cache(llama, wide, here, tmp_path):
    result = one("shrink", wide, *options(llama, here), "--max-slowdown", "900%", "--out", tmp_path / "out")
    shrink, before = result["shrink"], result["shrink"]["before"]["rss_bytes"]
    assert "cache_type" not in shrink["settings"] and shrink["output_change"] is None
    offer = next(offer for offer in shrink["offers"] if offer["name"] == "cache-q8_0")
    assert offer["bytes"] == pytest.approx(64 * MIB * 15 / 32, rel=0.15)
    saved = before - unprofiled_rss(llama, result, wide.parent)
    assert saved > 4 * MIB and saved == pytest.approx(before - shrink["after"]["rss_bytes"], abs=3 * MIB)
    script = [f"{shrink['folder']}/settings.sh", "--offline", "-no-cnv", "-p", "a", "-n", "1"]
    path = {"PATH": f"{os.environ['PATH']}:{llama.parent}"}
    subprocess.run(script, cwd=wide.parent, env=path, stdin=subprocess.DEVNULL, capture_output=True, check=True)

"""The flags for each kind of build, the prompt, and the reading of the log."""

import pytest
from support.cli import codes, measure
from support.gguf_models import write_gguf

from devprof.engines.llama.build import LlamaBuild
from devprof.engines.llama.command import Help, memory_arguments, prompt_of, run_arguments
from devprof.engines.llama.header import read_parts
from devprof.engines.llama.hyperparameters import Hyperparameters
from devprof.engines.llama.settings import run_settings
from devprof.engines.llama_log import read_llama_log
from devprof.errors import InputError
from devprof.model import RowId

COMMON = "-m,  --model F\n-c,  --ctx-size N\n--offline\n"
OLD = (
    COMMON
    + "--no-display-prompt\n-fa, --flash-attn  a switch\n--no-mmap  slower than --no-repack\n-lv, --verbosity N\n"
)
NEW = (
    COMMON + "--display-prompt, --no-display-prompt\n-fa, --flash-attn [on|off|auto]\n--repack, -nr, --no-repack\n"
    "-lm, --load-mode MODE  replaces --no-mmap\n-lv, --verbosity N\n      - 4: more\n-dev, --device <list>\n"
)


def flags(text, **given):
    return " ".join(memory_arguments(run_settings(given, 2048, LlamaBuild()), Help(text, "llama")))


def test_each_build_gets_its_own_spelling():
    usual = "--ctx-size 2048 --ubatch-size 512"
    assert flags(OLD, mmap="false") == f"{usual} --flash-attn --no-mmap"
    assert flags(NEW, mmap="false") == f"{usual} --load-mode none"
    assert flags(OLD, flash_attention="false") == usual
    assert flags(NEW, flash_attention="false", repack="false") == f"{usual} --flash-attn off --no-repack"
    with pytest.raises(InputError, match="no flag for repack=false"):
        flags(OLD, repack="false")


def test_a_run_is_offline_and_on_the_cpu():
    old, new = (" ".join(run_arguments(Help(text, "llama"), 2, until_stopped=False)) for text in (OLD, NEW))
    assert old.endswith("--offline") and new.endswith("--offline --device none --verbosity 4")


@pytest.mark.parametrize("text", [NEW + "--port N\n", NEW + "--show-timings\n", "usage: ls", ""])
def test_a_server_a_chat_or_another_program_is_refused(text):
    Help(NEW, "llama").check_program()
    with pytest.raises(InputError, match="llama-completion"):
        Help(text, "llama").check_program()


def test_a_vocabulary_without_common_words_gets_a_special_token(tmp_path):
    (part,) = read_parts(write_gguf(tmp_path / "m.gguf"))
    assert prompt_of(Hyperparameters(part.fields), 3) == b"<s><s><s>"


def test_only_the_last_loading_and_no_mapping_is_announced():
    loading = "0.00.001.000 I llama_model_loader: loaded meta data with 1\n"
    log = read_llama_log(
        f"{loading}x:  CPU compute buffer size = 9.00 MiB\n{loading}x: CPU_Mapped model buffer size =  8.00 MiB\n"
        "x: CPU_REPACK model buffer size = 1.50 MiB\nx:   CPU  output buffer size = 0.00 MiB\n"
        "x:  CPU KV buffer size =  2.00 MiB\nI generate: n_ctx = 9\n0.00.002.000 I \n two\nlines\n\n"
        "0.00.003.000 I perf_print: prompt eval time =  1500.00 ms /  512 tokens\nperf_print:   eval time = 500.00 ms\n"
    )
    assert log == (((RowId.WEIGHTS_COPIED, 3 << 19), (RowId.KV_CACHE, 2 << 20)), 512, 2.0, "two\nlines")


@pytest.mark.compiler
@pytest.mark.parametrize(("work", "options"), [("true", ()), ("exec sleep 60", ("--duration", 0.5))])
def test_a_program_that_does_not_get_through_the_prompt_never_passes(tmp_path, here, work, options):
    program, model = tmp_path / "llama-completion", write_gguf(tmp_path / "m.gguf")
    program.write_text(f"#!/bin/sh\ncase $1 in --help | --version) echo '{NEW}' ;; *) {work} ;; esac\n")
    result = measure(model, "--engine-program", program, "-t", here, "--budget", "1GiB", *options, code=1)
    assert {"prompt-not-run", "budget-unchecked"} <= codes(result)

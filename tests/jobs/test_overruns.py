"""The guard passes of --deep, on faults planted in the example."""

import json

import pytest
from support import projects
from support.cli import codes, devprof, finding, measure, run_json, sizes
from support.emulated import with_own_lock
from support.overruns import check_every_kind, overruns, place_of, planted

pytestmark = pytest.mark.compiler


def deep(root, target, *more, code=None):
    return measure(root, "-t", target, "--deep", "--threads", 2, *more, code=code)


def static_target(tmp_path):
    (tmp_path / "static.toml").write_text(f'extends = "x86-avx"\nwork_root = "{tmp_path}/root"\nruntime = "static"\n')
    return tmp_path / "static.toml"


def test_a_sound_network_has_none_and_keeps_its_figures(here):
    guarded, plain = deep("--example", here, code=0), measure("--example", "-t", here, "--threads", 2)
    buffers = sizes(plain, "measured")
    assert finding(guarded, "no-overrun")["message"] == f"Guard pages around {len(buffers)} buffers found no overrun."
    assert sizes(guarded, "measured") == buffers
    assert all(guarded["heap"][key] == plain["heap"][key] for key in ("peak_bytes", "sites", "at_exit"))
    assert not codes(plain) & {"no-overrun", "overruns-not-checked"}


def test_each_kind_is_named_with_its_buffer_layer_and_line(tmp_path, here):
    found = check_every_kind(tmp_path / "p", lambda root: deep(root, here))
    assert "layer softmax. It stayed in the padding" in found["softmax_raw"]


@pytest.mark.parametrize("target", ["here", "static", "armv7-neon-user", "aarch64-neon-user"])
def test_one_inside_memcpy_or_a_header_is_named_by_the_projects_line(tmp_path, here, target):
    root = planted(tmp_path / "p", "memcpy", "header")
    where = {"here": here, "static": static_target(tmp_path)}.get(target) or with_own_lock(tmp_path, target)
    found = overruns(deep(root, where))
    assert found.keys() == {"pool3_raw", "norm1_raw"}
    assert f"layer pool3, {place_of(root, 'memcpy')}" in found["pool3_raw"]
    assert f"layer relu3, {place_of(root, 'header')}" in found["norm1_raw"]


def test_a_crash_is_explained_now_and_when_analysed_again(tmp_path, here):
    root = projects.project(
        tmp_path / "p",
        members="char *small, *next;",
        header="#include <cstring>\nextern volatile int length;",
        kernels="volatile int length = 9000;",
        init="small = new char[4000];\nnext = new char[4000];",
        run="std::memset(small, 0x7f, length);\ndelete[] next;\ndelete[] small;",
    )
    result = deep(root, here, "--out", tmp_path / "run", code=5)
    overrun = finding(result, "overrun")
    assert (result["status"], overrun["buffers"]) == ("crashed", ["small"])
    assert "in the phase run, by Network::run at src/network.cpp:" in overrun["message"]
    assert overrun["message"].endswith("so this is the likely cause.")
    assert 5000 - 4096 <= overrun["bytes"] <= 5000
    assert "; it overruns small" in devprof("report", tmp_path / "run", code=None).stdout.splitlines()[0]
    saved = json.loads((tmp_path / "run/result.json").read_text())["results"]
    assert run_json("analyse", tmp_path / "run", env={"PATH": ""}, code=5)["results"] == saved


def test_a_loop_that_runs_away_is_not_blamed_on_a_neighbour(tmp_path, here):
    result = deep(planted(tmp_path / "p", "runaway"), here, code=5)
    assert list(overruns(result)) == ["pool3_raw"] and "likely cause" not in overruns(result)["pool3_raw"]
    assert finding(result, "overruns-not-checked")["severity"] == "warning"


def test_another_crash_is_no_overrun_and_no_pass(tmp_path, here):
    result = deep(planted(tmp_path / "p", "null"), here, code=5)
    assert not codes(result) & {"overrun", "no-overrun"}
    assert "guard-end pass did not run to its end" in finding(result, "overruns-not-checked")["message"]


def test_no_pass_follows_a_timeout(tmp_path, here):
    root = projects.chain(tmp_path / "p", [(1, 2, 2, 4)], run="for (volatile int always = 1; always;) {}")
    result = deep(root, here, "--timeout", 1, "--out", tmp_path / "run")
    assert result["status"] == "timeout" and "cut short" in finding(result, "overruns-not-checked")["message"]
    assert not list((tmp_path / "run").glob("*/guard-*"))


def test_static_and_constructor_buffers_and_the_malloc_family(tmp_path, here):
    root = projects.project(
        tmp_path / "p",
        top="static char *early = new char[64];\nvolatile int end = 64;",
        members="std::vector<char> member = std::vector<char>(64);\nchar *zeroed, *aligned, *grown;",
        init="""
            zeroed = (char *)calloc(64, 1);
            aligned = (char *)aligned_alloc(64, 64);
            grown = (char *)malloc(32);""",
        run="""
            if (zeroed[63] || (size_t)aligned % 64) abort();
            grown[31] = 7;
            grown = (char *)realloc(grown, 100000);
            if (grown[31] != 7) abort();
            free(grown);
            for (volatile char *buffer : {early, member.data(), zeroed, aligned}) (void)buffer[end];""",
    )
    result = deep(root, here)
    assert overruns(result).keys() == {"early", "member", "zeroed", "aligned"}
    assert result["status"] == "failed" and "overruns-not-checked" not in codes(result)


def test_a_buffer_that_cannot_be_guarded_is_named(tmp_path, here):
    init = "plain = new char[64];\nwide = (char *)aligned_alloc(1 << 20, 1 << 20);"
    result = deep(projects.project(tmp_path / "p", members="char *plain, *wide;", init=init), here)
    assert "checked: wide could not be put" in finding(result, "overruns-not-checked")["message"]
    assert "no-overrun" not in codes(result)


def test_a_program_that_is_no_project_is_not_checked(here, compile_c):
    result = measure(compile_c("int main() { return 0; }"), "-t", here, "--deep")
    assert "know by name" in finding(result, "overruns-not-checked")["message"]

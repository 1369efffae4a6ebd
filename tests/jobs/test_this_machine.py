"""Whole measurements on this machine and under qemu-user, as a user makes them."""

import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import projects
from support.cli import (
    COMMAND,
    codes,
    devprof,
    finding,
    ledger,
    measure,
    one,
    run_json,
    sizes,
    start,
    wait_for_line,
    wait_until,
)
from support.emulated import with_own_lock
from support.hosts import predict_for_this_host

from devprof import api
from devprof.engines.blueoil.cpp import arithmetic

pytestmark = pytest.mark.compiler

SLEEPER = (
    "#include <stdio.h>\n#include <unistd.h>\nint main(int c, char **v) { if (fork()) return sleep(99); setsid(); "
    'FILE *f = fopen(v[1], "w"); fprintf(f, "%d\\n", getpid()); fclose(f); sleep(99); }'
)


def is_running(pid_file):
    return Path(f"/proc/{pid_file.read_text().strip()}").exists()


@pytest.mark.parametrize("target", ["x86", "x86-avx", "armv7-neon-user", "aarch64-neon-user"])
def test_the_example_computes_and_reconciles(tmp_path, target):
    result = measure("--example", "-t", with_own_lock(tmp_path, target), "--threads", 3)
    assert result["run"]["output_check"] == "passed"
    assert sizes(result, "estimated") == sizes(result, "announced") == sizes(result, "measured")
    assert result["announced"]["origin"] == "hooks"
    assert result["debug_info"].count("devprof: layer ") == len(result["layers"]) == 10
    assert all(layer["seconds"] > 0 for layer in result["layers"])
    assert (result["rss"] is None) == target.endswith("-user") == ("rss-not-measured" in codes(result))


def test_the_ledger_the_prediction_and_idle_memory(here, tmp_path, monkeypatch):
    predict_for_this_host(here, tmp_path, monkeypatch)
    first = measure("--example", "-t", here, "--deep", "--threads", 2)
    rows = ledger(first)
    assert (rows["activations"], rows["scratch"], rows["weights"]) == (
        303272,
        213248,
        first["estimate"]["weights_bytes"],
    )
    assert abs(rows["unexplained"]) < first["rss"]["peak_bytes"] / 50
    assert first["estimate"]["rss_bytes"] == pytest.approx(first["rss"]["peak_bytes"], rel=0.1)
    assert first["estimate"]["tolerance_bytes"] == round(first["estimate"]["rss_bytes"] / 20)
    assert sum(part["bytes"] for part in first["estimate"]["rss_parts"]) == first["estimate"]["rss_bytes"]
    assert [saving["step"] or saving["name"] for saving in first["savings"]] == ["arena", "in-place", "padded_input"]
    # Of its 73,984 B, the largest layer uses 2 planes of 18 x 18 x 8 words.
    assert 20736 <= sizes(first, "touched")["padded_input"] <= 20736 + 2 * 4096
    second = measure("--example", "-t", here, "--budget", "1MiB", code=1)
    assert (second["build"]["compiled_files"], second["transfer"]["bytes_sent"]) == (0, 0)
    assert finding(second, "over-budget")["bytes"] == second["job"]["total_bytes"] - (1 << 20)


def test_a_detector_sized_network_with_a_seeded_input(tmp_path, here):
    shapes = [(1, 160, 160, 64), (1, 160, 160, 64), (1, 80, 80, 128), (1, 10, 10, 30), (1, 10, 10, 30)]
    result = measure(projects.chain(tmp_path / "p", shapes, owners=3), "-t", here)
    assert (
        sizes(result, "measured")
        == sizes(result, "estimated")
        == {"layer0_raw": 6553600, "layer1_raw": 6553600, "layer2_raw": 3276800}
    )
    assert [layer["buffer"] for layer in result["layers"]][3:] == ["layer1_raw", "layer0_raw"]
    assert (
        result["layers"][0]["seconds"] > 100 * result["layers"][4]["seconds"] / 10
    )  # the call is timed, not a line that names it
    assert result["run"]["output_check"] == "not-checked" and "output-not-checked" in codes(result)


def test_a_broken_estimator_is_caught(tmp_path, here, monkeypatch):
    monkeypatch.setitem(arithmetic._OPERATORS, "*", lambda a, b: a * b + 1)
    run = api.flash_and_measure(
        api.make_request(projects.project(tmp_path / "p", members="char *a;", init="a = new char[6 * 7];")), [here]
    )
    (buffer,) = run.results[0].buffers
    assert (buffer.estimated_bytes, buffer.announced_bytes, buffer.measured_bytes) == (43, 42, 42)
    assert (run.exit_code, run.results[0].findings[0].code) == (1, "estimate-mismatch")


def test_a_buffer_that_the_estimator_cannot_see_is_unresolved_and_measured(tmp_path, here):
    root = projects.project(
        tmp_path / "p", members="void *a;", init="void *(*volatile get)(size_t) = malloc;\na = get(50000);"
    )
    result = measure(root, "-t", here)
    assert finding(result, "estimate-unresolved") and result["estimate"]["rss_bytes"] is None
    assert result["buffers"][0]["measured_bytes"] == 50000
    assert result["buffers"][0]["site"].endswith("src/network.cpp:5")


def test_the_programs_own_line_is_checked_against_its_source(tmp_path, here):
    memory = """int Network::memory() {
      int total = 0;
      total += sizeof(float) * 4096; // layer0_rawtotal += sizeof(float) * 4096; // layer1_raw
      total += sizeof(float) * 4096; // layer2_raw
      return total;
    }"""
    line = 'std::printf("This network will try to allocate %g MB on the heap\\n", nn.memory() / 1024.0 / 1024.0);'
    root = projects.chain(
        tmp_path / "p",
        [(1, 8, 8, 64)] * 3,
        top=memory,
        members="int memory();",
        announce=line,
        kernels="static auto hidden = std::make_unique<char[]>(700);",
    )
    result = measure(root, "-t", here)
    assert (result["announced"]["bytes"], result["announced"]["origin"]) == (32768, "program")
    assert result["run"]["output"].count("will try to allocate") == 1
    missing = finding(result, "announcement-incomplete")
    assert (missing["bytes"], missing["buffers"]) == (16384 + 700, ["hidden", "layer1_raw"])


def test_a_wrong_output_fails_although_the_program_exits_0(tmp_path, here):
    np.save(tmp_path / "y.npy", np.zeros((1, 10), "f4"))
    result = measure(
        "--example", "-t", here, "--input", api.EXAMPLE / "sample/input.npy", "--expected", tmp_path / "y.npy", code=1
    )
    assert (result["run"]["exit_status"], result["status"]) == (0, "failed")
    assert "output-mismatch" in codes(result)


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (np.zeros((1, 10), "f4"), "(1, 32, 32, 3)"),
        (np.zeros((1, 3, 32, 32), "f4"), "shape"),
        (np.zeros((1, 32, 32, 3)), "float32"),
        (np.array([{}]), "plain numbers"),
    ],
)
def test_a_bad_input_is_refused_before_anything_runs(tmp_path, here, array, words):
    np.save(tmp_path / "x.npy", array)
    result = measure("--example", "-t", here, "--input", tmp_path / "x.npy", code=2)
    assert words in result["error"]["message"] and result["board"] is None


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ("assert(1 + 1 == 3);", "crashed", "Assertion `1 + 1 == 3' failed"),
        ("*(volatile int *)0 = 1;", "crashed", "SIGSEGV"),
        ("__builtin_trap();", "crashed", "SIGILL"),
        ("exit(7);", "crashed", "status 7"),
        ('for (;;) puts("on and on");', "timeout", "still running"),
    ],
)
def test_a_failure_is_diagnosed_and_what_came_before_is_kept(tmp_path, here, body, status, words):
    root = projects.chain(tmp_path / "p", [(1, 2, 2, 4)], top="#include <cassert>\n#include <cstdio>", run=body)
    result = measure(root, "-t", here, "--timeout", 2 if status == "timeout" else 99, "--out", tmp_path / "run", code=5)
    assert result["status"] == status
    assert words in result["findings"][0]["message"]
    assert sizes(result, "measured") == {"layer0_raw": 64}
    assert (result["heap"]["complete"], result["fit"]["verdict"]) == (body == "exit(7);", "unknown")
    assert sum(path.stat().st_size for path in (tmp_path / "run").rglob("*")) < 3 << 20


def test_bad_alloc_names_the_buffer(tmp_path, here):
    root = projects.project(
        tmp_path / "p", members="char *small, *huge;", init="small = new char[8];\nhuge = new char[1L << 50];"
    )
    result = measure(root, "-t", here, code=5)
    assert (result["status"], finding(result, "out-of-memory")["buffers"]) == ("out-of-memory", ["huge"])
    assert finding(result, "out-of-memory")["bytes"] > 1 << 49
    assert "name=huge" in result["debug_info"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL, "timeout"])
def test_nothing_is_left_running(compile_c, tmp_path, here, how):
    pid_file = tmp_path / "pid"
    process = start(
        "flash-and-measure",
        compile_c(SLEEPER),
        "-t",
        here,
        "--json",
        "--timeout",
        2 if how == "timeout" else 99,
        "--",
        pid_file,
    )
    wait_until(lambda: pid_file.exists() and pid_file.read_text())
    if how != "timeout":
        process.send_signal(how)
    output = process.communicate(timeout=30)[0]
    assert process.returncode == {"timeout": 5, signal.SIGKILL: -9}.get(how, 130)
    assert how == signal.SIGKILL or json.loads(output)["run_dir"]
    wait_until(lambda: not is_running(pid_file), 5)


def test_arguments_environment_and_files_stay_text(tmp_path, here):
    (tmp_path / "model dir").mkdir()
    (tmp_path / "model dir/w.bin").write_text("weights")
    awkward = "$(touch x) 'a' \"b\"; \u00e9"
    script = 'printf "%s|%s|%s|" "$1" "$MODE" "$DEVPROF_PASSWORD"; cat "model dir/w.bin"'
    options = ["--env", f"MODE={awkward}", "--file", tmp_path / "model dir", "--", "-c", script, "sh", awkward]
    result = measure("--on-board", "sh", "-t", here, *options, env={"DEVPROF_PASSWORD": "hunter2"})
    assert result["run"]["output"] == f"{awkward}|{awkward}||weights"


def test_a_work_root_with_awkward_characters_and_clean(tmp_path):
    root = tmp_path / "a b'c\"$d\u00e9"
    (target := tmp_path / "t.toml").write_text(f"extends = 'x86'\nwork_root = {json.dumps(str(root))}")
    assert measure("/bin/true", "-t", target)["heap"] is not None
    assert one("clean", "-t", target)["findings"][0]["bytes"] > 10000
    assert os.listdir(root) == ["devprof.lock"]


def test_an_earlier_run_in_the_same_folder_is_kept(tmp_path, here):
    for program in ("/bin/true", "/bin/echo"):
        measure(program, "-t", here, "--out", tmp_path / "run")
    (earlier,) = (tmp_path / "run/earlier").iterdir()
    assert [api.load_run(path).results[0].program for path in (earlier, tmp_path / "run")] == ["true", "echo"]


def test_each_target_is_tried_and_the_highest_code_wins(here):
    with socket.socket() as refusing:  # it has a port, and does not listen
        refusing.bind(("127.0.0.1", 0))
        url = f"ssh://127.0.0.1:{refusing.getsockname()[1]}"
        run = run_json("flash-and-measure", "/bin/true", "-t", url, "-t", here, "-t", "armv7-neon", code=4)
    assert [(r["status"], r["error"] and r["error"]["exit_code"]) for r in run["results"]] == [
        ("unreachable", 4),
        ("ok", None),
        ("failed", 2),
    ]


def test_a_full_disk_and_a_user_who_is_not_root(tmp_path, here):
    """The disk is a small tmpfs, which anyone may mount in a user namespace."""
    (tmp_path / "small").mkdir()
    (target := tmp_path / "t.toml").write_text(f'extends = "x86"\nwork_root = "{tmp_path}/small"')

    def confined(options, *arguments):
        script = (
            f'mount -t tmpfs -o {options} none {tmp_path}/small && exec unshare --map-user=1234 --map-group=1234 "$@"'
        )
        return subprocess.run(
            ["unshare", "-rm", "sh", "-c", script, "sh", *COMMAND, "flash-and-measure", "/bin/true", *arguments],
            capture_output=True,
            text=True,
        )

    assert confined("size=9m", "-t", target).returncode == 0
    for done, code, words in (
        (confined("size=64k", "-t", target), 4, "disk is full"),
        (confined("size=9m,noexec", "-t", target), 4, "noexec"),
        (confined("size=8k", "-t", here, "--out", tmp_path / "small/run"), 2, "No space left"),
    ):
        assert (done.returncode, words in done.stderr, "Traceback" in done.stderr) == (code, True, False), done.stderr


def test_a_folder_that_is_no_project(tmp_path, here):
    assert "no Makefile" in devprof("flash-and-measure", tmp_path, "-t", here, code=2).stderr


def test_three_jobs_on_one_board_never_overlap(tmp_path, here):
    script = f"echo in >>{tmp_path}/log; sleep 1; echo out >>{tmp_path}/log"
    processes = [start("flash-and-measure", "--on-board", "sh", "-t", here, "--", "-c", script) for _ in range(3)]
    errors = [process.communicate()[1] for process in processes]
    assert (tmp_path / "log").read_text().split() == ["in", "out"] * 3
    assert any(f"pid {process.pid}" in stderr for process in processes for stderr in errors)


def test_waiting_for_a_board_has_a_limit(tmp_path, here):
    holder = start("flash-and-measure", "--on-board", "sleep", "-t", here, "--", "60")
    wait_for_line(holder, "running")
    (impatient := tmp_path / "t.toml").write_text(f'extends = "{here}"\nlock_timeout = 0.5')
    assert f"pid {holder.pid}" in measure("/bin/true", "-t", impatient, code=4)["error"]["message"]
    holder.kill()
    holder.communicate()
    assert measure("/bin/true", "-t", here)["status"] == "ok"


@pytest.mark.parametrize("target", ["x86-avx", "armv7-neon-user", "aarch64-neon-user"])
def test_a_crash_names_its_layer_and_line_and_keeps_the_layers_before(tmp_path, target):
    root = projects.chain(tmp_path / "p", [(1, 2, 2, 4), (1, 2, 2, 3), (1, 2, 2, 2)])
    projects.edit(root / "src/kernels.cpp", "{ for", "{\nif (b.extent(3) == 3)\n*(volatile int *)8 = 1;\nfor")
    result = measure(root, "-t", with_own_lock(tmp_path, target), code=5)
    assert "in the layer layer1, at src/kernels.cpp:4." in finding(result, "signal")["message"]
    assert [layer["seconds"] is not None for layer in result["layers"]] == [True, False, False]

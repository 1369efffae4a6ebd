"""Jobs of several processes, whose joint peak is known."""

import pytest
from support.cli import codes, devprof, finding, measure
from support.programs import HOLDER, KIB, MIB, PRELUDE, SMALL_BLOCKS, rss_alone

pytestmark = pytest.mark.compiler

# What the C library and the loader add to a job.
BASE = 4 * MIB

LAUNCHERS = {
    "fork": "if (!fork()) { free(fill(64)); _exit(0); } wait(0);",
    "fork and exec": 'if (!fork()) execl(argv[0], argv[0], "64", NULL); wait(0);',
    "vfork": 'if (!vfork()) execl(argv[0], argv[0], "64", NULL); wait(0);',
    "system": 'char line[4096]; sprintf(line, "%s 64; true", argv[0]); if (system(line)) return 1;',
    "before an exec": 'fill(64); execl(argv[0], argv[0], "0", NULL);',
    "background": "if (fork()) return 0; setsid(); if (fork()) return 0; usleep(300000); free(fill(64));",
    "a child that is killed": "if (!fork()) { fill(64); raise(SIGKILL); } wait(0);",
    "a child without hooks": 'char *none[] = {0}; if (!fork()) execle(argv[0], argv[0], "64", NULL, none); wait(0);',
}


def program(body):
    start = "int main(int argc, char **argv) { if (argc > 1) { free(fill(atoi(argv[1]))); return 0; }"
    return PRELUDE + start + body + "}"


@pytest.mark.parametrize("how", LAUNCHERS)
def test_memory_in_another_process_or_image_counts(compile_c, here, how):
    result = measure(compile_c(program(LAUNCHERS[how])), "-t", here, "--budget", "16MiB", code=1)
    assert result["fit"]["verdict"] == "does-not-fit" and "over-budget" in codes(result)
    # A child that takes no last reading is known by its page faults, some of which its last sample may have had.
    twice = 8 * MIB if how in ("a child that is killed", "a child without hooks") else 0
    assert 63 * MIB < result["job"]["rss_bytes"] < 64 * MIB + BASE + twice
    assert 63 * MIB < result["job"]["anonymous_bytes"] < 65 * MIB + twice


def test_a_script_is_a_program(compile_c, here, tmp_path):
    script = tmp_path / "start.sh"
    script.write_text("#!/bin/sh\ntimeout 60 ./holder 64\necho done\n")
    result = measure(script, "-t", here, "--file", compile_c(HOLDER, name="holder"), "--budget", "16MiB", code=1)
    assert 64 * MIB < result["job"]["rss_bytes"] < 64 * MIB + BASE
    by_name = {process["command"].split("/")[-1]: process for process in result["processes"]}
    assert set(by_name) == {"sh", "timeout", "holder"}
    assert by_name["holder"]["peak_heap_bytes"] == 64 * MIB and by_name["timeout"]["peak_rss_bytes"] < BASE


def test_a_script_saved_with_windows_line_ends_is_refused_with_the_cause(here, tmp_path):
    (tmp_path / "start.sh").write_bytes(b"#!/bin/sh\r\necho done\r\n")
    assert "line ends" in devprof("flash-and-measure", tmp_path / "start.sh", "-t", here, code=2).stderr


SPAWN = 'pid_t pid; char *words[] = {argv[0], "45", 0}; posix_spawn(&pid, argv[0], 0, 0, words, environ); wait(0);'


@pytest.mark.parametrize(("body", "mib"), [("fill(50);" + SPAWN, 95), ("free(fill(50));" + SPAWN, 50)])
def test_processes_add_up_only_while_both_hold_their_memory(compile_c, here, body, mib):
    result = measure(compile_c(program(body)), "-t", here)
    assert mib * MIB < result["job"]["rss_bytes"] < mib * MIB + BASE
    assert result["job"]["heap_bytes"] == pytest.approx(mib * MIB, abs=128 * KIB)
    assert [process["peak_heap_bytes"] for process in result["processes"]] == [50 * MIB, 45 * MIB]


@pytest.mark.parametrize(
    "shared", ["fill(40)", "memset(mmap(0, 40 << 20, 3, MAP_SHARED | MAP_ANONYMOUS, -1, 0), 1, 40 << 20)"]
)
def test_a_page_that_processes_share_counts_once(compile_c, here, shared):
    body = f"""
    volatile char *shared = {shared};
    int ready[2], go[2];
    char byte;
    if (pipe(ready) || pipe(go)) return 1;
    for (int i = 0; i < 3; i++) {{
      if (fork()) continue;
      close(go[1]);
      for (int at = 0; at < 40 << 20; at += 4096) byte = shared[at];
      fill(10);
      return write(ready[1], &byte, 1) != 1 || read(go[0], &byte, 1);
    }}
    for (int i = 0; i < 3; i++) if (read(ready[0], &byte, 1) != 1) return 1;
    close(go[1]);
    while (wait(0) > 0) {{}}"""
    result = measure(compile_c(program(body)), "-t", here)
    assert 70 * MIB < result["job"]["rss_bytes"] < 70 * MIB + BASE
    assert len(result["processes"]) == 4


def test_a_process_that_never_ends_is_counted_and_named(compile_c, here):
    result = measure(compile_c(program("if (!fork()) { fill(30); pause(); }")), "-t", here, code=None)
    assert result["job"]["rss_bytes"] > 30 * MIB and not result["job"]["complete"]
    assert finding(result, "still-running")["severity"] == "warning"


@pytest.mark.parametrize("blocks", [400_000, 1_700_000])
def test_the_hooks_table_is_small_and_no_part_of_the_job(compile_c, here, blocks):
    holder = compile_c(SMALL_BLOCKS)
    truth = rss_alone(holder, blocks)
    result = measure(holder, "-t", here, "--", blocks)
    # One run's pages of the C library differ from another's by up to some hundreds of KiB.
    assert result["job"]["rss_bytes"] == pytest.approx(truth, abs=600 * KIB)
    assert result["job"]["anonymous_bytes"] == pytest.approx(32 * blocks, abs=200 * KIB)
    assert result["rss"]["peak_bytes"] - result["job"]["rss_bytes"] < 24 * blocks


def test_arguments_of_one_name_stay_apart(compile_c, here, tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "m.bin").write_text(name)
    source = (
        PRELUDE
        + """
    int main(int argc, char **argv) {
      return fgetc(fopen(argv[1], "r")) != 'a' || fgetc(fopen(argv[2], "r")) != 'b';
    }"""
    )
    result = measure(compile_c(source), "-t", here, "--", "../a/m.bin", "../b/m.bin", cwd=tmp_path / "a")
    assert result["status"] == "ok"

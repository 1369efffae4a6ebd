"""The patterns by which a program's output is read: its verdict on its output, and its announcement."""

import shutil

import numpy as np
import pytest
from support.cli import codes, measure
from support.evidence import analyse, codes_of, finding_of

from devprof import api, engines
from devprof.capture.evidence import Ending

SAMPLE = api.EXAMPLE / "sample"
RIGHT, WRONG = "Comparison: Default network test  succeeded!!!\n", "Comparison: Default network test  failed...\n"


def judged(output, name="tool", status=0, **announcing):
    patterns = engines.patterns_for_program(name)
    if announcing:
        patterns = patterns.announcing(announcing["pattern"], 1024, summed=announcing.get("summed", False))
    ending = Ending(pid=7, exit_status=status, output_bytes=announcing.get("printed", len(output)))
    return analyse(output=output, patterns=patterns, ending=ending)


@pytest.mark.parametrize("name", ["tool", "lm_sensors"])
@pytest.mark.parametrize(
    "line",
    [
        "Comparison: 3 of 3 passed, 0 failed",
        "Comparison: 3 of 3 passed, 0 failed...",
        "Comparison: the fast path failed, so the slow one is used",
        "Comparison: checksums succeeded",
        "The cache will try to allocate 512 MB",
        "Unable to load the debug database",
    ],
)
def test_another_programs_words_mean_nothing(name, line):
    result = judged(line + "\n", name)
    assert (result.exit_code, result.run.output_check, result.announced) == (0, "not-checked", None)
    assert judged(line + "\n", name, status=1).status == "crashed"


@pytest.mark.parametrize("name", ["lm_arm.elf", "detector", "run.sh"])
def test_the_engines_own_lines_count_under_any_name(name):
    result = judged("This network will try to allocate 0.5 MB on the heap\n" + RIGHT, name)
    assert (result.exit_code, result.run.output_check, result.announced.bytes) == (0, "passed", 524288)
    for line in (WRONG, "Comparison: my own test failed...\n", "Comparison: tinynet failed\n"):
        assert judged(line, name).status == judged(line, name, status=1).status == "failed"
    assert judged("Error: debug input shape should be 1*2 but got [3]\n", name, status=255).exit_code == 2


def test_the_engines_own_program_may_word_its_verdict_freely():
    assert judged("Comparison: 2 succeeded, 1 failed\n", "lm_x86.elf").status == "failed"
    assert judged("Comparison: 3 succeeded, 0 failed\n", "lm_x86.elf").run.output_check == "passed"


def test_a_right_output_does_not_excuse_a_bad_exit_nor_an_earlier_wrong_one():
    assert judged(RIGHT, "lm_x86.elf", status=1).status == "crashed"
    assert "output-mismatch" in codes_of(judged(WRONG + RIGHT))
    assert "output-mismatch" in codes_of(judged(WRONG + "arena 5\n", pattern=r"arena (\d+)"))


def test_a_log_tells_of_a_wrong_output_in_an_earlier_run(tmp_path):
    (tmp_path / "log").write_text(WRONG + RIGHT + WRONG + RIGHT)
    (result,) = api.reconcile(tmp_path / "log").results
    assert result.exit_code == 1 and "2 earlier runs" in finding_of(result, "earlier-output-mismatch").message
    assert "4 runs" in finding_of(result, "several-runs").message


@pytest.mark.parametrize(("log", "status"), [(RIGHT + "Bus error\n", "crashed"), ("Bus error\n" + RIGHT, "ok")])
def test_a_right_output_in_a_log_does_not_excuse_a_crash_after_it(tmp_path, log, status):
    (tmp_path / "log").write_text(log)
    assert api.reconcile(tmp_path / "log").results[0].status == status


def test_lines_that_match_the_pattern_are_counted_and_can_be_added_up():
    output, pattern = "".join(f"arena {size}\nother\n" for size in range(1, 8)), r"arena (\d+)"
    last = judged(output, pattern=pattern)
    remark = finding_of(last, "several-announcements")
    assert (last.announced.bytes, remark.severity) == (7 * 1024, "warning") and "7 lines" in remark.message
    summed = judged(output, pattern=pattern, summed=True).announced
    assert (summed.bytes, summed.tolerance_bytes) == (28 * 1024, 7 * 512)
    assert "several-announcements" not in codes_of(judged("arena 1\n", pattern=pattern))
    assert "no-announcement" in codes_of(judged("nothing\n", pattern=pattern))


def test_the_lines_of_an_output_that_was_cut_are_not_added_up():
    result = judged("arena 1\narena 2\n", pattern=r"arena (\d+)", summed=True, printed=5 << 20)
    assert result.announced is None and "no-announcement" in codes_of(result)


@pytest.mark.compiler
def test_a_pattern_replaces_only_the_announcement(tmp_path, here):
    np.save(tmp_path / "wrong.npy", np.load(SAMPLE / "expected.npy") + 1)
    files = ("--input", SAMPLE / "input.npy", "--expected", tmp_path / "wrong.npy")
    result = measure("--example", "-t", here, *files, "--announce-pattern", r"Failed count: (\d+)", code=1)
    assert "output-mismatch" in codes(result) and result["announced"]["bytes"] == 10

    renamed = shutil.copy(api.build(api.EXAMPLE, ["x86-avx"]).results[0].build.stripped_elf, tmp_path / "detector")
    assert "output-mismatch" in codes(measure(renamed, "-t", here, *files, code=1))
    wrapped = ("--on-board", "sh", "-t", here, *files, "--", "-c", f'{renamed} "$@"; true', "sh")
    assert "output-mismatch" in codes(measure(*wrapped, code=1))

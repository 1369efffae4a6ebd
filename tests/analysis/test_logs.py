"""Saved console logs, in every form that a terminal program gives them."""

import subprocess

import msgspec
import pytest
from support.cli import codes, devprof, finding, one, sizes

from devprof import api
from devprof.analysis.reconcile.announcement import check_announcement
from devprof.analysis.reconcile.transcript import read_transcript
from devprof.engines.blueoil.output import PATTERNS
from devprof.model import Buffer

LINE = "This network will try to allocate {} MB on the heap\n"


@pytest.fixture(scope="module")
def log():
    program = api.build(api.EXAMPLE, ["x86-avx"]).results[0].build.stripped_elf
    return subprocess.check_output(
        [program, "input.npy", "expected.npy"], cwd=api.EXAMPLE / "sample", env={"OMP_NUM_THREADS": "5"}, text=True
    )


def reconciled(path, **options):
    return msgspec.to_builtins(api.reconcile(path, api.EXAMPLE, **options).results[0])


def stamped(log):
    return "".join(f"[2026-01-01 10:00:00.123] {line}\n" for line in log.splitlines())


def interrupted(log):
    return log.replace("name=conv1_raw", "name=con[   12.345678] eth0: link up\nv1_raw").replace(
        "allocate 0.", "allocate 0[   13.000000] x\n."
    )


FORMS = {
    "plain": str.encode,
    "crlf": lambda log: log.replace("\n", "\r\r\n").encode(),
    "cr": lambda log: log.replace("\n", "\r").encode(),
    "utf-16": lambda log: log.encode("utf-16"),
    "utf-16 without a mark": lambda log: log.encode("utf-16-be"),
    "boot noise": lambda log: b"\xff\xfe"[::-1][:1] + b"\x80\x00U-Boot\n" + log.encode(),
    "colours": lambda log: log.replace("bytes=", "\x1b[1mbytes\x1b[0m=").replace("\n", "\x1b]3008;x\x1b\\\n").encode(),
    "no-break spaces": lambda log: log.replace(" ", "\u00a0").encode(),
    "timestamps": lambda log: stamped(log).encode(),
    "kernel messages": lambda log: interrupted(log).encode(),
    "both": lambda log: stamped(interrupted(log)).encode(),
    "two runs": lambda log: (log.replace("succeeded", "failed") + log).encode(),
}


@pytest.mark.compiler
@pytest.mark.parametrize("form", FORMS)
def test_a_log_in_any_form(tmp_path, log, form):
    (tmp_path / "log").write_bytes(FORMS[form](log))
    result = reconciled(tmp_path / "log")
    assert (result["threads"], result["announced"]["bytes"], result["run"]["output_check"]) == (5, 529192, "passed")
    assert sizes(result, "estimated") == sizes(result, "announced") == sizes(result, "measured")
    assert result["heap"]["complete"] and "log-damaged" not in codes(result)
    assert ("several-runs" in codes(result)) == (form == "two runs")


@pytest.mark.compiler
def test_a_changed_digit_is_noticed_and_not_believed(tmp_path, log):
    (tmp_path / "log").write_text(log.replace("bytes=73984", "bytes=73985"))
    result = reconciled(tmp_path / "log")
    assert "log-damaged" in codes(result) and sizes(result, "measured")["padded_input"] is None


@pytest.mark.compiler
def test_with_the_hooks_only_their_last_record_shows_that_a_later_kill_was_another_programs(tmp_path, log):
    kill = "Out of memory: Killed process 431 (browser) total-vm:9000kB, anon-rss:8000kB, file-rss:192kB\n"
    verdict_ends = log.index("\n", log.index("Comparison: ")) + 1
    for text, status in ((log + kill, "ok"), (log[:verdict_ends] + kill, "out-of-memory")):
        (tmp_path / "log").write_text(text)
        assert reconciled(tmp_path / "log")["status"] == status


@pytest.mark.compiler
def test_the_wrong_thread_count_is_a_mismatch(tmp_path, log):
    (tmp_path / "log").write_text(log)
    assert finding(
        one("reconcile", api.EXAMPLE, "--log", tmp_path / "log", "--threads", 2, code=1), "estimate-mismatch"
    )["buffers"] == ["conv_tmp_buffer"]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("Comparison: x  failed...\nFailed count: 9\n", 1),
        ("lm_x86.elf: a.cpp:1: Assertion `a' failed.\n", 5),
        ("Error: debug input shape should be 1*2 but got [3]", 2),
        ("nothing\n", 2),
    ],
)
@pytest.mark.slow
def test_failures_in_a_log(tmp_path, text, code):
    (tmp_path / "log").write_text(text)
    assert devprof("reconcile", "--log", tmp_path / "log", code=code)


def check(megabytes, *lengths):
    announced = read_transcript([LINE.format(megabytes)], PATTERNS).announced
    return check_announcement(
        announced, [Buffer(name=f"b{i}", estimated_bytes=n) for i, n in enumerate(lengths)]
    ).findings


def test_six_digits_are_allowed_for_and_no_more():
    assert check("10.2753", 10774430) == check("3.8147e-05", 40) == check("1", 1048576 + 5) == []
    assert check("10.2753", 10774430, 100)[0].code == check("1", 1048576, 12)[0].code == "announcement-incomplete"


def test_missing_buffers_are_named_only_when_the_match_is_unique():
    assert check("0.5", 524288, 1000, 70)[0].buffers == ("b1", "b2")
    ambiguous = check("0.5", 262144, 262144, 262144)[0]
    assert (ambiguous.buffers, ambiguous.bytes) == ((), 262144)
    assert "wrapped" in check("-1024", 3 << 30)[0].message

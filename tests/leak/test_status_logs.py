"""The leak test on a loop's readings of /proc/PID/status."""

import random

import pytest

from devprof import api
from devprof.errors import InputError

KIB = 1024


def dump(rss, *, pid=412, file=2000, swap=0, size=None):
    return (
        f"Name:\tsvc\nState:\tS (sleeping)\nTgid:\t{pid}\nPid:\t{pid}\nPPid:\t1\nTracerPid:\t0\n"
        f"VmPeak:\t  990000 kB\nVmSize:\t{size or 900_000:8} kB\nVmHWM:\t   99000 kB\nVmRSS:\t{rss + file:8} kB\n"
        f"RssAnon:\t{rss:8} kB\nRssFile:\t{file:8} kB\nRssShmem:\t       0 kB\nVmSwap:\t{swap:8} kB\nThreads:\t2\n"
    )


FORMS = {
    "bare": lambda rss: f"VmRSS:\t{rss:8} kB\n",
    "a date above": lambda rss: f"Mon Mar  3 10:15:00 UTC 2025\nVmRSS:\t{rss:8} kB\n",
    "on one line": lambda rss: f"2025-03-03 10:15:00 VmSize: 900000 kB VmRSS: {rss} kB VmSwap: 0 kB\n",
    "grep -H": lambda rss: f"/proc/412/status:VmRSS:\t{rss:8} kB\n",
    "grep Rss": lambda rss: f"RssAnon:\t{rss:8} kB\nRssFile:\t 2000 kB\n",
    "whole": dump,
    "whole, in syslog": lambda rss: "".join(f"Mar  3 10:15:00 b watch: {line}\n" for line in dump(rss).splitlines()),
}


@pytest.fixture
def judged(tmp_path):
    def result_of(readings, runs=None, after=""):
        readings = [FORMS["bare"](one) if isinstance(one, int) else one for one in readings]
        (tmp_path / "log").write_text("".join(readings) + after)
        return api.leak_from_log(tmp_path / "log", runs or len(readings) - 1).results[0]

    return result_of


@pytest.mark.parametrize("form", FORMS)
def test_a_leak_and_its_absence_in_each_form(judged, form):
    leaking = judged(FORMS[form](9000 + 64 * run) for run in range(31))
    assert (leaking.exit_code, leaking.leak.verdict, leaking.leak.bytes_per_run) == (1, "leak", 64 * KIB)
    assert judged([FORMS[form](9000)] * 31).leak.verdict == "no-leak"


def test_no_leak_is_cleared_that_is_larger_than_what_would_have_shown(judged):
    verdicts = set()
    for seed in range(400):
        pick = random.Random(seed)
        rate, every, noise = (
            pick.choice((0, 1, 4, 20, 64, 900)),
            pick.choice((1, 1, 3, 7)),
            pick.choice((0, 2, 30, 500)),
        )
        count = pick.choice((2, 3, 5, 16, 31, 200))
        sizes = [9000 + rate * every * (run // every) + 4 * pick.randint(0, noise) for run in range(count)]
        leak = judged(sizes).leak
        verdicts.add(leak.verdict)
        if leak.verdict == "no-leak":
            assert rate * KIB <= leak.detectable_bytes <= 48 * KIB, seed
            assert noise or rate * count < 32, seed
        if leak.verdict == "leak" and count > 5:
            assert rate, seed
    assert verdicts == {"leak", "no-leak", "inconclusive"}


def test_a_slow_leak_shows_in_a_long_log(judged):
    assert judged([9000 + 4 * (run // 8) for run in range(1000)]).leak.verdict == "leak"


def test_a_warm_up_is_no_leak(judged):
    assert judged([3000, 7000, 8800, *[9000] * 28]).leak.verdict == "no-leak"
    assert judged([min(9000, 3000 + 400 * run) for run in range(31)]).leak.verdict == "inconclusive"


def test_a_leak_into_swap_counts(judged):
    assert judged(dump(9000, swap=64 * run) for run in range(31)).leak.bytes_per_run == 64 * KIB


def test_a_leak_is_fitted_within_each_life_of_a_process(judged):
    leak = judged(dump(9000 + 64 * (run % 10), pid=run // 10 + 5) for run in range(30)).leak
    assert (leak.verdict, leak.bytes_per_run, leak.segments) == ("leak", 64 * KIB, (0, 10, 20))


@pytest.mark.parametrize(
    ("readings", "after"),
    [
        ([9000 + 8 * (run % 6) for run in range(61)], ""),
        ([dump(9000, pid=run // 16 + 5) for run in range(31)], ""),
        ([dump(9000, size=900_000 + 8192 * run) for run in range(31)], ""),
        ([dump(9000, file=2000 + 64 * run) for run in range(31)], ""),
        ([9000] * 30 + [9500], ""),
        ([9000] * 3, ""),
        ([9000] * 31, "grep: /proc/412/status: No such file or directory\n"),
        ([9000] * 31, "Out of memory: Killed process 412 (svc) total-vm:9kB, anon-rss:4kB, file-rss:0kB\n"),
    ],
    ids=["sawtooth", "restart", "addresses", "files", "last step", "too short", "gone", "killed"],
)
def test_what_may_hide_a_leak_is_no_pass(judged, readings, after):
    assert judged(readings, after=after).leak.verdict == "inconclusive"


def test_a_last_reading_that_is_cut_is_left_out(judged):
    assert judged([dump(9000)] * 31, after=dump(9000).partition("RssAnon")[0]).leak.verdict == "no-leak"
    assert judged([9000] * 31, after="VmRSS:\t 90").leak.verdict == "no-leak"


def test_the_boards_level_figures_do_not_clear_a_process_that_grows(judged):
    board = "MemTotal: 500000 kB\nMemAvailable: 400000 kB\n"
    assert judged(board + dump(9000 + 64 * run) for run in range(31)).leak.verdict == "leak"


@pytest.mark.parametrize(
    ("readings", "words"),
    [
        ([dump(9000, pid=5 + run % 2) for run in range(8)], "several processes, such as 5 and 6"),
        (["VmRSS: 12 MB\n"] * 3, "Line 1 .* not in kB"),
        ([9000, "VmRSS: 90\n", 9000, 9000], "Line 2 .* not in kB"),
        ([9000, "\n"], "only one reading"),
    ],
)
def test_a_log_that_is_not_one_series_is_refused(judged, readings, words):
    with pytest.raises(InputError, match=words):
        judged(readings)


def test_reconcile_takes_each_reading_for_a_run(tmp_path):
    (tmp_path / "log").write_text("".join(dump(9000 + 64 * run) for run in range(11)))
    leak = api.reconcile(tmp_path / "log").results[0].leak
    assert (leak.verdict, leak.bytes_per_run, leak.runs) == ("leak", 64 * KIB, 10)

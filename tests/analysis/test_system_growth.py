"""A watch of the whole board names what grows, and passes only on evidence."""

import pytest
from support.system_samples import BOARD, TOTAL, process, sample_text

from devprof import api
from devprof.analysis.system.result import analyse_board
from devprof.capture.folder import METADATA
from devprof.capture.metadata import JobMetadata
from devprof.capture.system_sample import save_sample
from devprof.model import Code, Run
from devprof.model.verdicts import Verdict
from devprof.report.content.outcome import outcome_of
from devprof.report.content.verdict import verdict_of

KIB = 1024


def watch(folder, board_at, seconds=20, step=1, **keys):
    """Returns the result of a watch. `board_at` gives the lines and the fields of the sample at each second."""
    METADATA.save(folder / "facts.json", JobMetadata(target="pi", board=BOARD, duration=seconds or None, **keys))
    for number, second in enumerate(range(0, seconds + 1, step)):
        lines, fields = board_at(second)
        save_sample(folder, number, sample_text(*lines, seconds=100 + second, **fields))
    return analyse_board(folder)


def level(second):
    return [process(10, "app", 9000)], {"AnonPages": 9000}


def leaking(second):
    lines = [process(10, "app", 9000), process(11, "app", 1000 + 80 * second)]
    return lines, {"AnonPages": 10000 + 80 * second}


@pytest.mark.parametrize(
    ("name", "board_at"),
    [
        ("app", leaking),
        ("app", lambda s: ([process(10, "app", 900, swap=80 * s)], {"AnonPages": 900, "SwapTotal": 80 * s})),
        ("app", lambda s: ([process(10, "app", shmem=80 * s)], {"Cached": 80 * s, "Shmem": 80 * s})),
        ("/tmp/log", lambda s: ([f"file 9:1 {80 * s} /tmp/log"], {"Cached": 80 * s, "Shmem": 80 * s})),
        ("slab", lambda s: ([], {"Slab": 80 * s})),
        ("other pages of drivers and the kernel", lambda s: ([], {"unowned": 80 * s})),
    ],
)
def test_what_grows_is_named_with_its_rate(tmp_path, name, board_at):
    result = watch(tmp_path, board_at)
    assert [(row.name, row.bytes_per_second) for row in result.system.growing_rows] == [(name, pytest.approx(80 * KIB))]
    assert result.growth.verdict == "grows"
    assert result.growth.seconds_until_full == pytest.approx(TOTAL / 80, rel=0.02)
    assert result.has(Code.STEADY_GROWTH)
    assert verdict_of(result).sentence.startswith(f"{name} gains 80.0 KiB/s")
    assert outcome_of(result) is not Verdict.PASS


def test_a_leak_shows_while_another_program_gives_memory_back(tmp_path):
    def board_at(second):
        return [process(10, "leaks", 80 * second), process(11, "shrinks", 9000 - 80 * second)], {"AnonPages": 9000}

    result = watch(tmp_path, board_at)
    assert (result.growth.verdict, [row.name for row in result.system.growing_rows]) == ("grows", ["leaks"])


@pytest.mark.parametrize(
    "board_at",
    [
        level,
        lambda s: ([], {"Cached": 5000 * s, "Slab": 500 * s, "SReclaimable": 500 * s}),
        lambda s: ([process(10, "reader", files=5000 * s)], {"Cached": 5000 * s}),
        lambda s: (
            [process(10, "reader", shmem=500 * s), "file 9:1 20000 /tmp/model", f"mapped 9:1 {500 * s}"],
            {"Cached": 20000, "Shmem": 20000},
        ),
        lambda s: (["host 10", process(10, "python", 500 * s)], {"AnonPages": 500 * s}),
    ],
    ids=["level", "cache", "mapped file", "mapped file in RAM", "devprof"],
)
def test_cache_and_devprofs_own_memory_are_no_leak(tmp_path, board_at):
    result = watch(tmp_path, board_at)
    assert (result.growth.verdict, result.system.growing_rows) == ("no-growth", [])
    assert outcome_of(result) is Verdict.PASS


@pytest.mark.parametrize(
    ("board_at", "seconds", "step"),
    [(level, 3, 1), (level, 30, 6), (leaking, 30, 15), (lambda s: ([], {"unowned": 9000 * (s > 17)}), 20, 1)],
    ids=["short", "few samples", "three samples", "late step"],
)
def test_a_watch_that_does_not_tell_is_no_pass(tmp_path, board_at, seconds, step):
    result = watch(tmp_path, board_at, seconds, step)
    assert (result.growth.verdict, verdict_of(result).word) == ("inconclusive", "INCONCLUSIVE")
    assert result.has(Code.GROWTH_INCONCLUSIVE)
    assert "RESULT=pass" not in api.report(Run(results=(result,)), "lava")


@pytest.mark.parametrize(("budget", "exit_code"), [(60000, 0), (40000, 1)])
def test_a_budget_is_held_against_the_highest_sample(tmp_path, budget, exit_code):
    result = watch(tmp_path, lambda s: ([], {"unowned": 50000 if s == 2 else 0, "Cached": 500000}), budget=budget * KIB)
    assert (result.exit_code, result.fit.needed_bytes) == (exit_code, 50000 * KIB)


def test_a_watch_that_was_cut_short_keeps_no_budget(tmp_path):
    watch(tmp_path, level, budget=60000 * KIB)
    assert analyse_board(tmp_path, is_whole=False).has(Code.BUDGET_UNCHECKED)


def test_two_images_are_compared_row_by_row_and_by_name(tmp_path):
    def image(name, pid, detector, cached):
        lines = [process(pid, "camera", 20000), process(pid + 1, "detector", detector)]
        fields = {"AnonPages": 20000 + detector, "Cached": cached}
        return Run(results=(watch(tmp_path / name, lambda second: (lines, fields), 0),))

    old = image("old", 10, 30000, 1000)
    same = api.diff(old, image("same", 70, 30000, 400000), max_growth="2%").results[0]
    assert (same.exit_code, [(one.name, one.verdict) for one in same.changes]) == (0, [("in use", "no-growth")])
    grown = api.diff(old, image("grown", 70, 34000, 1000), max_growth="2%").results[0]
    assert grown.exit_code == 1
    assert [(one.name, one.gain) for one in grown.changes] == [("in use", 4000 * KIB), ("detector", 4000 * KIB)]

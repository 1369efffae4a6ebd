"""Leak verdicts on logs of `free` in many layouts, and on series whose trend is known."""

import random

import pytest

from devprof import api
from devprof.analysis.growth.leak.in_process import Inside
from devprof.analysis.growth.leak.result import judge_leak
from devprof.capture.evidence import Reading, Sample
from devprof.model import Result

KIB = 1024
TOTAL, BUFFERS, SHARED = 8_000_000, 100_000, 5_000


def row(label, *values):
    return f"{label} " + " ".join(f"{value:>11}" for value in values) + "\n"


def free(used, cached):
    return TOTAL - used - BUFFERS - cached


MODERN = "  total used free shared buff/cache available\n"
LAYOUTS = {
    "old": lambda u, c: (
        "  total used free shared buffers cached\n"
        + row("Mem:", TOTAL, u + BUFFERS + c, free(u, c), SHARED, BUFFERS, c)
        + row("-/+ buffers/cache:", u, TOTAL - u)
    ),
    "middle": lambda u, c: (
        MODERN + row("Mem:", TOTAL, u, free(u, c), SHARED, BUFFERS + c, TOTAL - u - 9000) + row("Total:", TOTAL, u, 0)
    ),
    "new": lambda u, c: MODERN + row("Mem:", TOTAL, u + 9000, free(u, c), SHARED, BUFFERS + c, TOTAL - u - 9000),
    "wide": lambda u, c: (
        "  total used free shared buffers cache available\n"
        + row("Mem:", TOTAL, u, free(u, c), SHARED, BUFFERS, c, TOTAL - u - 9000)
    ),
    "no available": lambda u, c: MODERN + row("Mem:", TOTAL, u, free(u, c), SHARED, BUFFERS + c, 0),
    "one line": lambda u, c: f"SwapUse 0 CachUse {c} MemUse {u} MemFree {free(u, c)}\n",
    "meminfo": lambda u, c: (
        f"MemTotal: {TOTAL} kB\nMemFree: {free(u, c)} kB\nMemAvailable: {TOTAL - u} kB\nCached: {c} kB\n"
    ),
    **{
        label: lambda u, c, label=label: (
            "  a b c d e f\n"
            + row(label, TOTAL, u, free(u, c), SHARED, BUFFERS + c, TOTAL - u)
            + row("\uc2a4  \uc651:", 1, 0, 1)
        )
        for label in (
            "Speicher:",
            "Pami\u0119\u0107:",
            "Mem.:",
            "\u041f\u0430\u043c.:",
            "BNh\u1edb:",
            "\u5185\u5b58\uff1a",
            "\uba54\ubaa8\ub9ac:",
            "Muisti:",
        )
    },
}


def read(tmp_path, text, runs=30, **options):
    (tmp_path / "log").write_text(text)
    return api.leak_from_log(tmp_path / "log", runs, **options).results[0].leak


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_leak_and_ignores_the_cache(tmp_path, layout):
    table = LAYOUTS[layout]
    leak = read(tmp_path, table(1_000_000, 500_000) + "run 1\n" + table(1_030_000, 900_000))
    assert (leak.verdict, leak.bytes_per_run, leak.interval_bytes) == ("leak", 1000 * KIB, None)
    clean = read(tmp_path, table(1_000_000, 500_000) + table(1_000_000, 900_000))
    assert (clean.verdict, clean.bytes_per_run) == ("no-leak", 0)


@pytest.mark.parametrize("snapshots", [31, 30])
def test_many_snapshots_give_an_interval(tmp_path, snapshots):
    noise = random.Random(0)
    leak = read(
        tmp_path, "".join(LAYOUTS["new"](1_000_000 + 64 * i + noise.randrange(40), 0) for i in range(snapshots))
    )
    assert leak.verdict == "leak" and leak.interval_bytes[0] < 64 * KIB < leak.interval_bytes[1]


def test_units(tmp_path):
    tables = [MODERN + row("Mem:", 7800, used, 7300 - used, 5, 500, 7700 - used) for used in (1000, 1300)]
    assert read(tmp_path, "".join("$ free -m\n" + table for table in tables)).bytes_per_run == 10 << 20
    assert read(tmp_path, "".join(tables), unit="MiB").bytes_per_run == 10 << 20
    human = MODERN + "Mem: 7,6Gi 1,0Gi 6,1Gi 5,0Mi 512Mi 6,5Gi\n"
    assert read(tmp_path, human * 2).verdict == "inconclusive"


def test_a_free_that_shows_no_cache_cannot_prove_a_leak(tmp_path):
    tables = (
        "  total used free shared buffers\n" + row("  Mem:", TOTAL, used, TOTAL - used, 0, 10)
        for used in (1000, 900_000)
    )
    assert read(tmp_path, "".join(tables)).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (LAYOUTS["new"](1000, 0), "second one"),
        (LAYOUTS["new"](1000, 9) + LAYOUTS["old"](1000, 9), "mixes layouts"),
        (LAYOUTS["new"](1000, 9) + LAYOUTS["new"](1000, 9).replace("8000000", "800000"), "Line 4"),
        (LAYOUTS["new"](1000, 9) * 8, "spread evenly"),
        ((MODERN + row("Mem:", 7800, 1000, 6300, 5, 500, 6700)) * 2, "--unit"),
    ],
)
def test_an_unclear_log_names_the_cause(tmp_path, text, words):
    with pytest.raises(api.DevprofError, match=words):
        read(tmp_path, text)


def judged(*sessions, idle=0):
    """Each session is the kernel slab in use, run by run."""

    def reading(kind, boot, index, slab):
        memory = {"MemTotal": 1 << 30, "MemFree": (1 << 29) - round(slab), "SUnreclaim": round(slab)}
        return Reading(kind=kind, boot_id=str(boot), sample=Sample(seconds=index, meminfo=memory))

    readings = [reading("idle" if i else "idle-start", 0, i, idle * i) for i in range(11)]
    readings += [
        reading("run" if i else "start", boot, i, slab)
        for boot, series in enumerate(sessions)
        for i, slab in enumerate(series)
    ]
    return judge_leak(Result(), readings, Inside()).leak


def test_drift_steps_and_wandering_noise_are_not_leaks():
    assert judged([1.8 * KIB * i for i in range(31)]).verdict == "no-leak"
    assert judged([(i > 15) * 400 * KIB for i in range(31)]).verdict != "leak"
    assert judged([64 * KIB * i for i in range(31)], idle=64 * KIB).verdict == "no-leak"
    walks = [
        [sum(noise.gauss(0, 40 * KIB) for noise in [random.Random(seed)] for _ in range(i)) for i in range(31)]
        for seed in range(200)
    ]
    assert sum(judged(walk).verdict == "leak" for walk in walks) <= 4


def test_no_trend_crosses_a_reboot():
    assert judged([0] * 16, [50 << 20] * 16).bytes_per_run == 0
    leak = judged(*([level + 64 * KIB * i for i in range(16)] for level in (50 << 20, 0)))
    assert (leak.verdict, leak.bytes_per_run, leak.segments, leak.where[0].name) == (
        "leak",
        64 * KIB,
        (0, 16),
        "kernel slab",
    )


@pytest.mark.parametrize("every", [3, 7, 10, 13])
def test_a_leak_in_steps_of_several_runs_is_never_cleared(every):
    assert judged([12 * KIB * every * (i // every) for i in range(31)]).verdict != "no-leak"


def test_an_idle_board_that_gives_memory_back_may_hide_a_leak():
    assert [judged([0] * 31, idle=-given * KIB).verdict for given in (4, 400)] == ["no-leak", "inconclusive"]


@pytest.mark.parametrize("fields", [{}, {"MemTotal": 1 << 30}])
def test_a_meminfo_that_could_not_be_read_clears_nothing(fields):
    samples = (Sample(seconds=run, meminfo=fields) for run in range(31))
    readings = [Reading(kind="run" if sample.seconds else "start", boot_id="a", sample=sample) for sample in samples]
    result = judge_leak(Result(), readings, Inside())
    assert result.leak.verdict == "inconclusive" and "MemFree" in result.findings[0].message

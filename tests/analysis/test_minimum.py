"""The search for the minimum and the judging of its runs, against a pretended kernel."""

import pytest

from devprof.analysis.minimum.outcome import is_thrashing
from devprof.analysis.minimum.search import ExpectedRange, next_limit
from devprof.board.cgroup import find_hierarchy
from devprof.capture.trials import CgroupCounts
from devprof.model import Trial

KIB, MIB = 1 << 10, 1 << 20
PAGES_A_MIB = 256


def search(will_do, expected):
    trials = []
    while limit := next_limit(trials, expected):
        trials.append(Trial(limit_bytes=limit, outcome="ok" if will_do(limit, trials) else "killed"))
    return trials


def answer(trials):
    fails = max(trial.limit_bytes for trial in trials if trial.outcome != "ok")
    return min(trial.limit_bytes for trial in trials if trial.limit_bytes > fails)


@pytest.mark.parametrize(
    ("need", "most_runs"), [(40.2, 4), (39.5, 5), (41.5, 10), (30, 10), (3, 14), (70, 10), (99, 5), (104, 8)]
)
def test_the_search_ends_just_above_the_need_wherever_that_lies(need, most_runs):
    trials = search(lambda limit, _: limit >= need * MIB, ExpectedRange(unreclaimable=40 * MIB, with_files=100 * MIB))
    assert need * MIB <= answer(trials) <= need * MIB * 1.03
    assert len(trials) <= most_runs


def test_a_lucky_run_at_the_edge_is_not_the_answer():
    def will_do(limit, earlier):
        return limit >= 41 * MIB or not earlier

    assert answer(search(will_do, ExpectedRange(unreclaimable=40 * MIB, with_files=42 * MIB))) >= 41 * MIB


@pytest.mark.parametrize("always", [True, False])
def test_the_search_ends_if_no_limit_makes_a_difference(always):
    assert len(search(lambda *_: always, ExpectedRange(unreclaimable=MIB, with_files=2 * MIB))) <= 14


def counts(version=2, limit_hits=9, **stat):
    return CgroupCounts(version=version, page_bytes=4096, stat=stat, oom_kills=0, limit_hits=limit_hits)


def test_evicting_what_was_read_once_is_no_thrashing_and_reading_it_twice_is():
    unlimited = counts(limit_hits=0, file=64 * MIB)
    assert not is_thrashing(counts(file=MIB, pgsteal=63 * PAGES_A_MIB), unlimited)
    assert is_thrashing(counts(file=MIB, pgsteal=127 * PAGES_A_MIB, workingset_refault_file=0), unlimited)
    assert is_thrashing(counts(file=MIB, workingset_refault=20 * PAGES_A_MIB), unlimited)
    assert not is_thrashing(counts(file=MIB, pgsteal=127 * PAGES_A_MIB, pglazyfreed=64 * PAGES_A_MIB), unlimited)


@pytest.mark.parametrize(("files", "most"), [(1, 4), (64, 16)])
def test_thrashing_takes_both_a_quarter_of_the_files_and_4_mib(files, most):
    unlimited = counts(limit_hits=0, file=files * MIB)
    assert not is_thrashing(counts(workingset_refault_file=most * PAGES_A_MIB), unlimited)
    assert is_thrashing(counts(workingset_refault_file=most * PAGES_A_MIB + 1), unlimited)


def test_on_version_1_anonymous_pages_are_not_taken_for_files():
    files, churn = 64 * PAGES_A_MIB, 500 * PAGES_A_MIB
    unlimited = counts(1, limit_hits=0, cache=64 * MIB, pgpgin=files)
    assert not is_thrashing(counts(1, pgpgin=files + churn, pgfault=churn), unlimited)
    assert is_thrashing(counts(1, pgpgin=2 * files, pgfault=files, pgmajfault=files), unlimited)


UNIFIED = "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
HYBRID = (
    "31 30 0:27 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
    "32 30 0:28 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n"
    "33 30 0:29 /box /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
)


@pytest.mark.parametrize(
    ("mounts", "memberships", "found"),
    [
        (UNIFIED, "0::/a/b\n", (2, ["/sys/fs/cgroup/a/b", "/sys/fs/cgroup/a", "/sys/fs/cgroup"])),
        (HYBRID, "4:cpu:/c\n3:memory:/box/m\n0::/u\n", (1, ["/sys/fs/cgroup/memory/m", "/sys/fs/cgroup/memory"])),
        (HYBRID, "3:memory:/elsewhere\n", (1, ["/sys/fs/cgroup/memory"])),
        ("1 1 0:2 / / rw - rootfs rootfs rw\nnonsense\n", "0::/\n", None),
    ],
)
def test_the_memory_controller_is_found(mounts, memberships, found):
    assert find_hierarchy(mounts, memberships) == found

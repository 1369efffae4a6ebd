"""The kernel's reports of shortages in a saved log: whose they are, and who had the board's memory."""

import random
from collections import Counter
from pathlib import Path

import pytest
from support.kernel_reports import KERNELS, MadeUpBoard

from devprof import api
from devprof.errors import InputError
from devprof.report.content.verdict import verdict_of

KIB, MIB = 1 << 10, 1 << 20
REAL = Path(__file__).parent.parent / "data/kernel-reports"
ANNOUNCED = "This network will try to allocate 300.5 MB on the heap"
SUCCEEDED = "Comparison: Default network test  succeeded!!!"
CMA_REFUSED = "[ 81.757756] cma: cma_alloc: reserved: alloc failed, req-size: 1024 pages, ret: -12"


def killed(name, pid=431):
    return (
        f"[  640.201100] Out of memory: Killed process {pid} ({name}) total-vm:9000kB, anon-rss:8000kB, file-rss:192kB"
    )


@pytest.fixture
def read(tmp_path):
    def result_of(lines, encoding="utf-8", end="\n"):
        (tmp_path / "log").write_bytes("".join(line + end for line in lines).encode(encoding))
        return api.reconcile(tmp_path / "log").results[0]

    return result_of


def said(result, code="out-of-memory"):
    return next(finding.message for finding in result.findings if finding.code == code)


def rows(result):
    return Counter({row.name: row.bytes for row in result.system.rows})


def assert_adds_up(system):
    *named, rest = system.rows
    assert sum(row.bytes for row in system.rows) == system.total_bytes
    assert rest.unexplained and all(row.bytes >= 0 for row in named)


@pytest.mark.parametrize("kernel", KERNELS)
def test_each_kernels_report_gives_the_board_that_it_was_made_from(read, kernel):
    for seed in range(15):
        board = MadeUpBoard(seed, kernel)
        result, victim, page = read(board.as_logged(board.report())), board.processes[0], board.page
        assert (result.status, [finding.code for finding in result.findings]) == ("out-of-memory", ["out-of-memory"])
        assert [(one.pid, one.command, one.peak_rss_bytes) for one in result.processes] == [
            (victim.pid, victim.name, victim.rss * page)
        ]
        assert "also" not in said(result)
        assert_adds_up(result.system)
        assert (result.system.total_bytes, rows(result)["unexplained"]) == (board.total * page, board.hidden * page)
        kinds = Counter()
        for row in result.system.rows[:-1]:
            kinds[row.kind] += row.bytes // page if row.kind != "process" else row.bytes / page
        assert kinds["process"] == pytest.approx(board.anon + board.mapped)
        assert (kinds["ram-files"], kinds["free"]) == (board.shmem + board.ramfs, board.free)
        assert kinds["kernel"] == board.slab + board.tables + board.stacks
        for process in board.processes:
            assert rows(result)[process.name] == pytest.approx(process.anon * page, abs=board.mapped * page)


def test_a_report_that_is_cut_anywhere_never_passes_and_still_adds_up(read):
    for seed in range(150):
        board = MadeUpBoard(seed)
        text = "\n".join(board.as_logged(board.report()))
        first, last = text.index("oom-killer") + 10, text.rindex("oom_reaper") - 60
        kept = text[board.random.randrange(last) :] if seed % 2 else text[: board.random.randrange(first, len(text))]
        result = read([kept])
        assert result.exit_code == 5, seed
        if result.system:
            assert_adds_up(result.system)


def test_lines_that_are_lost_or_garbled_give_no_traceback(read):
    for seed in range(150):
        board, pick = MadeUpBoard(seed), random.Random(seed)
        lines = [line for line in board.report()[1:] if line and pick.random() > 0.15]
        for index in pick.sample(range(len(lines)), 5):
            at = pick.randrange(len(lines[index]))
            lines[index] = lines[index][:at] + pick.choice(("", "0", "9" * 30, " -1 ", "\n")) + lines[index][at + 3 :]
        result = read([board.report()[0], *lines])
        assert result.status == "out-of-memory"
        if result.system:
            assert_adds_up(result.system)


@pytest.mark.parametrize("without", [("*",), ("*", "total-vm"), ("*", " free:")])
def test_the_size_of_a_page_is_worked_out_from_whatever_is_left(read, without):
    for board in map(MadeUpBoard, range(8)):
        result = read([line for line in board.report() if not any(word in line for word in without)])
        assert result.system.total_bytes == board.total * board.page or board.kernel == (4, 1)


def test_a_size_of_page_that_nothing_shows_is_said_to_be_assumed(read):
    result = read(["x invoked oom-killer: order=0", "1000 pages RAM"])
    assert result.system.total_bytes == 4000 * KIB and "4 KiB is assumed" in said(result, "kernel-report-partial")


def test_a_real_report_gives_what_the_programs_took():
    """MemTotal was 135324 kB. The workers are four forks, and ring is two that share a mapping."""
    result = api.reconcile(REAL / "aarch64-6.1.txt").results[0]
    took = {"camera": 20, "logger": 5, "locked": 6, "ring": 8}
    took |= {"huge pages set aside": 8, "other files that cannot leave RAM": 6}
    assert {name: rows(result)[name] / MIB for name in took} == pytest.approx(took, abs=0.4)
    assert rows(result)["workers"] / MIB == pytest.approx(12, abs=2)
    assert result.system.total_bytes == 135324 * KIB
    assert verdict_of(result).sentence.startswith("net.elf was killed at 14.2 MiB")


def test_a_real_report_with_rss_by_kind_counts_shared_pages_once():
    """MemTotal was 412172 kB. A driver held 96 MiB of CMA, and the idle board has 18 MiB that no counter shows."""
    result = api.reconcile(REAL / "aarch64-6.12.txt").results[0]
    took = {"camera": 20, "workers": 12, "ring": 8, "unexplained": 96 + 18}
    assert {name: rows(result)[name] / MIB for name in took} == pytest.approx(took, abs=1)
    assert result.system.total_bytes == 412172 * KIB and "drivers' buffers" in said(result)


def test_a_cgroups_limit_is_not_the_boards():
    result = api.reconcile(REAL / "cgroup-6.1.txt").results[0]
    assert (result.status, result.system) == ("out-of-memory", None)
    assert "cgroup /app reached its limit of 16.0 MiB" in said(result)


def test_a_cgroup_of_version_1_lists_its_processes(read):
    board = MadeUpBoard(1, (4, 9))
    start = ["x invoked oom-killer: order=0", "Task in /a/b killed as a result of limit of /a"]
    stats = ["memory: usage 2048kB, limit 2048kB, failcnt 9", "Memory cgroup stats for /a: cache:0KB active_anon:8KB"]
    result = read([*start, *stats, *board.table(), *board.kill()])
    assert "cgroup /a reached its limit of 2.00 MiB" in said(result)
    assert {one.command: one.peak_rss_bytes for one in result.processes} == {
        process.name: process.rss * board.page for process in board.processes
    }


@pytest.mark.parametrize(
    ("line", "victim"),
    [
        (killed("capture"), ("capture", 8 * MIB)),
        ("Killed process 7, UID 0, (a b) total-vm:9kB, anon-rss:4kB, file-rss:4kB", ("a b", 8 * KIB)),
        ("Out of memory (oom_kill_allocating_task): Kill process 7 (x) score 0 or sacrifice child", ("x", None)),
        ("oom-kill:constraint=CONSTRAINT_NONE,nodemask=(null),task=x,pid=7,uid=0", ("x", None)),
        ("oom_reaper: reaped process 7 (x), now anon-rss:0kB, file-rss:0kB", ("x", None)),
        ("lowmemorykiller: Killing 'x' (7), adj 0,", ("x", None)),
        ("Out of memory: Killed process 7 (cap", ("cap", None)),
        ("Kernel panic - not syncing: System is deadlocked on memory", None),
        ("systemd[1]: app.service: A process of this unit has been killed by the OOM killer.", None),
    ],
)
def test_one_line_is_enough(read, line, victim):
    result = read([line])
    assert (result.status, result.system) == ("out-of-memory", None)
    assert [(one.command, one.peak_rss_bytes) for one in result.processes] == ([victim] if victim else [])


@pytest.mark.parametrize(
    "line",
    ["supervisor: Killed process 9 (helper)", CMA_REFUSED.replace("-12", "-4"), "alloc: out of memory handler set"],
)
def test_other_words_are_no_report(read, line):
    with pytest.raises(InputError, match="no report of the kernel's"):
        read([line])


def test_of_several_reports_the_last_whole_one_is_shown_and_each_victim_named_once(read):
    first, second = MadeUpBoard(1), MadeUpBoard(2)
    refusal = ["kworker/0:1: page allocation failure: order:4, mode:0x40d0", *MadeUpBoard(3).mem_info()]
    result = read([*first.report(), *second.report(), *first.report()[-3:], *refusal, killed("late", 9)])
    assert (result.system.total_bytes, result.processes[0].pid) == (second.total * second.page, second.processes[0].pid)
    assert said(result).count(f"(pid {first.processes[0].pid})") == said(result).count("late (pid 9)") == 1
    assert "1 more refusal of contiguous pages" in said(result)


def test_a_refusal_of_pages_shows_the_board_without_its_processes(read):
    board = MadeUpBoard(4)
    result = read(["kworker/0:1: page allocation failure: order:4, mode:0x40d0", *board.mem_info()])
    assert result.status == "out-of-memory" and "kills nothing" in said(result)
    assert rows(result)["all processes"] == (board.anon + board.mapped) * board.page


def test_a_refusal_of_cma_is_named_as_such(read):
    result = read([CMA_REFUSED, "cma: number of available pages: 200@8+56@4000=> 256 free of 32768 total pages"])
    assert result.status == "out-of-memory"
    assert "CMA ran out: it refused a driver 4.00 MiB in one piece, with 1.00 MiB of its 128.0 MiB left" in said(result)


def test_a_drivers_own_line_counts_once_with_or_without_that_of_cma(read):
    line = "unicam fe801000.csi: dma alloc of size 4194304 failed"
    assert said(read([line])) == said(read([CMA_REFUSED, line]))
    assert said(read([line])).startswith("CMA ran out: it refused a driver 4.00 MiB.")


def test_a_refusal_of_cma_in_the_middle_of_a_report_does_not_cut_it(read):
    lines = MadeUpBoard(8).report()
    assert read([*lines[:12], CMA_REFUSED, *lines[12:]]).system == read(lines).system


def test_cma_that_programs_pages_cannot_fill_is_the_drivers(read):
    board = MadeUpBoard(5, (6, 1))
    movable = board.anon + board.shmem + board.cache + board.ramfs
    board.cma = movable + 60
    assert rows(read(board.report()))["other buffers in CMA"] == 60 * board.page


@pytest.mark.parametrize(
    ("lines", "status"),
    [
        ([ANNOUNCED, killed("net.elf")], "out-of-memory"),
        ([ANNOUNCED, killed("anything")], "out-of-memory"),
        ([ANNOUNCED, CMA_REFUSED], "out-of-memory"),
        ([killed("anything"), ANNOUNCED], "out-of-memory"),
        ([ANNOUNCED, killed("anything"), ANNOUNCED, SUCCEEDED], "out-of-memory"),
        ([ANNOUNCED, SUCCEEDED, ANNOUNCED, killed("anything")], "out-of-memory"),
        ([ANNOUNCED, SUCCEEDED, killed("net.elf")], "out-of-memory"),
        ([ANNOUNCED, SUCCEEDED, killed("lm_arm")], "out-of-memory"),
        ([ANNOUNCED, SUCCEEDED, killed("anything"), "Killed"], "out-of-memory"),
        (["root@b:~# ./detect_all_the_cats x", ANNOUNCED, SUCCEEDED, killed("detect_all_the_")], "out-of-memory"),
        ([ANNOUNCED[:30] + killed("anything"), ANNOUNCED[30:]], "out-of-memory"),
        ([ANNOUNCED, "Killed"], "crashed"),
        ([ANNOUNCED, "run.sh: line 3:   431 Killed                  ./net"], "crashed"),
        ([ANNOUNCED, killed("browser"), SUCCEEDED], "ok"),
        ([ANNOUNCED, CMA_REFUSED, SUCCEEDED], "ok"),
        ([killed("net.elf"), "Killed", ANNOUNCED, SUCCEEDED], "ok"),
        (["# ./net x", ANNOUNCED, SUCCEEDED, "# browser", killed("browser")], "ok"),
    ],
)
def test_only_a_run_that_was_seen_to_end_shows_that_a_kill_was_another_programs(read, lines, status):
    result = read(lines)
    assert result.status == status
    assert ("out-of-memory-elsewhere" in [finding.code for finding in result.findings]) == (status == "ok")


@pytest.mark.parametrize(("encoding", "end"), [("utf-16", "\r\n"), ("utf-8-sig", "\r\r\n"), ("utf-8", "\x1b[0m\r")])
def test_the_form_of_the_file_does_not_matter(read, encoding, end):
    lines = MadeUpBoard(6).report()
    assert read(lines, encoding, end) == read(lines)


def test_counters_that_rsyslog_has_put_on_one_line_are_read(read):
    lines = MadeUpBoard(7).report()
    assert read([*lines[:3], "#012".join(lines[3:9]), *lines[9:]]) == read(lines)

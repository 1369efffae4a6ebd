"""The whole job's memory, from records of the monitor that are written out by hand."""

import pytest
from support.evidence import PAGE, analyse, codes_of, execution, finding_of, sealed, snapshot_text
from support.programs import KIB, MIB

from devprof.analysis.measurement import analyse_first_pass
from devprof.model import Board, JobMemory

START = "start version=1 page=4096 emulated=0\n"
END = "end peak=900 count=5 mapped=0 overflowed=0\n"
# Of the hooks' five pages, one is code. Two of the others are their table, of which one is shared with the agent.
HOOKS = """
    map start=0x10000 size=4096 mode=r-xp rss=4096 path=/tmp/devprof-hooks.so
    pages runs=1f
    image start=0x10000 end=0x11000 bias=0x10000 path=/tmp/devprof-hooks.so
    map start=0x20000 size=12288 mode=rw-p rss=12288 anon=12288
    pages runs=3a
    map start=0x23000 size=4096 mode=rw-s rss=4096 path=/memfd:devprof-profiles
    pages runs=1f
    range owner=hooks start=0x20000 size=16384
"""
WITH_HOOKS = snapshot_text(HOOKS, closing=f"table={2 * PAGE} profile={PAGE}")


def line(tag, **keys):
    return " ".join([tag, *(f"{key}={value}" for key, value in keys.items() if value is not None)]) + "\n"


def process(pid=7, rss=10 * MIB, **keys):
    usual = {"order": pid, "command": f"p{pid}", "swap": 0, "anon": 0, "shared": 0, "tables": 0, "table": 0}
    flags = {"hooked": 1, "finished": 1, "replaced": 0, "running": 0}
    return line("process", pid=pid, rss=rss, **usual | flags | keys)


def job(rss=0, processes=1, **keys):
    usual = {"swap": 0, "anon": 0, "shared": 0, "tables": 0, "largest": 10 * MIB, "maxrss": 0, "overrun": 0}
    return line("job", rss=rss, processes=processes, **usual | keys)


def capture(*records):
    return sealed(START + END + "".join(records))


def measured(*records, **given):
    return analyse(capture=capture(*records), **given)


def test_rss_and_swap_are_from_one_moment_and_the_rest_each_from_its_own():
    together = job(12 * MIB, 2, anon=3 * MIB, shared=5 * KIB, tables=40 * KIB, heap=2000, shmem=MIB)
    swapping = process(8, 4 * MIB, swap=9 * MIB, anon=11 * MIB, heap=3000)
    result = measured(swapping, process(shared=7 * KIB, order=9), together)
    assert result.job == JobMemory(
        rss_bytes=4 * MIB,
        swap_bytes=9 * MIB,
        anonymous_bytes=11 * MIB,
        heap_bytes=3000,
        shared_bytes=7 * KIB,
        page_table_bytes=40 * KIB,
        ram_file_bytes=MIB,
    )
    assert [(each.pid, each.peak_rss_bytes) for each in result.processes] == [(7, 10 * MIB), (8, 4 * MIB)]
    assert finding_of(result, "child-processes").severity == "info"


@pytest.mark.parametrize(("rise", "counted"), [(512 * KIB - 1, 0), (512 * KIB, 512 * KIB)])
def test_files_in_ram_count_once_they_are_more_than_devprofs_own(rise, counted):
    assert measured(process(), job(shmem=rise)).job.ram_file_bytes == counted


def test_the_hooks_code_is_taken_only_from_the_processes_that_have_it():
    records = process(anon=MIB), process(8, 2 * MIB, hooked=0), job(0, 2)
    result = measured(*records, snapshot=WITH_HOOKS)
    assert (result.job.rss_bytes, result.job.anonymous_bytes) == (10 * MIB - 3 * PAGE, MIB - 2 * PAGE)
    assert [each.peak_rss_bytes for each in result.processes] == [10 * MIB - 3 * PAGE, 2 * MIB]


def test_the_jobs_heap_is_unknown_unless_the_monitor_knew_that_of_every_process():
    assert measured(process(heap=900), job()).job.heap_bytes is None
    assert measured(process(), job(heap=0)).job.heap_bytes == 900
    assert measured(process(), job(heap=5), unhooked="it is static").job.heap_bytes is None


@pytest.mark.parametrize(
    ("other", "totals", "code"),
    [
        ({}, {}, None),
        ({}, {"overrun": 1}, "process-missed"),
        ({}, {"maxrss": 20 * MIB}, "process-missed"),
        ({"running": 1}, {}, "still-running"),
    ],
)
def test_a_job_that_was_not_seen_whole_cannot_keep_its_budget(other, totals, code):
    records = capture(process(), process(8, MIB, **other), job(11 * MIB, 2, **totals))
    result = analyse_first_pass(execution(capture=records, budget=100 * MIB))
    assert codes_of(result) & {"process-missed", "still-running", "budget-unchecked"} == (
        {code, "budget-unchecked"} if code else set()
    )
    assert (result.job.complete, result.exit_code) == ((False, 1) if code else (True, 0))


def test_a_job_that_was_only_attached_to_may_go_on_running():
    result = measured(process(running=1, hooked=0), process(8, running=1, hooked=0), job(0, 2), attached=True)
    assert result.job.complete and not codes_of(result) & {"still-running", "process-sampled"}


@pytest.mark.parametrize(
    ("first", "other", "named"),
    [
        ({}, {"hooked": 0}, "p8 (pid 8) ran"),
        ({"replaced": 1}, {}, "p7 (pid 7) ran"),
        ({"hooked": 0}, {}, None),
        ({}, {"hooked": 0, "rss": 0}, None),
    ],
)
def test_a_process_without_hooks_is_named_as_sampled(first, other, named):
    result = measured(process(**first), process(8, **other), job(0, 2))
    messages = [finding.message for finding in result.findings if finding.code == "process-sampled"]
    assert [message[: len(named or "")] for message in messages] == ([named] if named else [])


@pytest.mark.parametrize(
    ("largest", "kernel", "counted"),
    [
        (10 * MIB, 10 * MIB + 512 * KIB, False),
        (10 * MIB, 10 * MIB + 513 * KIB, True),
        (100 * MIB, 102 * MIB, False),
        (100 * MIB, 102 * MIB + KIB, True),
    ],
)
def test_a_peak_that_only_the_kernel_saw_counts_as_anonymous_without_the_hooks(largest, kernel, counted):
    records = process(rss=largest, anon=MIB, table=2 * PAGE), job(largest=largest, maxrss=kernel)
    result = measured(*records, snapshot=WITH_HOOKS)
    missed = kernel - 2 * PAGE - largest if counted else 0
    assert result.job.rss_bytes == result.processes[0].peak_rss_bytes == largest - 3 * PAGE + missed
    assert result.job.anonymous_bytes == MIB - 2 * PAGE + missed
    assert result.job.complete and not codes_of(result) & {"process-missed", "child-processes"}


def test_what_was_in_swap_is_no_part_of_a_missed_peak():
    memory = measured(process(swap=3 * MIB), job(maxrss=15 * MIB)).job
    assert (memory.rss_bytes, memory.swap_bytes, memory.anonymous_bytes) == (12 * MIB, 3 * MIB, 2 * MIB)


def test_a_job_of_which_nothing_was_read_is_unknown_and_not_zero():
    assert measured(process(rss=0), job(largest=0, heap=0)).job == JobMemory(heap_bytes=900, complete=False)


def test_an_interrupted_job_is_not_complete():
    assert not measured(process(), job(), interrupted=True).job.complete


@pytest.mark.parametrize(("records", "heap"), [("", 900), ("fork\n", None), (START + END, None)])
def test_without_the_monitor_only_a_single_process_is_the_whole_job(records, heap):
    snapshot = snapshot_text(HOOKS + "map start=0x40000 size=16384 mode=rw-p rss=8192 anon=8192 swap=4096")
    result = measured(records, snapshot=snapshot)
    assert result.job == JobMemory(
        rss_bytes=2 * PAGE, swap_bytes=PAGE, anonymous_bytes=3 * PAGE, heap_bytes=heap, complete=heap is not None
    )
    severities = [finding.severity for finding in result.findings if finding.code == "child-processes"]
    assert severities == (["warning"] if "fork" in records else [])


def test_a_snapshot_that_was_cut_short_still_gives_the_swap():
    snapshot = sealed("map start=0x40000 size=16384 mode=rw-p rss=0 swap=8192")
    assert measured("rss phase=run bytes=4096 anon=0 source=smaps", snapshot=snapshot).job.peak_bytes == 3 * PAGE


def test_under_qemu_user_the_monitors_figures_are_the_emulators():
    board = Board(abi="armhf", kernel="6.1", cores=1, page_bytes=PAGE, emulation="user")
    assert measured(process(), job(), board=board).job == JobMemory(heap_bytes=900)


def total_records(resident, most=None):
    zeros = dict.fromkeys(("hooks", "tables", "beyond", "earlier", "mapped", "threads", "pipes", "sockets", "file"), 0)
    figures = {"least": resident, "likely": resident, "most": most or resident}
    return [line("total", moment=moment, **figures, **zeros) for moment in figures]


@pytest.mark.parametrize("budget_on", ["total", "rss", "anonymous"])
@pytest.mark.parametrize(
    ("records", "verdict"),
    [
        ((process(anon=9 * MIB), *total_records(10 * MIB)), "fits"),
        ((process(anon=9 * MIB, earlier=30 * MIB), *total_records(10 * MIB)), "unknown"),
        ((process(anon=9 * MIB), *total_records(10 * MIB, most=30 * MIB)), "unknown"),
    ],
    ids=["level", "higher before the watch", "not read at its peak"],
)
def test_a_peak_that_may_have_been_higher_keeps_no_budget_below_it(records, verdict, budget_on):
    saved = execution(capture=capture(*records, job()), budget=20 * MIB, budget_on=budget_on)
    assert analyse_first_pass(saved).fit.verdict == verdict

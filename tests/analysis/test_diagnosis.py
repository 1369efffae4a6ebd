"""Why a program did not end well, from evidence that is written out by hand."""

import errno

import pytest
from msgspec.structs import replace
from support.evidence import analyse, codes_of, finding_of, sealed
from support.executions import END, INIT_DONE, KILLED, RUN_DONE, SEGFAULT, START, alloc, exited, process

from devprof.base.units import MIB
from devprof.capture.evidence import Ending, Loss
from devprof.capture.headroom import Headroom
from devprof.engines.output_patterns import OutputPatterns
from devprof.model import Board

TEN_MIB = Headroom(meminfo={"MemAvailable": 10 * MIB})
TIMED_OUT = replace(KILLED, timed_out=True, seconds=9)
REFUSED = f"refused phase=init bytes={8 * MIB} caller=0x1"
LOADER = "net: error while loading shared libraries: libx.so\n"
REJECTING = OutputPatterns(rejection="(wrong shape)")


@pytest.mark.parametrize(
    ("given", "code", "words"),
    [
        ({"ending": None, "lost": Loss(message="Gone.", hint="", code="link-lost")}, "link-lost", "Gone."),
        ({"ending": KILLED, "interrupted": True}, "interrupted", "Interrupted after"),
        ({"ending": replace(exited(127), exec_errno=errno.ENOENT)}, "bad-input", "its loader is missing"),
        ({"ending": replace(exited(127), exec_errno=errno.EACCES)}, "board-unusable", "Permission denied"),
        ({"disk_full": True}, "disk-full", "filled up"),
        ({"ending": exited(127), "output": LOADER}, "board-unusable", "libx.so"),
        ({"ending": exited(1), "output": LOADER}, "board-unusable", "libx.so"),
        ({"ending": exited(2), "output": "wrong shape\n", "patterns": REJECTING}, "bad-input", "rejects its input"),
    ],
)
def test_a_failure_that_is_not_the_programs_own_is_an_error_of_devprof(given, code, words):
    error = analyse(**given).error
    assert error.code == code and words in error.message


def test_a_program_that_ends_well_may_print_what_looks_like_a_failure():
    result = analyse(output=LOADER + "wrong shape\nstd::bad_alloc\n", patterns=REJECTING)
    assert (result.status, result.error) == ("ok", None)


@pytest.mark.parametrize(
    ("given", "status", "code", "words"),
    [
        ({"ending": exited(3), "output": "one\ntwo\n\n"}, "crashed", "exit-status", "status 3. Its last words: two"),
        ({"ending": SEGFAULT}, "crashed", "signal", "SIGSEGV: it used memory that it does not have."),
        ({"ending": replace(SEGFAULT, signal=40)}, "crashed", "signal", "died of signal 40."),
        ({"ending": KILLED}, "crashed", "signal", "something on the board killed it"),
        ({"ending": KILLED, "console": "Killed process 77 (x)"}, "crashed", "signal", "SIGKILL"),
        ({"ending": KILLED, "console": "Killed process 7 (x)"}, "out-of-memory", "out-of-memory", "kernel killed"),
        ({"ending": KILLED, "oom_kills": 1}, "out-of-memory", "out-of-memory", "probably killed"),
        ({"ending": SEGFAULT, "oom_kills": 1}, "crashed", "signal", "SIGSEGV"),
        ({"ending": exited(134), "output": "std::bad_alloc\n"}, "out-of-memory", "out-of-memory", "ran out of"),
        ({"ending": TIMED_OUT, "capture": sealed(START + INIT_DONE)}, "timeout", "timeout", "past the phase init"),
    ],
)
def test_the_status_and_its_reason(given, status, code, words):
    result = analyse(**given)
    assert result.status == status and words in finding_of(result, code).message


def test_neither_the_end_of_a_duration_nor_that_of_an_attached_process_is_a_failure():
    assert analyse(ending=TIMED_OUT, duration=9).status == "ok"
    assert analyse(ending=Ending(pid=7, exit_status=None), attached=True, duration=9).status == "ok"


def test_the_last_words_are_the_programs_own_and_are_cut_at_their_start():
    output = "x" * 500 + "end\nneeds 5 bytes\n" + sealed(END) + "qemu: uncaught target signal 11\n"
    result = analyse(ending=SEGFAULT, output=output, patterns=OutputPatterns(announcement=r"needs (\d+) bytes"))
    assert finding_of(result, "signal").message.endswith("Its last words: ..." + "x" * 397 + "end")


@pytest.mark.parametrize(
    ("compiled_for", "words"), [("armv7-neon", "a armv7-neon build needs neon"), (None, "the CPU has vfpv3.")]
)
def test_an_illegal_instruction_is_held_against_the_cpu(compiled_for, words):
    board = Board(abi="armhf", kernel="6.1", cores=1, page_bytes=4096, cpu_features=("half", "vfpv3"))
    result = analyse(ending=replace(SEGFAULT, signal=4), board=board, compiled_for=compiled_for)
    assert words in finding_of(result, "signal").message


def test_what_is_missing_counts_the_buffers_so_far_and_the_refused_one():
    capture = f"{START}{alloc('a', 6 * MIB)}{REFUSED} name=b kind=scratch site=n.cpp:2\n{REFUSED}\n"
    found = finding_of(analyse(ending=exited(1), capture=sealed(capture), headroom=TEN_MIB), "out-of-memory")
    assert (found.bytes, found.buffers) == (4 * MIB, ("b",)) and "The allocator refused b (n.cpp:2)" in found.message


def test_a_kill_is_blamed_on_a_buffer_only_during_set_up():
    def killed(capture):
        result = analyse(ending=KILLED, oom_kills=1, capture=sealed(START + capture), headroom=TEN_MIB)
        return finding_of(result, "out-of-memory")

    filling, later = killed(alloc("a", 12 * MIB)), killed(alloc("a", 12 * MIB) + INIT_DONE)
    assert (filling.bytes, filling.buffers) == (2 * MIB, ("a",)) and "It was filling a" in filling.message
    assert (later.bytes, later.buffers) == (None, ()) and "after the phase init" in later.message


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"console": "Killed process 8 (p8)"}, "kernel killed 1 process of the job for lack of memory: p8 (pid 8"),
        ({"oom_kills": 1}, "probably killed 1 process of the job for lack of memory: p9 (pid 9"),
        ({"console": "Killed process 99 (other)", "oom_kills": 1}, None),
        ({}, None),
    ],
)
def test_a_job_that_loses_a_worker_has_run_out_of_memory_although_it_exits_with_0(given, words):
    workers = process(8, finished=0) + process(9, finished=0, rss=5 * MIB) + process(10, rss=9 * MIB)
    result = analyse(capture=sealed(START + INIT_DONE + RUN_DONE + END + process() + workers), **given)
    if words:
        assert result.status == "out-of-memory" and words in finding_of(result, "out-of-memory").message
    else:
        assert result.status == "ok" and "out-of-memory" not in codes_of(result)

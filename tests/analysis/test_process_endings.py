"""How the endings of a job's processes decide its status, from evidence that is written out by hand."""

import pytest
from msgspec.structs import replace
from support.evidence import analyse, codes_of, finding_of, sealed
from support.executions import END, KILLED, SEGFAULT, START, process

from devprof.base.units import MIB
from devprof.capture.evidence import Ending

STOPPED = Ending(pid=7, exit_status=None, signal=15, timed_out=True)
WATCHED = {"ending": Ending(pid=7, exit_status=None), "attached": True, "duration": 9}


def job(endings, others=None, **given):
    processes = process(until=100) + (process(8, finished=0, until=50) if others is None else others)
    return analyse(capture=sealed(START + END + processes), endings=sealed(endings), **given)


@pytest.mark.parametrize("status", [4, 5, 6, 7, 8, 11, 31, 0x80 | 11])
def test_a_fault_signal_is_a_crash(status):
    result = job(f"ending pid=8 status={status}")
    assert result.status == "crashed" and "p8 (pid 8) died of SIG" in finding_of(result, "process-crashed").message


@pytest.mark.parametrize("status", [0, 1 << 8, 139 << 8, 13, 15, 9, 2])
def test_any_other_ending_of_a_child_is_its_parents_affair(status):
    assert job(f"ending pid=8 status={status}").findings == job("").findings


def test_each_crash_counts_once_however_many_saw_it():
    seen = "ending pid=8 status=11 command=/bin/w\nending pid=8 status=139\nending pid=0 status=11\n"
    message = finding_of(
        job(seen + "ending pid=9 status=11 command=w\nending pid=0 status=6"), "process-crashed"
    ).message
    assert message == (
        "3 processes of the job crashed: w (pid 8) died of SIGSEGV, and so did 1 more like it; "
        "a process died of SIGABRT."
    )


def test_a_crash_is_not_hidden_by_a_later_process_of_the_same_pid_nor_by_a_timeout():
    assert job("ending pid=8 status=0\nending pid=8 status=11\nending pid=8 status=0").status == "crashed"
    result = job("ending pid=8 status=11", ending=replace(KILLED, timed_out=True))
    assert result.status == "crashed" and {"timeout", "process-crashed"} <= codes_of(result)


def test_a_crash_while_a_service_shuts_down_fails_it():
    assert job("stopping\nending pid=8 status=6", ending=STOPPED, duration=9).status == "crashed"
    assert job("stopping", ending=replace(SEGFAULT, timed_out=True), duration=9).status == "crashed"
    assert job("stopping\nending pid=8 status=256 orphan=1", ending=STOPPED, duration=9).status == "ok"


@pytest.mark.parametrize(("status", "kills", "wanted"), [(11, 0, "crashed"), (9, 1, "out-of-memory"), (0, 1, "ok")])
def test_the_ending_of_an_attached_process(status, kills, wanted):
    assert job(f"ending pid=7 status={status}", "", oom_kills=kills, **WATCHED).status == wanted


@pytest.mark.parametrize(
    ("record", "status", "severity"),
    [
        ({"command": "p7", "until": 150}, 1 << 8, "error"),  # a daemon
        ({"anon": 2 * MIB, "until": 150}, 1 << 8, "error"),  # a server that a script has started
        ({"until": 150}, 1 << 8, "warning"),  # grep
        ({"command": "p7", "until": 50}, 1 << 8, "warning"),  # a child whose status the parent never took
        ({"until": 900}, 9, "error"),  # killed when nothing else of the job was left
        ({"until": 110}, 9, "warning"),  # killed as the program left
        ({"until": 900}, 13, None),
        ({"command": "p7", "until": 150}, 0, None),
    ],
)
def test_an_orphan_that_fails(record, status, severity):
    result = job(f"ending pid=8 status={status} orphan=1", process(8, **record))
    found = [finding.severity for finding in result.findings if finding.code == "background-failed"]
    assert found == ([severity] if severity else []) and (result.status == "crashed") == (severity == "error")


def test_an_orphan_that_the_job_ends_has_not_failed_but_a_service_that_leaves_early_has():
    ended = job("ending pid=8 status=15 sent=1\nending pid=8 status=15 orphan=1", process(8, until=900))
    assert "background-failed" not in codes_of(ended)
    assert job("ending pid=8 status=256 orphan=1", duration=9).status == "crashed"


OTHERS_KILL = "Killed process 99 (browser) total-vm:1kB oom_score_adj:0"
IN_A_CONTAINER = "Killed process 4711 (p8) total-vm:1kB"


@pytest.mark.parametrize(
    ("endings", "console", "is_victim"),
    [
        ("ending pid=8 status=9", "", True),
        ("ending pid=20 status=9", "", True),
        ("ending pid=20 status=9", "Killed process 20 (x)", True),
        ("ending pid=8 status=9", IN_A_CONTAINER, True),
        ("", "", True),
        ("ending pid=8 status=9", OTHERS_KILL, False),
        ("ending pid=8 status=0", "", False),
        ("ending pid=8 status=15", "", False),
        ("ending pid=8 status=9 sent=1\nending pid=8 status=9", "", False),
    ],
)
def test_a_kill_for_memory_is_the_jobs_only_if_it_lost_a_process_to_it(endings, console, is_victim):
    assert job(endings, oom_kills=1, console=console).status == ("out-of-memory" if is_victim else "ok")


def test_a_kill_that_the_log_lacks_is_not_hidden_by_one_that_it_has():
    assert job("ending pid=8 status=9", oom_kills=2, console=OTHERS_KILL).status == "out-of-memory"


def test_neither_devprofs_own_kill_nor_another_programs_is_taken_for_a_lack_of_memory():
    killed = {"ending": replace(KILLED, timed_out=True), "duration": 9, "oom_kills": 1}
    assert job("stopping\nstopping\nending pid=8 status=9", timeline=sealed("kill ms=9"), **killed).status == "ok"
    assert job("stopping\nending pid=8 status=0", **killed).status == "out-of-memory"
    assert job("", ending=KILLED, oom_kills=1, console=OTHERS_KILL).status == "crashed"

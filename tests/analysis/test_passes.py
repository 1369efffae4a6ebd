"""What the passes beside a measured run add to its result: the rerun without hooks, and those of --deep."""

import pytest
from support.evidence import codes_of, finding_of, sealed
from support.executions import END, INIT_DONE, KILLED, RUN_DONE, SEGFAULT, START, alloc, exited, process, save

from devprof.analysis.measurement import analyse_measurement
from devprof.base.units import KIB
from devprof.capture.evidence import Ending, Loss
from devprof.engines.ledger_spec import EngineLedgerSpec
from devprof.engines.output_patterns import OutputPatterns

SET_UP = START + alloc("a") + alloc("b", 200, 0x2000) + INIT_DONE
WHOLE = SET_UP + RUN_DONE + END
GUARDED = START + "guard name=a\nguard name=b\n" + INIT_DONE
CLEAN = GUARDED + RUN_DONE + END
LOST = {"ending": None, "lost": Loss(message="Gone.", hint="", code="link-lost")}
WRONG_OUTPUT = {"output": "wrong\n", "patterns": OutputPatterns(comparison="(?P<failed>wrong)")}
RERUN_CODES = {"measured-alone", "fails-alone", "not-run-alone"}
GUARD_CODES = {"overrun", "no-overrun", "overruns-not-checked"}


@pytest.fixture
def measured(tmp_path):
    """Analyses a measured run and its further passes, each given by the name of its folder."""

    def analyse(first, **passes):
        for name, given in {".": {"capture": WHOLE} | first, **passes}.items():
            save(tmp_path / name.replace("_", "-"), **given | {"capture": sealed(given.get("capture", ""))})
        return analyse_measurement(tmp_path)

    return analyse


# ---- the rerun without hooks


def out_of_memory(table):
    return {
        "ending": KILLED,
        "oom_kills": 1,
        "capture": START + process(table=table // 2) + process(8, table=table // 2),
    }


@pytest.mark.parametrize(
    ("first", "suspected"),
    [
        ({"ending": SEGFAULT}, True),
        ({"ending": exited(3)}, True),
        (out_of_memory(table=512 * KIB), True),
        (out_of_memory(table=510 * KIB), False),
        ({"ending": SEGFAULT, "unhooked": "it is static"}, False),
        ({"ending": Ending(pid=7, exit_status=None, signal=9, timed_out=True)}, False),
        (LOST, False),
        ({}, False),
    ],
)
def test_no_rerun_is_noted_only_where_the_hooks_may_be_the_cause(measured, first, suspected):
    assert codes_of(measured(first | {"rerun": False})) & RERUN_CODES == ({"not-run-alone"} if suspected else set())
    assert not codes_of(measured(first)) & RERUN_CODES


@pytest.mark.parametrize(
    ("first", "words"),
    [
        ({"ending": SEGFAULT}, "--no-hooks"),
        ({"ending": exited(3), "output": "bad\n"}, "the failure stands"),
        ({"endings": sealed("ending pid=8 status=11")}, "the failure stands"),
        (out_of_memory(table=800 * KIB), "their table had taken 800.0 KiB"),
    ],
)
def test_a_rerun_that_goes_well_adds_a_finding_and_changes_nothing_else(measured, first, words):
    once = measured(first)
    result = measured(first, alone={"unhooked": "no hooks", "output": "second\n"})
    assert result.exit_code == 5 and result == once.adding(finding_of(result, "measured-alone"))
    assert words in finding_of(result, "measured-alone").message


@pytest.mark.parametrize(
    ("rerun", "words"),
    [({"ending": exited(3)}, "in the same way"), (out_of_memory(0), "as out-of-memory; see alone/output.txt")],
)
def test_a_rerun_that_fails_too_leaves_the_first_result(measured, rerun, words):
    result = measured({"ending": SEGFAULT}, alone=rerun)
    assert (result.status, result.run.signal) == ("crashed", 11) and words in finding_of(result, "fails-alone").message


# ---- the guard passes

DEEP = {"deep": True}


def overrun(name="a", access="write", before=0, gap=0):
    return (
        f"overrun name={name} bytes=100 before={before} gap={gap} phase=run access={access}\noverrun-call caller=0x1\n"
    )


def with_overruns(*records):
    return {"capture": GUARDED + "".join(records) + RUN_DONE + END}


def test_two_clean_passes_over_every_buffer_find_no_overrun(measured):
    result = measured(DEEP, guard_end={"capture": CLEAN}, guard_start={"capture": CLEAN})
    assert codes_of(result) & GUARD_CODES == {"no-overrun"}
    assert "around 2 buffers" in finding_of(result, "no-overrun").message


@pytest.mark.parametrize(
    ("second", "words"),
    [
        (None, "has not got both"),
        ({"capture": CLEAN, "ending": SEGFAULT}, "guard-start pass did not run to its end"),
        ({"capture": CLEAN, "ending": exited(3)}, "did not run to its end"),
        ({"capture": GUARDED + END}, "did not run to its end"),
        ({"capture": GUARDED + RUN_DONE}, "did not run to its end"),
        ({"capture": CLEAN.replace("overflowed=0", "overflowed=0 cut=1")}, "records of the guard-start pass"),
        ({"capture": CLEAN, "disk_full": True}, "are missing"),
        ({"capture": CLEAN + "overrun name=a\n"}, "are missing"),
        ({"capture": CLEAN.replace("guard name=b\n", "")}, "checked: b could not be put between"),
    ],
)
def test_a_pass_that_left_anything_out_clears_nothing(measured, second, words):
    result = measured(DEEP, guard_end={"capture": CLEAN}, **{"guard_start": second} if second else {})
    found = finding_of(result, "overruns-not-checked")
    assert codes_of(result) & GUARD_CODES == {found.code} and found.severity == "warning" and words in found.message


@pytest.mark.parametrize(
    ("first", "words"),
    [
        ({"ending": KILLED, "oom_kills": 1}, "cut short"),
        ({"capture": START + alloc("t", kind="temporary") + END}, "know by name"),
    ],
)
def test_where_guard_pages_cannot_apply_that_only_informs(measured, first, words):
    found = finding_of(measured(DEEP | first), "overruns-not-checked")
    assert found.severity == "info" and words in found.message


def test_the_passes_of_a_service_end_as_it_does_by_being_stopped(measured):
    stopped = {"ending": Ending(pid=7, exit_status=None, signal=15, timed_out=True), "capture": GUARDED + RUN_DONE}
    first = DEEP | stopped | {"duration": 5, "capture": SET_UP}
    assert "no-overrun" in codes_of(measured(first, guard_end=stopped, guard_start=stopped))
    assert "no-overrun" not in codes_of(measured(first, guard_end=stopped, guard_start={"capture": CLEAN}))


def test_each_side_of_a_buffer_has_one_overrun_with_its_farthest_access(measured):
    at_end = with_overruns(overrun(access="read"), "reach name=a before=0 bytes=900\n")
    at_start = with_overruns(overrun(gap=4), overrun(access="read", before=1, gap=7))
    result = measured(DEEP, guard_end=at_end, guard_start=at_start)
    after, before = (finding for finding in result.findings if finding.code in GUARD_CODES)
    assert (result.status, after.bytes, before.bytes, after.buffers) == ("failed", 900, 8, ("a",))
    assert after.message.startswith("A write 4 B after the end of a") and "at least 900 B outside" in after.message
    assert before.message.startswith("A read 8 B before the start of a") and "at least" not in before.message


@pytest.mark.parametrize(
    ("accesses", "ending", "blamed"),
    [
        ({"a": "write", "b": "read"}, exited(0), ["a"]),
        ({"b": "read"}, exited(0), ["b"]),
        ({"a": "write"}, SEGFAULT, []),
    ],
)
def test_a_crash_that_guard_pages_end_is_blamed_on_a_write_before_a_read(measured, accesses, ending, blamed):
    faulty = with_overruns(*(overrun(*each) for each in accesses.items())) | {"ending": ending}
    result = measured(DEEP | {"ending": SEGFAULT, "capture": SET_UP}, guard_end=faulty, guard_start={"capture": CLEAN})
    assert [finding.buffers[0] for finding in result.findings if "likely cause" in finding.message] == blamed


# ---- the other passes of --deep


@pytest.mark.parametrize("name", ["control", "touch", "layers"])
def test_a_pass_that_ends_differently_is_left_out(measured, name):
    code = {"control": "control-not-measured", "touch": "touch-not-measured", "layers": "layers-not-measured"}[name]
    found = finding_of(measured(DEEP, **{name: {"ending": exited(3)}}), code)
    assert found.severity == "warning" and f"{name}/output.txt" in found.message
    assert not any("ended differently" in finding.message for finding in measured(DEEP, **{name: {}}).findings)


@pytest.mark.parametrize("name", ["control", "layers"])
@pytest.mark.parametrize(
    ("given", "code", "exit_code"),
    [
        ({"ending": SEGFAULT}, "signal", 5),
        ({"ending": KILLED, "oom_kills": 1}, "out-of-memory", 5),
        ({"endings": sealed("ending pid=8 status=6")}, "process-crashed", 5),
        (WRONG_OUTPUT, "output-mismatch", 1),
    ],
)
def test_a_failure_in_a_pass_without_the_hooks_fails_the_result(measured, name, given, code, exit_code):
    result = measured(DEEP, **{name: given})
    assert result.exit_code == exit_code and f"In the {name} pass" in finding_of(result, code).message


@pytest.mark.parametrize("name", ["control", "guard_end"])
def test_a_board_that_is_lost_in_a_pass_fails_the_result(measured, name):
    result = measured(DEEP, **{name: LOST})
    assert (result.status, result.error.code) == ("unreachable", "link-lost") and result.heap.peak_bytes == 300


def test_deep_is_suggested_only_where_it_would_add_something(measured):
    model = EngineLedgerSpec(name="toy", version="1", library="toy.so", profiles_layers=True)
    suggestions = [
        codes_of(measured(first)) & {"deep-suggested", "layers-not-timed"}
        for first in ({}, DEEP, {"capture": START + END}, {"ledger_spec": model})
    ]
    assert suggestions == [{"deep-suggested"}, set(), set(), {"layers-not-timed"}]


# ---- an earlier attempt


def test_an_attempt_that_failed_keeps_its_status_and_its_figures(measured):
    larger = START + END.replace("peak=300", "peak=9000")
    result = measured({}, earlier_attempt={"ending": SEGFAULT, "capture": larger})
    assert (result.status, result.heap.peak_bytes) == ("crashed", 9000) and "failed-earlier" in codes_of(result)


def test_what_an_attempt_showed_before_the_board_was_lost_stands(measured):
    result = measured({}, earlier_attempt=LOST | WRONG_OUTPUT)
    assert (result.exit_code, result.error, result.heap.peak_bytes) == (1, None, 300)
    assert "In an earlier attempt" in finding_of(result, "output-mismatch").message

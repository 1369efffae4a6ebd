"""The leak test's verdict and its caveats, from trends and evidence that are written out by hand."""

import math

import pytest
from msgspec.structs import replace
from support.evidence import codes_of, execution, finding_of, sealed

from devprof.analysis.growth.leak.in_process import Inside, Repeats, inside_process
from devprof.analysis.growth.leak.log import leak_from_log
from devprof.analysis.growth.leak.result import judge_leak
from devprof.analysis.growth.trend import Trend
from devprof.base.units import MIB
from devprof.capture.evidence import Reading, Sample
from devprof.engines.output_patterns import OutputPatterns
from devprof.model import Code, Execution, Finding, Growth, Heap, JobMemory, Result, Site, SteadyGrowth
from devprof.model.memory import OutsideRss
from devprof.model.verdicts import Verdict


def readings(runs=7, boot_id="a"):
    samples = [Sample(seconds=run, meminfo={"MemTotal": MIB, "MemFree": 0}) for run in range(runs + 1)]
    return [Reading(kind="run" if sample.seconds else "start", boot_id=boot_id, sample=sample) for sample in samples]


@pytest.mark.parametrize(
    ("slope", "spread", "verdict"),
    [
        (10, 5, Verdict.FAIL),
        (10, 6, Verdict.UNKNOWN),
        (10, 10, Verdict.PASS),
        (4, 1, Verdict.PASS),
        (0, 48, Verdict.PASS),
        (0, 49, Verdict.UNKNOWN),
        (99, math.inf, Verdict.UNKNOWN),
    ],
)
def test_a_trend_grows_above_a_floor_of_4_and_is_level_only_below_48(slope, spread, verdict):
    assert Trend(slope, spread).verdict(floor=4, precision=48) is verdict


def test_one_run_is_too_few_and_a_reboot_is_noted():
    brief = judge_leak(Result(), readings(runs=1), Inside())
    assert brief.leak.verdict == "inconclusive" and "any amount" in finding_of(brief, "leak-inconclusive").message
    rebooted = judge_leak(Result(), readings() + readings(boot_id="b"), Inside())
    assert (rebooted.status, rebooted.leak.verdict, codes_of(rebooted)) == ("ok", "no-leak", {"board-rebooted"})


@pytest.mark.parametrize(
    ("work", "words"), [("inference", "inference"), ("cycle", "construct-init-destroy cycle"), ("second", "second")]
)
def test_growth_inside_the_process_is_a_leak_on_a_level_board(work, words):
    site = Site(function="keep", source="a.c:3", module=None, bytes=0, blocks=0)
    result = judge_leak(Result(), readings(), Inside((Growth(work=work, bytes_each=1000, site=site),)))
    assert (result.status, result.leak.verdict) == ("failed", "leak")
    assert finding_of(result, "leak-in-process").message == f"With each {words}, 1,000 B more is held by keep at a.c:3."


def judged(first, repeats=None):
    """Returns the result of a test on a level board."""
    return judge_leak(first, readings(), inside_process(first, repeats))


def watched(verdict):
    growth = SteadyGrowth(verdict=verdict, from_seconds=1, to_seconds=4, bytes_per_second=500)
    return Result(growth=growth if verdict else None)


@pytest.mark.parametrize(
    ("growth", "verdict", "rates", "codes"),
    [
        ("grows", "leak", [500], {"leak-in-process"}),
        ("no-growth", "no-leak", [], set()),
        ("inconclusive", "inconclusive", [], {"leak-inconclusive"}),
        (None, "no-leak", [], {"in-process-not-tested"}),
    ],
)
def test_a_program_that_cannot_repeat_its_work_is_judged_over_time(growth, verdict, rates, codes):
    result = judged(watched(growth))
    assert (result.leak.verdict, codes_of(result)) == (verdict, codes)
    assert [item.bytes_each for item in result.leak.in_process] == rates
    assert any("add --duration" in finding.message for finding in result.findings) == (growth is None)


WHOLE = Result(heap=Heap(peak_bytes=0), job=JobMemory(rss_bytes=MIB))
HOLDINGS = "holdings descriptors=4 held=0 threads=1 files=9 before=0 after=0\n"


def repeated(*works, output="", counts=(8, 16, 32), holdings=HOLDINGS, result=WHOLE):
    lines = (
        f"checkpoint work={work} done={done} virtual=9 resident=9\n{holdings}" for work in works for done in counts
    )
    patterns = OutputPatterns(comparison="right|(?P<failed>wrong)")
    return Repeats(execution(capture=sealed("".join(lines)), output=output, patterns=patterns), result)


def test_the_repeats_say_what_they_could_not_test_and_whether_they_changed_the_output():
    first = Result(run=Execution(output_check="passed"))
    clean = judged(first, repeated("inference", "cycle", output="right\n"))
    assert (clean.leak.verdict, clean.findings) == ("no-leak", ())
    partly = judged(first, repeated("inference"))
    assert finding_of(partly, "in-process-not-tested").message.startswith("Repeating the cycle inside")
    spoilt = repeated("inference", "cycle", output="wrong\n")
    assert codes_of(judged(first, spoilt)) == {"output-changed-by-repeats"}
    assert judged(replace(first, run=Execution(output_check="failed")), spoilt).findings == ()


OUTSIDE = JobMemory(rss_bytes=MIB, outside_rss=(OutsideRss(kind="kernel", name="", bytes=9 * MIB),))


@pytest.mark.parametrize(
    "changed",
    [
        pytest.param({"counts": ()}, id="no hooks"),
        pytest.param({"counts": (8, 16)}, id="too few checkpoints"),
        pytest.param({"counts": (8, 8, 32)}, id="one checkpoint twice"),
        pytest.param({"holdings": ""}, id="older hooks"),
        pytest.param({"holdings": HOLDINGS.replace("descriptors=4 ", "")}, id="descriptors unread"),
        pytest.param({"holdings": HOLDINGS.replace(" before=0", "")}, id="meminfo unread"),
        pytest.param({"result": replace(WHOLE, status="crashed")}, id="a crash afterwards"),
        pytest.param({"result": replace(WHOLE, heap=None)}, id="no heap"),
        pytest.param({"result": WHOLE.adding(Finding.of(Code.RECORDS_CUT, ""))}, id="a cut capture"),
        pytest.param({"result": replace(WHOLE, job=OUTSIDE)}, id="a total that nothing explains"),
    ],
)
def test_repeats_with_a_gap_clear_nothing(changed):
    result = judged(WHOLE, repeated("inference", "cycle", **changed))
    assert result.leak.verdict == "inconclusive" and "leak-inconclusive" in codes_of(result)


def test_both_kinds_of_work_and_the_watch_must_all_be_clean():
    assert judged(WHOLE, repeated("inference")).leak.verdict == "inconclusive"
    verdicts = [judged(watched(growth), repeated("inference", "cycle")) for growth in ("grows", "inconclusive")]
    assert [result.leak.verdict for result in verdicts] == ["leak", "inconclusive"]


@pytest.mark.parametrize(
    ("snapshots", "unit", "caveats"), [(2, None, {"two-samples", "unit-assumed"}), (3, 1024, set())]
)
def test_a_log_says_how_it_was_read(tmp_path, snapshots, unit, caveats):
    table = "  total used free shared buff/cache available\nMem: 500000 100000 320000 900 80000 400000\n"
    (tmp_path / "log").write_text(table * snapshots)
    result = leak_from_log(tmp_path / "log", 10, unit)
    assert codes_of(result) == {"log-read", *caveats}
    assert f"Read {snapshots} snapshots, {10 // (snapshots - 1)} runs apart" in finding_of(result, "log-read").message

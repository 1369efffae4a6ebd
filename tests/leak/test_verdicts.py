"""The leak test's verdict and its caveats, from trends and evidence that are written out by hand."""

import math

import pytest
from msgspec.structs import replace
from support.evidence import codes_of, execution, finding_of, sealed

from devprof.analysis.growth.leak.free_log import leak_from_log
from devprof.analysis.growth.leak.in_process import with_growth_inside_process
from devprof.analysis.growth.leak.result import judge_leak
from devprof.analysis.growth.trend import Trend
from devprof.analysis.growth.verdict import Verdict
from devprof.base.units import MIB
from devprof.capture.evidence import Reading, Sample
from devprof.engines.output_patterns import OutputPatterns
from devprof.model import Execution, Growth, Result, Site, SteadyGrowth


def readings(runs=7, boot_id="a"):
    samples = [Sample(seconds=run, meminfo={"MemTotal": MIB}) for run in range(runs + 1)]
    return [Reading(kind="run" if sample.seconds else "start", boot_id=boot_id, sample=sample) for sample in samples]


@pytest.mark.parametrize(
    ("slope", "spread", "verdict"),
    [
        (10, 5, Verdict.GROWS),
        (10, 6, Verdict.INCONCLUSIVE),
        (10, 10, Verdict.LEVEL),
        (4, 1, Verdict.LEVEL),
        (0, 48, Verdict.LEVEL),
        (0, 49, Verdict.INCONCLUSIVE),
        (99, math.inf, Verdict.INCONCLUSIVE),
    ],
)
def test_a_trend_grows_above_a_floor_of_4_and_is_level_only_below_48(slope, spread, verdict):
    assert Trend(slope, spread).verdict(floor=4, precision=48) is verdict


def test_one_run_is_too_few_and_a_reboot_is_noted():
    brief = judge_leak(Result(), readings(runs=1), ())
    assert brief.leak.verdict == "inconclusive" and "any amount" in finding_of(brief, "leak-inconclusive").message
    rebooted = judge_leak(Result(), readings() + readings(boot_id="b"), ())
    assert (rebooted.status, rebooted.leak.verdict, codes_of(rebooted)) == ("ok", "no-leak", {"board-rebooted"})


@pytest.mark.parametrize(
    ("work", "words"), [("inference", "inference"), ("cycle", "construct-init-destroy cycle"), ("second", "second")]
)
def test_growth_inside_the_process_is_a_leak_on_a_level_board(work, words):
    site = Site(function="keep", source="a.c:3", module=None, bytes=0, blocks=0)
    result = judge_leak(Result(), readings(), (Growth(work=work, bytes_each=1000, site=site),))
    assert (result.status, result.leak.verdict) == ("failed", "leak")
    assert finding_of(result, "leak-in-process").message == f"With each {words}, 1,000 B more is held by keep at a.c:3."


@pytest.mark.parametrize(
    ("verdict", "rates", "codes"),
    [
        ("grows", [500], set()),
        ("no-growth", [], set()),
        ("inconclusive", [], {"in-process-not-tested"}),
        (None, [], {"in-process-not-tested"}),
    ],
)
def test_a_program_that_cannot_repeat_its_work_is_judged_over_time(verdict, rates, codes):
    growth = verdict and SteadyGrowth(verdict=verdict, from_seconds=1, to_seconds=4, bytes_per_second=500)
    result = with_growth_inside_process(Result(growth=growth), None)
    assert ([item.bytes_each for item in result.leak.in_process], codes_of(result)) == (rates, codes)


def test_the_repeats_say_what_they_could_not_test_and_whether_they_changed_the_output():
    def repeated(*works, output=""):
        capture = "".join(f"checkpoint work={work} done={done}\n" for work in works for done in (8, 16, 32))
        patterns = OutputPatterns(comparison="right|(?P<failed>wrong)")
        return execution(capture=sealed(capture), output=output, patterns=patterns)

    first = Result(run=Execution(output_check="passed"))
    assert with_growth_inside_process(first, repeated("inference", "cycle", output="right\n")).findings == ()
    partly = with_growth_inside_process(first, repeated("inference"))
    assert finding_of(partly, "in-process-not-tested").message.startswith("Repeating the cycle inside")
    spoilt = repeated("inference", "cycle", output="wrong\n")
    assert codes_of(with_growth_inside_process(first, spoilt)) == {"output-changed-by-repeats"}
    assert with_growth_inside_process(replace(first, run=Execution(output_check="failed")), spoilt).findings == ()


@pytest.mark.parametrize(
    ("snapshots", "unit", "caveats"), [(2, None, {"two-samples", "unit-assumed"}), (3, 1024, set())]
)
def test_a_log_says_how_it_was_read(tmp_path, snapshots, unit, caveats):
    table = "  total used free shared buff/cache available\nMem: 500000 100000 320000 900 80000 400000\n"
    (tmp_path / "log").write_text(table * snapshots)
    result = leak_from_log(tmp_path / "log", 10, unit)
    assert codes_of(result) == {"log-read", *caveats}
    assert f"Read {snapshots} snapshots, {10 // (snapshots - 1)} runs apart" in finding_of(result, "log-read").message

"""How the watch of a service ended, and how soon its growth fills the board."""

import signal

import pytest
from msgspec.structs import replace
from support.evidence import finding_of, sealed
from support.executions import process

from devprof.analysis.growth.service import service_findings, was_stopped
from devprof.analysis.growth.steady_growth import steady_growth
from devprof.analysis.growth.time_until_full import with_time_until_full
from devprof.base.units import KIB, MIB
from devprof.capture.evidence import Ending
from devprof.capture.hooks import Capture
from devprof.capture.metadata import JobMetadata
from devprof.capture.parsing import Records
from devprof.capture.records import KillRecord, StopRecord
from devprof.model import Fit, JobMemory, Result, Rss, Share, TimelinePoint

SERVICE = JobMetadata(duration=10)
STOPPED = Ending(pid=7, exit_status=None, signal=signal.SIGTERM, timed_out=True, seconds=10)
NOTHING = Result()


def findings(result=NOTHING, metadata=SERVICE, ending=STOPPED, capture="", timeline=()):
    found = service_findings(result, metadata, ending, Capture.parse(sealed(capture)), Records(list(timeline)))
    return {finding.code: finding for finding in found}


def test_only_a_job_that_lasts_its_duration_was_stopped():
    assert was_stopped(SERVICE, STOPPED)
    assert not was_stopped(JobMetadata(), STOPPED) and not was_stopped(SERVICE, None)
    assert not was_stopped(SERVICE, replace(STOPPED, timed_out=False))


@pytest.mark.parametrize(
    ("status", "number", "timeline", "trouble"),
    [
        (None, signal.SIGTERM, [], None),
        (0, None, [], None),
        (143, None, [], None),
        (3, None, [], "exited with status 3"),
        (None, signal.SIGSEGV, [], "died of Segmentation fault"),
        (None, signal.SIGKILL, [], "had to be killed"),
        (0, None, [KillRecord(ms=12000)], "had to be killed"),
    ],
)
def test_a_stop_that_is_not_graceful_is_a_warning(status, number, timeline, trouble):
    (found,) = findings(ending=replace(STOPPED, exit_status=status, signal=number), timeline=timeline).values()
    assert (found.code, found.severity) == ("stopped", "warning" if trouble else "info")
    assert trouble in found.message if trouble else found.message.endswith("sent SIGTERM.")


def test_a_service_that_ends_by_itself_was_not_stopped():
    found = findings(ending=Ending(pid=7, exit_status=0, seconds=2))
    assert found.keys() == {"ended-early"} and "2.0 s of the 10 s" in found["ended-early"].message


@pytest.mark.parametrize(("above", "codes"), [(512, {"attached"}), (513, {"attached", "earlier-peak"})])
def test_an_attached_process_that_was_larger_before_beyond_the_kernels_error(above, codes):
    attached, capture = replace(SERVICE, attached=True), process(earlier=4 * MIB + above * KIB)
    assert findings(Result(job=JobMemory(rss_bytes=4 * MIB)), attached, capture=capture).keys() == codes


def test_growth_that_could_not_be_judged_says_why_and_whether_a_longer_watch_helps():
    def said(growth):
        found = findings(Result(growth=growth)).get("growth-inconclusive")
        return found and found.message

    assert said(watched(100, 100, seconds=1)).endswith("under 2 s. Give a longer --duration.")
    assert said(watched(0, None)).endswith("could not be measured on this target.")
    assert said(watched(0, 0)) is None


def watched(heap, anonymous, seconds=100, timeline=()):
    """Returns the growth of a job whose heap and anonymous memory gain so many KiB a second."""
    points = [
        TimelinePoint(
            seconds=tick / 10,
            rss_bytes=None if anonymous is None else anonymous * KIB * tick // 10,
            anonymous_bytes=None if anonymous is None else anonymous * KIB * tick // 10,
            heap_bytes=None if heap is None else heap * KIB * tick // 10,
        )
        for tick in range(round(seconds * 10) + 1)
    ]
    return steady_growth(Records(list(timeline)), points, [])


@pytest.mark.parametrize(
    ("heap", "anonymous", "verdict", "measure", "rate"),
    [
        (0, 0, "no-growth", "anonymous", 0),
        (None, 1, "no-growth", "anonymous", 1),
        (1, 1, "grows", "heap", 1),
        (100, 190, "grows", "heap", 100),
        (100, 210, "grows", "anonymous", 210),
        (0, 100, "grows", "anonymous", 100),
        (0, 7, "inconclusive", "anonymous", 7),
    ],
)
def test_the_heap_gives_the_rate_unless_most_growth_lies_outside_it(heap, anonymous, verdict, measure, rate):
    growth = watched(heap, anonymous)
    assert (growth.verdict, growth.measure) == (verdict, measure)
    assert growth.bytes_per_second == pytest.approx(rate * KIB, rel=0.01)


def level(t):
    return 0


def job(outside=level, doubt=level, addresses=level, mapped=level):
    """Returns the growth in 10 s of a job with a level heap. Each argument gives some MiB for a moment."""
    points = [
        TimelinePoint(
            seconds=t,
            heap_bytes=MIB,
            anonymous_bytes=MIB,
            rss_bytes=round((2 + mapped(t)) * MIB),
            total_bytes=round((2 + mapped(t) + outside(t)) * MIB),
            total_doubt_bytes=round(doubt(t) * MIB),
            address_bytes=round((9 + addresses(t)) * MIB),
        )
        for t in (tick / 20 for tick in range(201))
    ]
    return steady_growth(Records([]), points, [])


def ramp(t):
    return t


@pytest.mark.parametrize(
    ("changed", "measure", "resident", "addresses"),
    [
        pytest.param({"outside": ramp}, "total", MIB, None, id="pipes"),
        pytest.param({"outside": lambda t: t // 1.5 * 1.5}, "total", MIB, None, id="in steps"),
        pytest.param({"outside": ramp, "doubt": lambda t: 50}, "total", MIB, None, id="on a busy machine"),
        pytest.param({"mapped": ramp, "addresses": ramp}, "total", MIB, MIB, id="shared mappings"),
        pytest.param({"addresses": ramp}, "addresses", None, MIB, id="untouched mappings"),
        pytest.param({"outside": ramp, "addresses": lambda t: 99 * t}, "total", MIB, 99 * MIB, id="threads"),
    ],
)
def test_the_total_and_the_addresses_grow_beside_a_level_heap(changed, measure, resident, addresses):
    growth = job(**changed)
    assert (growth.verdict, growth.measure) == ("grows", measure)
    rates = (growth.bytes_per_second, growth.resident_bytes_per_second, growth.address_bytes_per_second)
    assert list(rates) == [rate and pytest.approx(rate, rel=0.05) for rate in (MIB, resident, addresses)]


@pytest.mark.parametrize(
    ("changed", "verdict"),
    [
        pytest.param({"doubt": lambda t: 2 * (t % 3 > 2)}, "no-growth", id="a doubt that comes and goes"),
        pytest.param({"outside": lambda t: 2 * (8 < t < 9)}, "no-growth", id="a total that comes and goes"),
        pytest.param({"outside": lambda t: 0.5 * (t > 8)}, "no-growth", id="one step of the resolution"),
        pytest.param({"mapped": lambda t: 9 * min(t, 3)}, "no-growth", id="file pages in the warm-up"),
        pytest.param({"addresses": lambda t: 128 * (t == 8)}, "no-growth", id="addresses that are given back"),
        pytest.param({"doubt": lambda t: t / 5}, "inconclusive", id="a small doubt that rises"),
        pytest.param({"doubt": lambda t: 9 * t}, "inconclusive", id="a large doubt that rises"),
        pytest.param({"doubt": lambda t: 50}, "inconclusive", id="a large doubt"),
        pytest.param({"mapped": ramp}, "inconclusive", id="file pages that still come in"),
        pytest.param({"outside": lambda t: 4 * (t // 6)}, "inconclusive", id="one step of several"),
    ],
)
def test_only_a_total_that_is_surely_level_is_no_growth(changed, verdict):
    growth = job(**changed)
    assert (growth.verdict, growth.measure, growth.doubt is None) == (verdict, "total", verdict == "no-growth")


def test_growth_is_judged_from_the_warm_up_to_the_stop_and_not_in_a_brief_watch():
    growth = watched(100, 100, timeline=[StopRecord(ms=40_000), KillRecord(ms=45_000)])
    assert (growth.from_seconds, growth.to_seconds) == (10, 40)
    assert [watched(100, 100, seconds).verdict for seconds in (1.8, 2)] == ["inconclusive", "grows"]


def with_100_mib_left(growth, **changed):
    sides = {"gives": (Share(name="all", bytes=130 * MIB),), "needs": (Share(name="job", bytes=30 * MIB),)}
    fit = Fit(verdict="fits", needed_bytes=0, available_bytes=0, margin_bytes=0, basis="measured", limit="", **sides)
    result = Result(growth=growth, fit=fit, rss=Rss(peak_bytes=30 * MIB, source="smaps"))
    return with_time_until_full(replace(result, **changed))


@pytest.mark.parametrize(
    ("heap", "anonymous", "seconds", "words"),
    [
        pytest.param(1024, 256, 400, "The heap grows steadily, by 1.00 MiB", id="a heap that is partly touched"),
        pytest.param(256, 400, 256, "The heap grows steadily, by 256.0 KiB", id="a heap with overhead"),
        pytest.param(1024, None, 100, "The heap grows", id="no resident rate"),
        pytest.param(None, 512, 200, "The anonymous memory grows", id="no heap"),
    ],
)
def test_the_board_fills_at_the_rate_of_resident_memory(heap, anonymous, seconds, words):
    result = with_100_mib_left(watched(heap, anonymous))
    assert result.growth.seconds_until_full == pytest.approx(seconds, rel=0.01)
    assert finding_of(result, "steady-growth").message.startswith(words)


def test_no_time_is_given_without_growth_or_without_room_that_is_known():
    assert with_100_mib_left(watched(0, 0)).findings == ()
    for changed in ({"fit": None}, {"rss": None}, {"status": "out-of-memory"}):
        result = with_100_mib_left(watched(100, 100), **changed)
        assert result.growth.seconds_until_full is None and "full" not in finding_of(result, "steady-growth").message

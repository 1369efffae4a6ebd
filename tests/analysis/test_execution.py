"""From evidence that is written out by hand to a result."""

import signal

import pytest
from support.evidence import analyse, codes_of, finding_of, sealed

from devprof.analysis.reconcile.rss_prediction import prediction_findings
from devprof.analysis.savings import with_savings
from devprof.analysis.touch import with_touch_pass
from devprof.capture.evidence import Ending, Loss
from devprof.capture.headroom import Headroom
from devprof.capture.hooks import Capture
from devprof.capture.names import CodeName, InlineFrame, Names
from devprof.engines.output_patterns import OutputPatterns
from devprof.engines.prediction import AnnouncedSum, AnnouncedTerm, Prediction
from devprof.model import Buffer, Estimate, JobMemory, Result, Unresolved

START = "start version=1 page=4096 emulated=0\n"
ALLOC = "alloc name={} kind=scratch site=n.cpp:{} phase={} bytes={} at={}\n"
INIT_DONE = "phase name=init live=300 peak=350 count=3 requested=350\n"
END = "end peak=900 count=5 mapped=0 overflowed=0\n"
TWO_BUFFERS = START + ALLOC.format("a", 1, "init", 100, 0x1000) + ALLOC.format("b", 2, "init", 200, 0x2000)
CODE = "code start=0x400000 size=4096 offset=0 path=/bin/net\ncode start=0x700000 size=4096 offset=0 path=/libc.so.6\n"


def at_lines(function, *sources):
    frames = tuple(InlineFrame(function=function, source=source) for source in sources)
    return CodeName(address=0, symbol=function, function=function, frames=frames)


# The callers 0x400010 and 0x400030.
NAMES = Names(
    code={
        "/bin/net": {
            0x0F: at_lines("grow", "/usr/include/c++/12/vector:9", "n.cpp:7"),
            0x2F: at_lines("log_frame", "n.cpp:40"),
        }
    }
)


def prediction(*, rss=None, unresolved=(), announced_sum=None, **sizes):
    buffers = tuple(
        Buffer(name=name, site=f"n.cpp:{line}", estimated_bytes=size)
        for line, (name, size) in enumerate(sizes.items(), 1)
    )
    estimate = Estimate(persistent_bytes=None, rss_bytes=rss, unresolved=unresolved)
    return Prediction(estimate=estimate, buffers=buffers, exhaustive=True, announced_sum=announced_sum)


def died(number, **more):
    return Ending(pid=7, exit_status=None, signal=number, **more)


def test_only_what_outlives_set_up_is_persistent_and_a_temporary_counts_at_its_largest():
    capture = TWO_BUFFERS + "free at=0x2000\n" + INIT_DONE + "free at=0x1000\n"
    capture += ALLOC.format("t", 3, "run", 10, 0x3000) + ALLOC.format("t", 3, "run", 30, 0x4000) + END
    result = analyse(capture=sealed(capture))
    assert [(b.name, b.kind, b.persistent, b.measured_bytes) for b in result.buffers] == [
        ("a", "scratch", True, 100),
        ("b", "temporary", False, 200),
        ("t", "temporary", False, 30),
    ]
    assert (result.heap.peak_bytes, result.heap.complete, result.status) == (900, True, "ok")


@pytest.mark.parametrize(
    ("estimated", "names", "difference"),
    [
        ({"a": 100, "b": 200}, None, None),
        ({"a": 100, "b": 150}, ("b",), 50),
        ({"a": 100}, ("b",), 200),
        ({"a": 100, "b": 200, "c": 70}, ("c",), -70),
    ],
)
def test_the_estimate_is_held_against_the_allocator(estimated, names, difference):
    result = analyse(capture=sealed(TWO_BUFFERS + INIT_DONE + END), prediction=prediction(**estimated))
    found = [(item.buffers, item.bytes) for item in result.findings if item.code == "estimate-mismatch"]
    assert found == ([(names, difference)] if names else [])
    assert result.status == ("failed" if names else "ok")


def test_an_unresolved_buffer_takes_the_untagged_block_and_the_runtimes_own_are_left_out():
    untagged = "untagged phase=init bytes={} at={} caller={} new=0\n"
    capture = START + CODE + untagged.format(5000, 0x5000, 0x400010) + untagged.format(9000, 0x9000, 0x700010)
    open_size = (Unresolved(name="a", site="n.cpp:1", source="", reason=""),)
    given = {"capture": sealed(capture + INIT_DONE + END), "names": NAMES}
    result = analyse(prediction=prediction(a=None, unresolved=open_size), **given)
    assert [(b.name, b.measured_bytes) for b in result.buffers] == [("a", 5000)] and result.status == "ok"
    assert (
        "grow (n.cpp:7) takes 5,000 B"
        in finding_of(analyse(prediction=prediction(), **given), "estimate-mismatch").message
    )


@pytest.mark.parametrize("line", ["end pek=900 count=5 mapped=0 overflowed=0", END.replace("900", "9oo")])
def test_a_missing_or_garbled_figure_is_unknown_and_not_zero(line):
    result = analyse(capture=sealed(START + line))
    assert result.heap is None
    assert "`peak`" in finding_of(result, "records-malformed").message


def test_a_record_that_cannot_be_read_does_not_make_the_estimate_wrong():
    capture = TWO_BUFFERS.replace("bytes=200", "size=200") + INIT_DONE + END
    result = analyse(capture=sealed(capture), prediction=prediction(a=100, b=200))
    assert [b.measured_bytes for b in result.buffers] == [100, None]
    assert "estimate-mismatch" not in codes_of(result)


def test_only_the_last_image_counts():
    result = analyse(capture=sealed(TWO_BUFFERS + START + END))
    assert result.buffers == () and "exec" in codes_of(result)


def test_the_sources_own_sum_names_what_an_announcement_leaves_out():
    terms = (AnnouncedTerm(bytes=100, names=("total", "b")),)
    known = prediction(a=100, b=100, announced_sum=AnnouncedSum(terms=terms, site="n.cpp:9"))
    patterns = OutputPatterns(announcement=r"need ([\d.]+) KiB", unit=1024)
    result = analyse(output="need 0.1 KiB\n", patterns=patterns, prediction=known)
    assert (result.announced.bytes, result.announced.tolerance_bytes) == (100, 0)
    missing = finding_of(result, "announcement-incomplete")
    assert (missing.bytes, missing.buffers) == (100, ("a",))


@pytest.mark.parametrize(
    ("evidence", "status", "words"),
    [
        (
            {"ending": Ending(pid=7, exit_status=3), "output": "no model\n"},
            "crashed",
            "status 3. Its last words: no model",
        ),
        ({"ending": died(signal.SIGKILL)}, "crashed", "something on the board killed it"),
        ({"ending": died(signal.SIGKILL), "console": "Killed process 77 (x)"}, "crashed", "SIGKILL"),
        ({"ending": died(signal.SIGKILL), "console": "Killed process 7 (x)"}, "out-of-memory", "filling b (n.cpp:2)"),
        ({"ending": died(signal.SIGKILL), "oom_kills": 1}, "out-of-memory", "probably"),
        ({"ending": died(signal.SIGKILL, timed_out=True, seconds=5.0)}, "timeout", "after 5 s"),
        ({"ending": Ending(pid=7, exit_status=127, exec_errno=2)}, "failed", "its loader is missing"),
        ({"ending": None, "lost": Loss(message="Gone.", hint="Look.", code="kernel-panic")}, "unreachable", "Gone."),
    ],
)
def test_how_a_program_ended(evidence, status, words):
    result = analyse(capture=sealed(TWO_BUFFERS), **evidence)
    assert result.status == status and words in result.findings[0].message
    assert [buffer.measured_bytes for buffer in result.buffers] == [100, 200]


def test_a_refused_allocation_says_how_much_is_missing():
    refused = "refused name=c kind=scratch site=n.cpp:3 phase=init bytes=5000 caller=0x1\n"
    capture = sealed(TWO_BUFFERS + refused + "refused phase=init bytes=5000 caller=0x1")
    headroom = Headroom(meminfo={"MemAvailable": 1000})
    found = finding_of(analyse(capture=capture, ending=died(signal.SIGABRT), headroom=headroom), "out-of-memory")
    assert (found.buffers, found.bytes) == (("c",), 300 + 5000 - 1000)


def test_a_crash_is_placed_in_its_layer_and_line():
    capture = sealed(START + CODE + "fault signal=11 phase=run layer=conv2 caller=0x400030")
    result = analyse(capture=capture, ending=died(signal.SIGSEGV), names=NAMES)
    assert finding_of(result, "signal").message.endswith("That was in the layer conv2, at n.cpp:40.")


def test_a_touch_pass_is_matched_by_name_although_its_addresses_differ():
    first = analyse(capture=sealed(START + ALLOC.format("a", 1, "init", 20000, 0x10000) + INIT_DONE + END))
    touch = ALLOC.format("a", 1, "init", 20000, 0x90000) + INIT_DONE
    touch += "touch at=0x90000 bytes=20000 idle=12288\nidle offset=4096 bytes=12288\n"
    result = with_savings(with_savings(with_touch_pass(first, Capture.parse(sealed(START + touch + END)))))
    assert (result.buffers[0].touched_bytes, result.buffers[0].idle_ranges) == (7712, ((4096, 16384),))
    assert finding_of(result, "never-touched").bytes == 12288
    assert result.savings == ()  # nothing shows that any of it is resident
    assert "touch-not-measured" in codes_of(with_touch_pass(first, Capture.parse(sealed(START + touch))))


@pytest.mark.parametrize(
    ("given", "code"),
    [
        ({"capture": sealed(START + END.strip() + " cut=1")}, "records-cut"),
        ({"ending": Ending(pid=7, exit_status=0, output_bytes=3 << 20)}, "output-cut"),
        ({"checked": False}, "output-not-checked"),
    ],
)
def test_a_gap_in_the_evidence_is_reported(given, code):
    whole = {"capture": sealed(START + END)}
    assert codes_of(analyse(**whole | given)) - codes_of(analyse(**whole)) == {code}


def test_an_announcement_above_the_buffers_is_reported():
    result = analyse(capture=sealed(TWO_BUFFERS + INIT_DONE + "announce bytes=340\n" + END))
    assert finding_of(result, "announcement-excess").bytes == 40


@pytest.mark.parametrize(
    ("rss", "swap", "given", "off_by"),
    [
        (1_150_000, 0, {}, None),
        (1_100_000, 50_001, {}, 150_001),
        (849_999, 0, {}, -150_001),
        (849_999, 0, {"status": "crashed"}, None),
        (2_000_000, 0, {"status": "crashed"}, 1_000_000),
    ],
)
def test_a_run_that_is_far_from_its_prediction_says_so(rss, swap, given, off_by):
    estimate = Estimate(persistent_bytes=0, rss_bytes=1_000_000, tolerance_bytes=50_000)
    findings = prediction_findings(Result(estimate=estimate, job=JobMemory(rss_bytes=rss, swap_bytes=swap), **given))
    assert [(each.code, each.bytes) for each in findings] == ([("prediction-off", off_by)] if off_by else [])


@pytest.mark.parametrize(
    ("given", "stopped"), [({}, True), ({"attached": True}, False), ({"interrupted": True}, False)]
)
def test_only_a_service_that_devprof_ended_on_time_counts_as_stopped(given, stopped):
    assert analyse(ending=died(signal.SIGTERM, timed_out=True), duration=1, **given).run.stopped == stopped

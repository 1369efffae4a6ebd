"""The first process's peak RSS: which reading is taken, and its comparison with a control run."""

import pytest
from support.evidence import PAGE, analyse, codes_of, finding_of, sealed, snapshot_text
from support.programs import KIB, MIB

from devprof.analysis.ledger.rss import with_control
from devprof.capture.evidence import Ending
from devprof.capture.snapshot import Snapshot
from devprof.model import Board, LedgerRow, Result, RowId, Rss

READING = "rss phase=init bytes={} anon=0 source=statm\n"
END = "end peak=0 count=0 mapped=0 overflowed=0 hwm={}\n"


def heap_of(size):
    return snapshot_text(f"map start=0x10000 size={size} mode=rw-p rss={size} anon={size} path=[heap]")


@pytest.mark.parametrize(
    ("records", "rusage", "peak", "source"),
    [
        (READING.format(9 * MIB) + READING.format(MIB), 0, 9 * MIB, "statm"),
        (READING.format(9 * MIB), 9 * MIB + 512 * KIB, 9 * MIB, "statm"),
        (READING.format(9 * MIB), 10 * MIB, 10 * MIB, "rusage"),
        (READING.format(9 * MIB) + END.format(11 * MIB), 30 * MIB, 11 * MIB, "VmHWM"),
        ("", 100 * KIB, 100 * KIB, "rusage"),
    ],
)
def test_without_a_snapshot_an_exact_reading_counts_unless_the_kernel_saw_clearly_more(records, rusage, peak, source):
    result = analyse(capture=sealed(records), ending=Ending(pid=7, exit_status=0, max_rss_bytes=rusage))
    assert (result.rss.peak_bytes, result.rss.source, result.rss.ledger) == (peak, source, ())
    assert "no-ledger" in codes_of(result)


def test_a_snapshot_gives_the_peak_its_phase_and_the_kernels_figure_beside_it():
    rss = analyse(snapshot=heap_of(MIB), capture=sealed(END.format(MIB - PAGE))).rss
    assert (rss.peak_bytes, rss.source, rss.phase, rss.kernel_peak_bytes) == (MIB, "smaps", "run", MIB - PAGE)
    assert (rss.anonymous_bytes, rss.swap_bytes, rss.huge_page_bytes) == (MIB, 0, 0)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({}, "before RSS was read"),
        ({"attached": True, "capture": sealed(READING.format(MIB))}, "Log in as its user"),
        (
            {
                "board": Board(abi="armhf", kernel="6.1", cores=1, page_bytes=PAGE, emulation="user"),
                "snapshot": heap_of(MIB),
            },
            "qemu-user",
        ),
    ],
)
def test_rss_that_is_not_known_is_null_with_the_reason(given, words):
    result = analyse(**given)
    assert result.rss is None and words in finding_of(result, "rss-not-measured").message


@pytest.mark.parametrize(
    ("control", "excess", "differs"),
    [
        (4 * MIB, 512 * KIB, False),
        (4 * MIB, 513 * KIB, True),
        (4 * MIB, -513 * KIB, True),
        (100 * MIB, 5 * MIB, False),
        (100 * MIB, 5 * MIB + KIB, True),
    ],
)
def test_a_control_run_is_compared_with_rss_less_the_hooks(control, excess, differs):
    hooks = LedgerRow(name="", id=RowId.HOOKS, bytes=3 * MIB)
    measured = Result(rss=Rss(peak_bytes=control + excess + hooks.bytes, source="smaps", ledger=(hooks,)))
    result = with_control(measured, Snapshot.parse(heap_of(control)))
    assert result.rss.control_peak_bytes == control
    assert [(each.code, each.bytes) for each in result.findings] == ([("control-differs", excess)] if differs else [])


def test_a_control_run_without_a_snapshot_changes_nothing():
    measured = Result(rss=Rss(peak_bytes=9 * MIB, source="smaps"))
    assert with_control(measured, Snapshot([])) == with_control(measured, Snapshot.parse(heap_of(0))) == measured

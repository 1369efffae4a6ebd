"""Lines of output that a kernel message or a crash has broken."""

import pytest
from support.evidence import sealed

from devprof.analysis.reconcile.transcript import read_transcript
from devprof.engines.output_patterns import OutputPatterns


def read(*lines):
    return read_transcript(lines, OutputPatterns())


@pytest.mark.parametrize(("first_half", "is_joined"), [(4096, True), (4097, False)])
def test_only_so_much_of_an_interrupted_line_is_kept(first_half, is_joined):
    line = sealed("announce bytes=40 note=" + "x" * 5000).strip()
    transcript = read(line[:first_half] + "[   12.345678] eth0: link up", line[first_half:])
    assert [record.bytes for record in transcript.records] == ([40] if is_joined else [])
    assert transcript.damaged_lines == (0 if is_joined else 1)


def test_a_record_that_a_crash_cut_short_is_no_damage_to_the_log():
    half = "devprof: announce bytes=4"
    crashed = read(half + "Segmentation fault")
    assert crashed.crash.endswith("Segmentation fault") and crashed.damaged_lines == 0
    assert (read(half).crash, read(half).damaged_lines) == (None, 1)

"""Every report shows the whole board: what is left first, then the largest rows, and a total that adds up."""

import csv

import pytest
from report.samples import KIB, MIB

from devprof import api
from devprof.model import Result, Run, SystemMemory, SystemProcess, SystemRow
from devprof.model.system import adding_up
from devprof.report.content.outline import build_document
from devprof.report.formats import text

WORKERS = tuple(SystemProcess(pid=pid, name="encoder", bytes=20 * MIB) for pid in (7, 8))
ROWS = (
    SystemRow(kind="process", name="camera.service", bytes=40 * MIB, processes=WORKERS),
    SystemRow(kind="ram-files", name="/tmp/<b>a\nb\033[2J", bytes=30 * MIB),
    SystemRow(kind="cache", name="files", bytes=20 * MIB),
    SystemRow(kind="free", name="free", bytes=10 * MIB),
    *(SystemRow(kind="process", name=f"small{number}", bytes=16 * KIB) for number in range(64)),
)
BOARD = Result(
    target="pi",
    system=SystemMemory(total_bytes=100 * MIB, available_bytes=25 * MIB, rows=adding_up(ROWS, 100 * MIB)),
)


def report(format):
    return api.report(Run(command="meminfo", results=(BOARD,)), format)


def test_the_rows_end_with_the_signed_rest():
    last = BOARD.system.rows[-1]
    assert (last.unexplained, last.bytes) == (True, -MIB)
    assert BOARD.system.in_use_bytes == 70 * MIB


def test_the_screen_has_what_is_left_first_and_folds_the_small_rows():
    screen = text.render(build_document(Run(results=(BOARD,)), "screen"))
    assert "25.0 MiB of 100.0 MiB available; memory in use 70.0 MiB" in screen.splitlines()[0]
    order = ["  free", "  cache", "camera.service", "/tmp/", "63 smaller ones", "unexplained", "all of the board's RAM"]
    places = [screen.index(words) for words in order]
    assert places == sorted(places)
    assert len(screen.splitlines()) < 24
    assert "2 processes: encoder" in screen


@pytest.mark.parametrize("format", ["text", "markdown", "html", "csv"])
def test_a_report_names_the_rows_and_keeps_their_names_as_text(format):
    written = report(format)
    assert "camera.service" in written
    assert "unexplained" in written
    assert "a\nb" not in written
    assert "\033" not in written
    assert format in ("text", "csv") or "<b>a" not in written


def test_the_rows_of_a_sheet_add_up():
    rows = [row for row in csv.DictReader(report("csv").splitlines()) if row["section"].startswith("system-")]
    assert sum(int(row["value"]) for row in rows if row["metric"] == "bytes") == 100 * MIB


def test_a_ci_server_gets_the_memory_in_use():
    assert f'name="in-use-bytes" value="{70 * MIB}"' in report("junit")
    assert f"TEST_CASE_ID=pi-in-use RESULT=pass UNITS=bytes MEASUREMENT={70 * MIB}" in report("lava")

"""Memory that real drivers hold for a job, against what the job is known to take."""

import pytest
from support.cli import run_json
from support.driver_table import ALLOWED_BYTES, BOARDS, LEAK_MIB, Case, Table, Use, cases_for, driver_bytes
from support.drivers import board_with_drivers
from support.generated.buffers import Mode, Source, Way
from support.programs import MIB

from devprof import api

pytestmark = [pytest.mark.board, pytest.mark.compiler]


@pytest.fixture(scope="module")
def table(driver_board, tmp_path_factory):
    return Table(driver_board, tmp_path_factory.mktemp("runs"))


@pytest.mark.parametrize(
    "case",
    [Case(Way(Source.CMA, Mode.TOUCHED), as_root=False, mib=96), Case(Way(Source.VIRTIO_GPU, Mode.HANDLE), mib=100)],
    ids=str,
)
def test_a_drivers_buffers_count_against_a_budget(table, case):
    outcome = table.try_case(case, budget=16 * MIB)
    assert outcome.faults == []
    assert outcome.result.exit_code == 1 and outcome.result.has("over-budget")


@pytest.mark.parametrize(
    "case",
    [
        Case(Way(Source.VMALLOC, Mode.EVERY_WAY), Use.BESIDE_HEAP, mib=16),
        Case(Way(Source.VGEM, Mode.DMABUF_TWICE), as_root=False, mib=16),
    ],
    ids=str,
)
def test_a_buffer_that_shows_in_several_places_is_charged_once(table, case):
    assert table.try_case(case).faults == []


def test_a_leak_of_buffers_has_its_rate(table):
    outcome = table.try_case(Case(Way(Source.CMA, Mode.HANDLE), Use.LEAK, as_root=False, mib=LEAK_MIB))
    assert outcome.faults == []
    sizes = [owner.bytes or 0 for owner in outcome.result.owners]
    assert sum(sizes) == outcome.result.job.total_bytes and min(sizes) >= 0


@pytest.mark.parametrize(
    ("mode", "budget", "verdict"), [("dmabuf", "20MiB", "fits"), ("dmabuf-sent", "14MiB", "unknown")]
)
def test_attach_is_in_doubt_only_of_buffers_that_may_be_out_of_sight(driver_board, mode, budget, verdict):
    start = f"setsid driver_buffers vmalloc {mode} 16 --seconds=60 </dev/null >/run/said 2>&1 & echo $!"
    pid = int(driver_board.sh(f"rm -f /run/said; {start}; until [ -s /run/said ]; do usleep 50000; done"))
    try:
        (result,) = api.attach(pid, driver_board.logins.target(), duration=0.3, budget=budget).results
    finally:
        driver_board.sh(f"kill {pid}")
    assert result.fit.verdict == verdict


def test_diff_fails_on_more_buffers_and_says_where_they_are(table):
    before, after = (Case(Way(Source.CMA, Mode.DMABUF), mib=mib) for mib in (8, 24))
    table.measure(before)
    names = {part.name for part in table.measure(after).job.outside_rss if part.kind == "drivers"}
    (result,) = run_json("diff", table.folder_of(before), table.folder_of(after), code=1)["results"]
    grown = [change for change in result["changes"] if change["grew"] and change["name"] in names]
    gain = sum(change["new_bytes"] - change["old_bytes"] for change in grown)
    assert gain == pytest.approx(16 * MIB, abs=ALLOWED_BYTES)


def test_plain_memory_and_file_cache_are_not_drivers(driver_board):
    """Both spill into CMA, which a driver could still have."""
    words = ["if=/dev/zero", "of=/var/tmp/cached", "bs=96M", "count=1"]
    request = api.make_request(on_board="/bin/dd", arguments=words)
    try:
        (result,) = api.flash_and_measure(request, driver_board.logins.target(as_root=False)).results
    finally:
        driver_board.sh("rm -f /var/tmp/cached")
    assert result.job.total_bytes > 96 * MIB
    assert driver_bytes(result.job) < ALLOWED_BYTES and (result.job.cma_bytes or 0) < ALLOWED_BYTES


@pytest.fixture(scope="module", params=BOARDS, ids=lambda board: board.name)
def whole_table(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param.name)
    with board_with_drivers(request.param, folder) as board:
        yield Table(board, folder), cases_for(request.param)


@pytest.mark.matrix
@pytest.mark.parametrize("use", Use, ids=lambda use: use.name.lower())
def test_every_way_to_hold_buffers_is_measured(whole_table, use):
    table, cases = whole_table
    faults = {str(case): table.try_case(case).faults for case in cases if case.use is use}
    assert faults and not {name: found for name, found in faults.items() if found}

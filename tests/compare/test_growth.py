"""What counts as growth, on results made by hand."""

import pytest
from msgspec.structs import replace

from devprof.compare.runs.growth import Allowance, compare_results, counterpart, diff_runs
from devprof.model import Board, JobMemory, LedgerRow, Result, Rss, Run

KIB, MIB = 1 << 10, 1 << 20
NOTHING = Allowance.parse("0%")


def job(program="net", target="board", threads=1, heap=MIB):
    return Result(program=program, target=target, threads=threads, job=JobMemory(heap_bytes=heap))


@pytest.mark.parametrize(("allowance", "most"), [("0%", 8 * KIB), ("25%", 256 * KIB), ("64KiB", 64 * KIB)])
def test_a_total_may_grow_by_its_noise_or_the_allowance(allowance, most):
    for gain, codes in ((most, []), (most + 1, ["growth"])):
        _, findings = compare_results(job(), job(heap=MIB + gain), Allowance.parse(allowance))
        assert [finding.code for finding in findings] == codes


@pytest.mark.parametrize(
    ("row", "noise"), [({"group": "libraries"}, 320 * KIB), ({"file_bytes": 1}, 64 * KIB), ({}, 40 * KIB)]
)
def test_a_ledger_row_is_listed_beyond_its_noise(row, noise):
    def resident(size):
        rss = Rss(peak_bytes=9 * MIB, source="", ledger=(LedgerRow(name="row", bytes=size, **row),))
        return Result(rss=rss, job=JobMemory(rss_bytes=9 * MIB))

    for gain, scopes in ((noise, ["total"]), (noise + 1, ["total", "ledger"]), (-noise - 1, ["total", "ledger"])):
        changes, findings = compare_results(resident(MIB), resident(MIB + gain), NOTHING)
        assert ([change.scope for change in changes], findings) == (scopes, [])


def test_a_counterpart_is_the_closest_match_that_is_not_ambiguous():
    one, two, renamed = job(threads=1), job(threads=2), job("other")
    assert counterpart(job(threads=2), [one, two], is_only_one=False) is two
    assert counterpart(job(threads=4), [renamed, one], is_only_one=False) is one
    assert counterpart(job(threads=4), [one, two], is_only_one=True) is None
    assert counterpart(job(), [renamed], is_only_one=True) is renamed
    assert counterpart(job(), [renamed], is_only_one=False) is None
    assert counterpart(job(), [job(target="elsewhere")], is_only_one=True) is None


def test_a_diff_names_the_jobs_that_are_new_and_gone():
    old, new = (Run(results=(job(), job(target=target))) for target in ("gone", "new"))
    found = [(result.target, [finding.code for finding in result.findings]) for result in diff_runs(old, new, NOTHING)]
    assert found == [("board", []), ("new", ["no-baseline"]), ("gone", ["not-measured"])]


def test_another_image_of_a_virtual_board_is_named():
    def on(image):
        return replace(job(), board=Board(abi="armhf", kernel="6.1", cores=2, page_bytes=4096, image=image))

    assert compare_results(on("libc 1"), on("libc 1"), NOTHING)[1] == []
    (finding,) = compare_results(on("libc 1"), on("libc 2"), NOTHING)[1]
    assert (finding.code, "board image (libc 1, now libc 2)" in finding.message) == ("conditions-differ", True)

import itertools

import pytest
from support import projects
from support.cli import codes, finding, measure, one

from devprof import api

pytestmark = pytest.mark.compiler


def test_20_diffs_of_an_unchanged_program_pass(here):
    runs = [api.flash_and_measure(api.make_request(example=True), [here]) for _ in range(21)]
    for old, new in itertools.pairwise(runs):
        (result,) = api.diff(old, new, max_growth="0%").results
        # Other programs can put more in doubt than a comparison allows for. That is no pass, and no growth either.
        bounds = [run.results[0].job.total_bounds for run in (old, new)]
        in_doubt = any(each and each.most_bytes - each.least_bytes > 4 << 20 for each in bounds)
        assert {finding.code for finding in result.findings} <= ({"not-measured"} if in_doubt else set())
        assert in_doubt or (result.status, [change for change in result.changes if change.grew]) == ("ok", [])


def test_growth_is_named_and_gated(tmp_path, here):
    root = projects.example_copy(tmp_path / "p")
    measure(root, "-t", here, "--threads", 2, "--out", tmp_path / "old")
    projects.edit(root / "include/network.h", "32 * 32 * 64;", "32 * 32 * 96;")
    measure(root, "-t", here, "--threads", 2, "--out", tmp_path / "new")
    result = one("diff", tmp_path / "old", tmp_path / "new", code=1)
    assert (finding(result, "buffer-grew")["buffers"], finding(result, "buffer-grew")["bytes"]) == (
        ["device_output_buf"],
        65536,
    )
    assert ("ledger", "scratch") in {
        (change["scope"], change["name"]) for change in result["changes"] if change["grew"]
    }
    assert codes(one("diff", tmp_path / "old", tmp_path / "new", "--max-growth", "20%")) == {"buffer-grew"}
    measure(root, "-t", here, "--threads", 1, "--out", tmp_path / "single")
    assert (
        "threads (2, now 1)"
        in finding(one("diff", tmp_path / "new", tmp_path / "single"), "conditions-differ")["message"]
    )
    measure("/bin/false", "-t", here, "--out", tmp_path / "broken", code=5)
    assert "not-measured" in codes(one("diff", tmp_path / "old", tmp_path / "broken", code=1))

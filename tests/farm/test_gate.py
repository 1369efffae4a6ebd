"""A farm's growth gate, on results made by hand."""

import pytest
from msgspec.structs import replace
from support.nights import KIB, MIB, UNREACHABLE, job, save_nights

from devprof import api
from devprof.errors import InputError
from devprof.model import Run
from devprof.options.request import Job, Request
from devprof.runs.gate import GrowthGate, review_again, sum_up_again
from devprof.store.run_folder import MANIFEST, Manifest

GROWN = job(MIB + 200 * KIB)
CUT_SHORT = replace(job(), job=replace(job().job, complete=False))


def manifest(baseline=None, **keys):
    jobs = (Job(target="board", request=Request(kind="elf", path="/net", name="net"), folder="net"),)
    return Manifest(command="farm", started="", jobs=jobs, baseline=baseline and str(baseline), **keys)


@pytest.fixture
def review(tmp_path):
    """Puts results through the gate, as a farm does, and checks that its folder gives the same again."""
    tonight = tmp_path / "tonight"

    def run(baseline, *results, **keys):
        asked = manifest(save_nights(tmp_path / "nights", baseline), **keys)
        gate = GrowthGate(asked)
        gate.keep_baseline(tonight)
        run = gate.sum_up(Run(results=tuple(gate.review(result, tonight / result.folder) for result in results)))
        again = Run(results=tuple(review_again(asked, result, tonight / result.folder) for result in results))
        assert sum_up_again(asked, again, tonight) == run
        return run.exit_code, [finding.code for result in run.results for finding in result.findings]

    return run


@pytest.mark.parametrize(
    ("result", "keys", "expected"),
    [
        (job(), {}, (0, [])),
        (job(MIB + 100 * KIB), {}, (0, ["buffer-grew"])),
        (GROWN, {}, (1, ["growth", "buffer-grew"])),
        (GROWN, {"max_growth": "10%"}, (0, ["buffer-grew"])),
        (GROWN, {"accept": True}, (0, ["growth-accepted", "buffer-grew"])),
        (CUT_SHORT, {}, (1, ["not-measured"])),
        (CUT_SHORT, {"accept": True}, (1, ["not-measured"])),
        (job(program="new"), {}, (1, ["nothing-to-compare", "no-baseline"])),
        (job(program="new"), {"accept": True}, (0, [])),
        (UNREACHABLE, {}, (4, ["nothing-to-compare"])),
    ],
)
def test_one_job_against_its_baseline(review, result, keys, expected):
    assert review(job(), result, **keys) == expected


def test_a_job_that_one_side_lacks_is_named_and_fails_nothing(review):
    assert review([job(), job(program="gone")], job()) == (0, ["not-compared"])


@pytest.mark.parametrize(("result", "is_marked"), [(GROWN, True), (CUT_SHORT, False), (UNREACHABLE, False)])
def test_only_a_whole_measurement_becomes_a_baseline(review, tmp_path, result, is_marked):
    review(job(), result, accept=True)
    assert (tmp_path / "tonight/net/accepted.json").exists() == is_marked


def test_a_job_that_was_cut_short_cannot_be_accepted_afterwards(tmp_path):
    night = save_nights(tmp_path, CUT_SHORT) / "night-1"
    MANIFEST.save(night / "run.json", manifest())
    run = api.accept(night)
    assert (run.exit_code, run.results[0].findings[0].code) == (1, "not-accepted")
    assert not (night / "net/accepted.json").exists()


def test_a_missing_baseline_or_a_bad_allowance_is_refused_at_once(tmp_path):
    with pytest.raises(InputError, match="no run at"):
        GrowthGate(manifest(tmp_path))
    with pytest.raises(InputError, match="not an allowed growth"):
        GrowthGate(manifest(max_growth="much"))

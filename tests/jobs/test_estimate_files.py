"""`--estimate` takes what `estimate --json` prints."""

import json

import pytest
from support.cli import devprof

from devprof import api
from devprof.base.documents import to_json
from devprof.engines.interface import Machine
from devprof.engines.plain.stated import StatedEstimator
from devprof.errors import InputError
from devprof.model import Buffer, Estimate, Result, Run
from devprof.target.arch import ARCHES

MACHINE = Machine(ARCHES["x86-avx"], threads=2)


@pytest.mark.compiler
def test_a_prebuilt_program_is_held_against_its_projects_estimate(tmp_path, here):
    file = tmp_path / "estimate.json"
    file.write_text(devprof("estimate", "--example", "-t", "armv7-neon", "-t", here, "--json").stdout)
    printed = json.loads(file.read_text())
    program = api.build(api.EXAMPLE, [here], out=tmp_path).results[0].build.elf
    sample = {role: api.EXAMPLE / f"sample/{role}.npy" for role in ("input", "expected")}

    def measured():
        (result,) = api.flash_and_measure(api.make_request(program, estimate=file, **sample), [here]).results
        return result

    result = measured()
    assert (result.status, result.estimate.rss_bytes) == ("ok", printed["results"][1]["estimate"]["rss_bytes"])
    assert all(buffer.estimated_bytes == buffer.measured_bytes for buffer in result.buffers if buffer.persistent)
    printed["results"][1]["buffers"][0]["estimated_bytes"] += 64
    file.write_text(json.dumps(printed))
    assert "estimate-mismatch" in [finding.code for finding in measured().findings]


def estimated(target, total, threads=2):
    buffer = Buffer(name="scratch", estimated_bytes=total, measured_bytes=7, per_thread_bytes=1)
    return Result(target=target, threads=threads, estimate=Estimate(persistent_bytes=total), buffers=(buffer,))


def prediction(tmp_path, *results, **keys):
    (tmp_path / "e.json").write_bytes(to_json(Run(command="estimate", results=results, **keys)))
    return StatedEstimator(tmp_path / "e.json", "bench").estimate(MACHINE)


@pytest.mark.parametrize(
    ("results", "remark"),
    [
        ([estimated("x86-avx", 1), estimated("bench", 2, threads=1), estimated("bench", 9)], ""),
        ([estimated("x86", 1), estimated("x86-avx", 9)], ""),
        ([Result(target="bench"), estimated("de10-nano", 9)], "The estimate was made for de10-nano, not bench."),
        ([estimated("bench", 9, threads=4)], "The estimate was made for 4 threads, not 2."),
    ],
)
def test_the_result_that_suits_is_chosen(tmp_path, results, remark):
    found = prediction(tmp_path, *results)
    assert [(buffer.estimated_bytes, buffer.measured_bytes) for buffer in found.buffers] == [(9, None)]
    assert "".join(finding.message for finding in found.findings) == remark


@pytest.mark.parametrize(
    ("results", "keys", "words"),
    [
        ([estimated("x86", 1), estimated("de10-nano", 2)], {}, "for x86, de10-nano, and none for bench"),
        ([Result(target="bench")], {}, "holds no estimate"),
        ([estimated("bench", 1)], {"schema": 99}, "newer format"),
        ([estimated("bench", "many")], {}, "is not what `estimate --json` prints"),
    ],
)
def test_output_that_will_not_do_is_refused(tmp_path, results, keys, words):
    with pytest.raises(InputError, match=words):
        prediction(tmp_path, *results, **keys)

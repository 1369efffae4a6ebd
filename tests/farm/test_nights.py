"""A lab's nights, really measured: a folder of runs as the baseline, the first night, and accepting growth."""

import shutil

import pytest
from support.cli import devprof

from devprof import api

pytestmark = pytest.mark.compiler

HOARDER = """#include <stdlib.h>
__attribute__((noinline)) void *make_ring(int kib) { char *ring = calloc(kib, 1024); *ring = 1; return ring; }
int main(void) { return !make_ring(atoi(getenv("KIB"))); }
"""


@pytest.fixture
def night(tmp_path, here, compile_c):
    program = compile_c(HOARDER)

    def run(name, kib, other=500, **options):
        text = f'targets = ["{here}"]\nbaseline = "nights"\nmax_growth = "2%"\n'
        for job, size in (("net", kib), ("other", other)):
            text += f'[[job]]\nname = "{job}"\nprogram = "{program}"\nenv = {{KIB = "{size}"}}\n'
        (tmp_path / "plan.toml").write_text(text)
        return api.farm(tmp_path / "plan.toml", out=tmp_path / "nights" / name, label=name, **options)

    return run


def statuses(run):
    return [result.status for result in run.results]


def test_the_first_night_has_to_be_asked_for(night, tmp_path):
    with pytest.raises(api.DevprofError, match="first night, add --accept"):
        night("1", 1000)
    assert not (tmp_path / "nights").exists()
    devprof("farm", tmp_path / "plan.toml", "--out", tmp_path / "nights/1", "--accept")
    assert all(result.changes and result.status == "ok" for result in night("2", 1000).results)


def test_creep_fails_until_it_is_accepted(night, tmp_path):
    nights = tmp_path / "nights"
    night("1", 1000, accept=True)
    assert [night(name, kib).exit_code for name, kib in (("2", 1015), ("3", 1030))] == [0, 1]
    assert statuses(night("4", 1030, other=600)) == ["failed", "failed"]
    assert api.farm(None, resume=nights / "2").results == api.analyse(nights / "2").results
    assert api.diff(nights, nights / "3", max_growth="2%").exit_code == 1
    for name in "12":
        shutil.rmtree(nights / name)
    assert statuses(night("5", 1030, other=600)) == ["failed", "failed"]
    assert "Did you mean 'net'" in devprof("accept", nights, "--job", "nett", code=2).stderr
    assert devprof("accept", nights, "--job", "net").stdout.startswith("ACCEPTED  net on here")
    assert statuses(night("5", 1030, other=600)) == ["ok", "failed"]  # the accepted run has moved to earlier/
    accepted = night("6", 1030, other=600, accept=True)
    assert (accepted.exit_code, accepted.results[1].findings[0].code) == (0, "growth-accepted")
    assert api.analyse(nights / "6").results == accepted.results
    assert statuses(night("7", 1030, other=600)) == ["ok", "ok"]
    history = api.history(nights, max_growth="2%")
    (step,) = history.results[1].history.steps
    assert (history.exit_code, step.at.label) == (0, "4")
    assert "make_ring (program.c:2) +100.0 KiB" in api.report(history)

"""A count of threads is reported only for a program on which it can act."""

import pytest
from msgspec.structs import replace

from devprof import api
from devprof.base.documents import to_json
from devprof.report.content.summary import title

pytestmark = pytest.mark.compiler

IDLE = "int main(void) { return 0; }"
OPENMP = '#include <omp.h>\n#include <stdio.h>\nint main(void) { printf("%d", omp_get_max_threads()); return 0; }'
READER = '#include <stdlib.h>\nint main(void) { return !getenv("OMP_NUM_THREADS"); }'
LAUNCHER = '#include <unistd.h>\nint main(void) { return execl("/bin/true", "true", (char *)0); }'


def measured(here, program=None, **options):
    (result,) = api.flash_and_measure(api.make_request(program, **options), [here]).results
    assert result.status == "ok"
    return result


def warns(result):
    return "threads-unused" in {finding.code for finding in result.findings}


@pytest.mark.parametrize("threads", [None, 3])
@pytest.mark.parametrize("installed", [False, True])
def test_a_program_that_ignores_it(here, compile_c, threads, installed):
    program = compile_c(IDLE)
    result = measured(here, threads=threads, **{"on_board" if installed else "program": str(program)})
    assert (result.threads, title(result), warns(result)) == (None, "program on here", threads is not None)


def test_a_static_program_that_ignores_it(here, compile_c):
    assert warns(measured(here, compile_c(IDLE, "-static"), threads=3))


@pytest.mark.parametrize("threads", [None, 3])
def test_openmp_has_as_many_as_are_reported(here, compile_c, threads):
    result = measured(here, compile_c(OPENMP, "-fopenmp"), threads=threads)
    assert result.threads == int(result.run.output) == (threads or result.board.cores)


def test_a_variable_that_overrides_it(here, compile_c):
    result = measured(here, compile_c(OPENMP, "-fopenmp"), threads=3, env={"OMP_NUM_THREADS": "5"})
    assert (result.threads, result.run.output, warns(result)) == (None, "5", True)


@pytest.mark.parametrize("source", [READER, LAUNCHER], ids=["reads it", "starts another"])
@pytest.mark.parametrize("installed", [False, True])
def test_a_program_that_may_use_it(here, compile_c, source, installed):
    result = measured(here, threads=3, **{"on_board" if installed else "program": str(compile_c(source))})
    assert (result.threads, warns(result)) == (3, False)


def test_a_baseline_that_has_counts_for_such_programs_is_still_matched(tmp_path, here, compile_c):
    job = f'[[job]]\nprogram = "{compile_c(IDLE)}"\n'
    plan = f'targets = ["{here}"]\n{job}{job}threads = [1, 3]\n'
    (tmp_path / "plan.toml").write_text(plan)
    old = api.farm(tmp_path / "plan.toml", out=tmp_path / "old")
    counted = [replace(result, threads=count) for result, count in zip(old.results, (2, 1, 3), strict=True)]
    (tmp_path / "old/result.json").write_bytes(to_json(replace(old, results=tuple(counted))))
    (tmp_path / "plan.toml").write_text(f'baseline = "old"\n{plan}')
    for result in api.farm(tmp_path / "plan.toml", out=tmp_path / "new").results:
        assert result.changes
        assert {"not-compared", "conditions-differ"}.isdisjoint(finding.code for finding in result.findings)

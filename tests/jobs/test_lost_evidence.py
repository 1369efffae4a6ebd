"""A run folder that has lost a file is never analysed as if it had not, and a failure outlasts a resume."""

import json
import shutil

import pytest
from support.evidence import codes_of

from devprof import api
from devprof.errors import BoardError, InputError

pytestmark = pytest.mark.compiler

EVIDENCE = ("capture.txt", "timeline.txt", "peak.txt", "stacks.txt", "output.txt", "evidence.json", "facts.json")


@pytest.fixture(scope="module")
def saved_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lost")
    (folder / "here.toml").write_text(f'extends = "x86-avx"\nwork_root = "{folder}/root"\n')
    request = api.make_request(on_board="/bin/echo", arguments=["hello"], budget="64KiB")
    assert api.flash_and_measure(request, [str(folder / "here.toml")], out=folder / "run").exit_code == 1
    return folder / "run"


@pytest.fixture
def job(saved_run, tmp_path):
    return shutil.copytree(saved_run, tmp_path / "run") / "here"


@pytest.mark.parametrize("name", [*EVIDENCE, "names.json", "job.json"])
@pytest.mark.parametrize("kept", [None, 0, 0.5], ids=["missing", "empty", "cut"])
def test_a_file_that_is_not_as_it_was_is_an_error(job, name, kept):
    data = (job / name).read_bytes()
    (job / name).unlink()
    if kept is not None:
        (job / name).write_bytes(data[: int(len(data) * kept)])
    with pytest.raises(InputError, match=name):
        api.analyse(job.parent)


@pytest.mark.parametrize("name", EVIDENCE)
def test_a_run_without_a_list_of_its_files_is_held_against_its_saved_result(job, name):
    (job / "contents.json").unlink()
    assert api.analyse(job.parent).exit_code == 1
    (job / name).unlink()
    with pytest.raises(InputError):
        api.analyse(job.parent)


def test_a_failure_that_such_a_run_no_longer_shows_stays(job):
    (job / "contents.json").unlink()
    (job / "facts.json").write_text(json.dumps(json.loads((job / "facts.json").read_text()) | {"budget": None}))
    (result,) = api.analyse(job.parent).results
    assert result.exit_code == 1 and "not-analysed" in codes_of(result)


def test_a_job_that_has_only_its_saved_result_left_is_an_error(job):
    for file in set(job.iterdir()) - {job / "job.json"}:
        file.unlink()
    with pytest.raises(InputError, match="has lost"):
        api.analyse(job.parent)


def test_a_job_without_a_folder_is_an_error_whether_or_not_it_had_been_run(job):
    shutil.rmtree(job)
    with pytest.raises(InputError, match="is missing"):
        api.analyse(job.parent)
    summary = job.parent / "result.json"
    summary.write_text(json.dumps(json.loads(summary.read_text()) | {"complete": False, "results": []}))
    assert "--resume" in api.analyse(job.parent).error.hint


def test_a_failure_from_before_the_board_was_lost_outlasts_the_resume(here, tmp_path, compile_c, monkeypatch):
    large_once = f"""#include <stdlib.h>\n#include <string.h>\n#include <sys/stat.h>
        int main(void) {{ if (!mkdir("{tmp_path}/cache", 0700)) memset(malloc(30 << 20), 1, 30 << 20); }}"""
    request = api.make_request(compile_c(large_once), budget="16MiB", budget_on="rss", deep=True)

    def lose_the_board(*arguments):
        raise BoardError("Gone.", "Bring it back.")

    with monkeypatch.context() as patch:
        patch.setattr("devprof.jobs.measure._run_deep_passes", lose_the_board)
        assert api.flash_and_measure(request, [here], out=tmp_path / "run").exit_code == 4
    (result,) = api.flash_and_measure(None, resume=tmp_path / "run").results
    assert result.exit_code == 1 and {"over-budget", "failed-earlier"} <= codes_of(result)
    assert result.job.rss_bytes > 30 << 20 and api.analyse(tmp_path / "run").results == (result,)

"""Each option that is given with --resume is applied, refused or noted. The jobs are made up."""

import pytest
from support.cli import refusal

from devprof import api
from devprof.errors import InputError, ResumeRefused
from devprof.model import Result
from devprof.runs import schedule
from devprof.store.run_folder import load_manifest


class Notes(api.Progress):
    def __init__(self):
        self.notes = []

    def note(self, target, text):
        self.notes.append(text)


@pytest.fixture(autouse=True)
def performed(monkeypatch):
    """Stands in for the measurement, and lists each request that was run."""
    requests = []

    def run_job(request, target, *_):
        requests.append(request)
        return Result(target=target.name, program=request.name)

    monkeypatch.setattr(schedule, "run_job", run_job)
    return requests


def request(**options):
    return api.make_request(on_board="true", **options)


@pytest.fixture
def leak_test(tmp_path, here):
    api.leak(request(budget="1MiB", label="first"), here, runs=4, out=tmp_path / "run")
    return tmp_path / "run"


@pytest.mark.parametrize("repeated", [None, request()], ids=["alone", "with the whole command"])
def test_more_runs_extend_a_leak_test_and_fewer_are_refused(leak_test, performed, repeated):
    api.leak(repeated, resume=leak_test, runs=6)
    api.leak(repeated, resume=leak_test)
    assert [(each.runs, each.budget) for each in performed] == [(4, 1 << 20), (6, 1 << 20), (6, 1 << 20)]
    with pytest.raises(ResumeRefused, match="has 6 runs, and cannot be cut to 5"):
        api.leak(repeated, resume=leak_test, runs=5)


def test_the_command_line_passes_runs_on_and_refuses_other_lone_options(leak_test):
    assert refusal("leak", "--resume", leak_test, "--runs", 3).message.startswith("--runs: This leak test has 4 runs")
    for flags in (["--threads", 2], ["--env", "A=1"], ["--no-rerun"], ["--budget-on", "rss"]):
        assert "keeps its own options" in refusal("leak", "--resume", leak_test, *flags).message


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"budget": "2MiB"}, "budget differs"),
        ({"budget_on": "heap"}, "budget differs"),
        ({"announce_pattern": "(1)", "announce_unit": "KiB"}, "began: announce_pattern.* announce_unit"),
        ({"estimate": __file__}, "began: estimate"),
        ({"project": api.EXAMPLE}, "began: project"),
    ],
)
def test_what_finished_iterations_were_judged_by_cannot_change(leak_test, options, words):
    with pytest.raises(ResumeRefused, match=words):
        api.leak(request(**options), resume=leak_test)


def test_a_timeout_may_change_and_a_file_may_move(tmp_path, here, performed):
    (tmp_path / "old.json").touch()
    api.leak(request(estimate=tmp_path / "old.json"), here, out=tmp_path / "run")
    (tmp_path / "new.json").touch()
    moved = request(estimate=tmp_path / "new.json", timeout=5)
    with pytest.raises(ResumeRefused, match="estimate"):
        api.leak(moved, resume=tmp_path / "run")
    (tmp_path / "old.json").unlink()
    api.leak(moved, resume=tmp_path / "run")
    assert (performed[-1].estimate_file, performed[-1].timeout, performed[-1].runs) == (moved.estimate_file, 5, 30)


@pytest.mark.parametrize(("label", "notes"), [(None, 0), ("first", 0), ("second", 1)])
def test_a_run_keeps_its_label_and_says_so(leak_test, label, notes):
    assert api.leak(request(label=label), resume=leak_test, progress=(heard := Notes())).label == "first"
    assert ["keeps its label" in note for note in heard.notes] == [True] * notes


def test_a_finished_job_is_not_passed_off_as_another_targets(tmp_path, here, leak_test):
    api.flash_and_measure(request(), here, out=tmp_path / "once")
    assert api.flash_and_measure(None, here, resume=tmp_path / "once").complete
    with pytest.raises(ResumeRefused, match="nothing would be measured on x86"):
        api.flash_and_measure(None, "x86", resume=tmp_path / "once")
    assert api.leak(None, "x86", resume=leak_test).results[0].target == "x86"  # a board may get a new address


def test_a_farm(tmp_path, here):
    def plan(keys):
        (tmp_path / "plan.toml").write_text(f'{keys}\ntargets = ["{here}"]\n[[job]]\non_board = "true"\n')
        return tmp_path / "plan.toml"

    run, heard = tmp_path / "run", Notes()
    for name in ("old", "moved"):
        api.farm(plan(""), out=tmp_path / name)
    api.farm(plan('baseline = "old"'), out=run)
    with pytest.raises(InputError, match="stays in its own folder"):
        api.farm(None, resume=run, out=tmp_path / "other")
    with pytest.raises(ResumeRefused, match="max_growth differs"):
        api.farm(plan('baseline = "old"\nmax_growth = "1%"'), resume=run)
    api.farm(plan('baseline = "moved"\nretries = 3'), resume=run, out=run, label="new", progress=heard)
    assert (load_manifest(run).retries, load_manifest(run).baseline) == (3, str(tmp_path / "moved"))
    assert len(heard.notes) == 2 and "baseline has changed" in heard.notes[0] and "keeps its label" in heard.notes[1]

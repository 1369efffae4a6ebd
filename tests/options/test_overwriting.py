"""A report is never written over what a run has stored."""

import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace
from support.cli import refusal

from devprof import api
from devprof.errors import InputError
from devprof.store import run_folder

SAVED = Path(__file__).parents[1] / "data/format-1/measure"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = shutil.copytree(SAVED, tmp_path / "run")
    Path("to-file").symlink_to(run / "here/peak.txt")
    Path("to-run").symlink_to(run)
    Path("to-job").symlink_to(run / "here")
    shutil.copy(run / "result.json", "printed.json")
    return run


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "output",
    [
        *("run/result.json", "run/run.json", "run/here/job.json", "run/here/output.txt", "run/here/evidence.json"),
        *("run/here/../run.json", "to-file", "to-run/run.json", "to-job/capture.txt", "to-job/../run.json"),
        "printed.json",
    ],
)
def test_a_stored_file_is_kept(tmp_path, run, output):
    before = contents(tmp_path)
    for reported in (run, SAVED, api.load_run(SAVED)):
        with pytest.raises(InputError, match=r"^output: .* Write the report elsewhere"):
            api.report(reported, output=output)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("command", [["report", "run"], ["diff", "run", "run"], ["history", "run"]], ids=str)
def test_each_command_that_writes_a_report_refuses(run, command):
    assert refusal(*command, "-o", run / "result.json").message.startswith("--output: ")


def test_a_link_that_a_run_has_in_place_of_a_file_is_kept(run):
    (run / "here/output.txt").rename("moved.txt")
    (run / "here/output.txt").symlink_to("../../moved.txt")
    with pytest.raises(InputError, match="has stored"):
        api.report(run, output=run / "here/output.txt")


def test_a_damaged_run_keeps_its_files_too(run):
    (run / "run.json").write_text("{")
    with pytest.raises(InputError, match="has stored"):
        api.report(SAVED, output=run / "run.json")


def test_what_shrink_handed_over_is_kept_but_for_its_report(run):
    manifest = replace(run_folder.load_manifest(run), products=("net.prj", "net.patch", "report.html"))
    run_folder.MANIFEST.save(run / "run.json", manifest)
    for output in ("net.patch", "net.prj/Makefile"):
        with pytest.raises(InputError, match="has stored"):
            api.report(run, output=run / output)
    assert api.report(run, output=run / "report.html") == str(run / "report.html")


@pytest.mark.parametrize(
    "output", ["run", "run/mine.txt", "run/reports/report.txt", "run/here", "run/here/mine.md", "result.json"]
)
def test_a_report_may_lie_beside_them_and_be_written_again(run, output):
    for _ in range(2):
        assert Path(api.report(run, output=output)).read_text() == api.report(run)

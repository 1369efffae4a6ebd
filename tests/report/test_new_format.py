"""A report format is one module and one line."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.cli import devprof
from support.nights import MIB, job, save_nights

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
FARM = ROOT / "tests/data/format-1/farm"
MODULE = """
def render(document):
    return "".join(f"toy {chapter.headline.verdict.word}\\n" for chapter in document.chapters)
"""
LIST = "REPORT_FORMATS = (\n"
LINE = '    ReportFormat("toy", "devprof.report.formats.toy", "report.toy", "text"),\n'


@pytest.fixture(scope="module")
def with_toy(tmp_path_factory):
    """Runs the command line of a copy of devprof that has the toy format."""
    copy = tmp_path_factory.mktemp("copy")
    for folder in ("devprof", "targets", "firmware_hooks"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    (copy / "devprof/report/formats/toy.py").write_text(MODULE)
    listed = copy / "devprof/report/__init__.py"
    listed.write_text(listed.read_text().replace(LIST, LIST + LINE))
    return lambda *arguments: devprof(*arguments, cwd=copy, env={"PYTHONPATH": str(copy)})


def test_it_is_offered_printed_and_written(with_toy, tmp_path):
    assert "[toy|text|" in with_toy("report", "--help").stdout
    assert with_toy("report", FARM, "--format", "toy").stdout == "toy FITS\ntoy MEASURED\ntoy UNREACHABLE\n"
    with_toy("report", FARM, "--format", "toy", "-o", tmp_path)
    assert (tmp_path / "report.toy").read_text() == "toy FITS\ntoy MEASURED\ntoy UNREACHABLE\n"
    assert "'toy' is not one of" in devprof("report", FARM, "--format", "toy", code=2).stderr


def test_it_renders_a_history_too(with_toy, tmp_path):
    nights = save_nights(tmp_path / "nights", job(), job(2 * MIB))
    with_toy("history", nights, "--format", "toy", "-o", tmp_path)
    assert (tmp_path / "history.toy").read_text() == "toy GREW\n"


@pytest.mark.compiler
def test_a_farm_writes_it_with_the_others(with_toy, tmp_path, here):
    (tmp_path / "plan.toml").write_text(f'[[job]]\nprogram = "/bin/true"\ntargets = ["{here}"]\n')
    with_toy("farm", tmp_path / "plan.toml", "--out", tmp_path / "run")
    assert (tmp_path / "run/reports/report.toy").read_text() == "toy FITS\n"
    assert (tmp_path / "run/reports/junit.xml").exists()


def test_only_the_module_in_use_is_imported():
    script = (
        "import sys; from devprof import api, report; api.report(sys.argv[1], 'text');"
        "used = [entry.name for entry in report.REPORT_FORMATS if entry.module in sys.modules];"
        "print(*used, 'jinja2' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, FARM], text=True) == "text False\n"

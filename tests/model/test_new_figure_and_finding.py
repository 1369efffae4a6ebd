"""A figure is one declaration, and so is a finding. A toy of each is added to a copy of devprof."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from support import projects
from support.cli import devprof, finding, one
from support.copies import copy_of_devprof

pytestmark = pytest.mark.compiler

FIGURE = """\
_declare(
    Metric(
        "toy-tables",
        "toy page tables",
        JobField("page_table_bytes"),
        basis="measured",
        budget_on="toys",
    )
)
"""
FINDING = '    TOY_BROKEN = "toy-broken", "error", "The toy is broken."\n'
REPORT_THE_FINDING = """
import json, msgspec, sys
from devprof import api
from devprof.model import Code, Finding
from devprof.report import FORMATS
from devprof.report.reference import reference_files

(result,) = api.load_run(sys.argv[1]).results
run = api.Run(command="toy", results=(result.adding(Finding.of(Code.TOY_BROKEN, "It lost a wheel.")),))
reports = {format: api.report(run, format) for format in FORMATS if format not in ("folded", "massif")}
print(json.dumps(reports | reference_files() | {"exit": run.exit_code, "json": msgspec.json.encode(run).decode()}))
"""
# A byte in each 2 MiB takes a page of page tables, and little else.
SCATTERER = """#include <stdlib.h>
#include <sys/mman.h>
int main(void) {
  long count = atoi(getenv("TABLES"));
  char *start = mmap(0, count << 21, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  madvise(start, count << 21, MADV_NOHUGEPAGE);
  while (count--) start[count << 21] = 1;
}
"""


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    folder = copy_of_devprof(tmp_path_factory.mktemp("copy"))
    projects.edit(folder / "devprof/model/metrics.py", "\nMETRICS = ", f"{FIGURE}\nMETRICS = ")
    projects.edit(folder / "devprof/model/findings.py", "    CLEANED = ", f"{FINDING}    CLEANED = ")
    return folder


@pytest.fixture(scope="module")
def nights(copy):
    """One run with few page tables, and one with 400 KiB more, which breaks its budget on them."""
    (copy / "here.toml").write_text(f'extends = "x86-avx"\nwork_root = "{copy}/root"\n')
    subprocess.run(["gcc", "-x", "c", "-", "-o", copy / "toy"], input=SCATTERER, text=True, check=True)
    for night, (tables, code) in enumerate(((1, 0), (101, 1)), 1):
        options = ("--env", f"TABLES={tables}", "--budget", "300KiB", "--budget-on", "toys", "--out", f"nights/{night}")
        devprof("flash-and-measure", "toy", "-t", "here.toml", *options, cwd=copy, code=code)
    return copy / "nights"


def page_tables(run):
    return json.loads((run / "result.json").read_text())["results"][0]["job"]["page_table_bytes"]


def test_the_figure_can_have_a_budget(copy, nights):
    assert "|toys]" in devprof("flash-and-measure", "--help", cwd=copy).stdout
    (result,) = json.loads((nights / "2/result.json").read_text())["results"]
    assert finding(result, "over-budget")["bytes"] == page_tables(nights / "2") - 300 * 1024 > 100 * 1024
    for format in ("text", "markdown", "html"):
        assert "oy page tables" in devprof("report", nights / "2", "--format", format, cwd=copy).stdout


def test_the_figure_is_in_every_export(copy, nights):
    def report(format):
        return devprof("report", nights / "2", "--format", format, cwd=copy).stdout

    size = page_tables(nights / "2")
    assert f"total,toy-tables,bytes,{size}\n" in report("csv")
    assert f"-toy-tables RESULT=fail UNITS=bytes MEASUREMENT={size}>" in report("lava")
    assert ElementTree.fromstring(report("junit")).find(".//*[@name='toy-tables-bytes']").get("value") == str(size)


def test_the_figure_is_compared_and_has_a_history(copy, nights):
    sizes = [page_tables(nights / night) for night in "12"]
    result = one("diff", nights / "1", nights / "2", cwd=copy, code=1)
    (change,) = [change for change in result["changes"] if change["metric"] == "toy-tables"]
    assert [change["old_bytes"], change["new_bytes"], change["grew"]] == [*sizes, True]
    points = one("history", nights, cwd=copy)["history"]["points"]
    assert [
        figure["bytes"] for point in points for figure in point["figures"] if figure["name"] == "toy-tables"
    ] == sizes
    for format in ("text", "markdown", "html"):
        assert "toy page tables" in devprof("history", nights, "--format", format, cwd=copy).stdout
    assert devprof("history", nights, "--format", "csv", cwd=copy).stdout.rstrip().endswith(f",{sizes[1]}")


def test_the_finding_fails_a_run_in_every_format_and_is_in_the_manual(copy, nights):
    command = [sys.executable, "-c", REPORT_THE_FINDING, nights / "1"]
    shown = json.loads(subprocess.check_output(command, cwd=copy))
    for format in ("json", "text", "markdown", "html", "csv", "junit"):
        assert "It lost a wheel." in shown[format], format
    assert (shown["exit"], shown["lava"].split("\n")[0].split()[-1]) == (1, "RESULT=fail>")
    assert "| `toy-broken` | error | The toy is broken. |" in shown["findings.md"]

"""An engine is added by one module and one line."""

import pytest
from support import projects
from support.cli import devprof, finding, measure, one, sizes
from support.copies import copy_of_devprof

pytestmark = pytest.mark.compiler

# Its models are files that start with TOY and give the size of an arena. One prebuilt runner serves them all.
TOY = """
import os
from pathlib import Path

from devprof.base.files import file_sha256
from devprof.engines.output_patterns import OutputPatterns
from devprof.engines.prediction import Prediction
from devprof.engines.interface import Engine, Network, Preparer, Program
from devprof.model import Buffer, Build, Estimate, Share


class Toy(Preparer):
    def __init__(self, model):
        self.model = model

    def estimate(self, machine):
        arena = int(self.model.read_text().split()[1])
        parts = (Share(name="arena", bytes=arena), Share(name="runner", bytes=1 << 20))
        estimate = Estimate(persistent_bytes=arena, rss_bytes=arena + (1 << 20), rss_parts=parts, tolerance_bytes=999)
        return Prediction(estimate=estimate, buffers=(Buffer(name="arena", estimated_bytes=arena),))

    def prepare(self, machine, task):
        runner = Path(os.environ["TOY_RUNNER"])
        return Program(runner, Build(sha256=file_sha256(runner)), arguments=("model",), files={"model": self.model})


def open_model(path):
    if not path.is_file() or not path.read_bytes().startswith(b"TOY "):
        return None
    patterns = OutputPatterns(announcement=r"toy wants (\\d+)", comparison=r"toy is (?:right|(?P<failed>wrong))")
    return Network(path.stem, Toy(path), Toy(path), patterns)


ENGINE = Engine(open=open_model, estimates="a .toy file", suffix=".toy")
"""
RUNNER = """
#include <devprof.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
int main(int count, char **words) {
  size_t size;
  char verdict[9];
  if (fscanf(fopen(words[1], "r"), "TOY %zu %8s", &size, verdict) != 2) return 9;
  devprof_buffer("arena", memset(malloc(size), 1, size), size);
  printf("toy wants %zu\\ntoy is %s\\n", size, verdict);
}"""


def test_a_toy_engine_is_estimated_measured_and_judged_in_its_own_words(tmp_path, compile_c, here):
    copy = copy_of_devprof(tmp_path / "copy")
    (copy / "devprof/engines/toy.py").write_text(TOY)
    projects.edit(copy / "devprof/engines/__init__.py", "ENGINES = (\n", 'ENGINES = (\n    "devprof.engines.toy",\n')
    with_toy = {"cwd": copy, "env": {"TOY_RUNNER": str(compile_c(RUNNER))}}
    (model := tmp_path / "net.toy").write_text("TOY 300000 right")

    estimated = one("estimate", model, "--budget", "1MiB", "--budget-on", "rss", code=1, **with_toy)
    assert (estimated["estimate"]["tolerance_bytes"], finding(estimated, "over-budget")["bytes"]) == (999, 300000)
    result = measure(model, "-t", here, **with_toy)
    assert (result["program"], result["announced"]["bytes"], result["run"]["output_check"]) == ("net", 300000, "passed")
    assert sizes(result, "estimated") == sizes(result, "measured") == sizes(result, "resident") == {"arena": 300000}
    model.write_text("TOY 300000 wrong")
    assert finding(measure(model, "-t", here, code=1, **with_toy), "output-mismatch")
    assert "a .toy file" in devprof("estimate", "/bin/true", code=2, **with_toy).stderr
    assert "neither a project folder nor an ELF" in measure(model, "-t", here, code=2)["error"]["message"]

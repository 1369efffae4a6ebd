"""An application that links a project's library, as that is shipped."""

import shutil
import subprocess
from pathlib import Path

import pytest
from support.cli import codes, devprof, finding, ledger, measure, one, sizes

from devprof.api import EXAMPLE

pytestmark = pytest.mark.compiler

APPLICATION = """
#include <cstdlib>
#include <cstring>
#include <vector>
#include "network.h"
std::vector<float> frame;
__attribute__((noipa)) void open_camera() { frame.resize(500000); }
__attribute__((noipa)) void decode_settings() { free(memset(malloc(30 << 20), 1, 30 << 20)); }
int main(int argc, char **argv) {
  float scores[10];
  if (argc == 2) decode_settings();  // both peaks then come before the network exists
  open_camera();
  std::vector<Network> networks(argc == 3 ? 2 : 1);
  for (Network &network : networks) network.init(), network.run(frame.data(), scores);
}"""


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    for kind in ("static", "shared"):
        one("build", "--example", "-t", "x86-avx", "--library", kind, "--out", folder)
    return {"static": folder / "x86-avx/libdlk_x86_avx.a", "shared": folder / "x86-avx/libdlk_x86_avx.so"}


@pytest.fixture
def application(compile_c, libraries):
    def link(kind):
        return compile_c(APPLICATION, f"-I{EXAMPLE}/include", libraries[kind], "-fopenmp", compiler="g++")

    return link


@pytest.mark.parametrize("kind", ["static", "shared"])
def test_its_buffers_agree_with_the_estimate_beside_its_own_memory(application, here, kind):
    program = application(kind)
    subprocess.run([program], check=True)  # it needs nothing of devprof
    result = measure(program, "--project", EXAMPLE, "-t", here, "--env", "OMP_NUM_THREADS=3")
    assert sizes(result, "measured") == sizes(result, "estimated") and len(sizes(result, "measured")) == 11
    assert sum(sizes(result, "measured").values()) == result["estimate"]["persistent_bytes"]
    assert ledger(result)["weights"] == pytest.approx(result["estimate"]["weights_bytes"], rel=0.05)
    assert (result["owners"][0]["name"], result["estimate"]["rss_bytes"]) == ("open_camera", None)
    assert ledger(result)["activations"] > 300_000


def test_a_network_that_is_alive_at_neither_peak_and_two_at_once(application, here):
    program = application("static")
    result = measure(program, "--project", EXAMPLE, "-t", here, "--", "early")
    assert sizes(result, "measured") == sizes(result, "estimated")
    result = measure(program, "--project", EXAMPLE, "-t", here, "--", "two", "networks")
    assert sizes(result, "measured") == sizes(result, "estimated") and "several-networks" in codes(result)


def test_a_stripped_application_is_matched_by_size(application, here):
    subprocess.run(["strip", program := application("static")], check=True)
    result = measure(program, "--project", EXAMPLE, "-t", here)
    assert sizes(result, "measured") == sizes(result, "estimated") and "buffers-by-size" in codes(result)


def test_a_library_of_another_version_fails_with_the_buffer(application, here, tmp_path):
    project = Path(shutil.copytree(EXAMPLE, tmp_path / "newer.prj"))
    source = project / "src/network.cpp"
    source.write_text(source.read_text().replace("norm1_raw = new float[1 * 32", "norm1_raw = new float[2 * 32"))
    plan = tmp_path / "plan.toml"
    plan.write_text(f'[[job]]\ntargets = ["{here}"]\nprogram = "{application("shared")}"\nproject = "newer.prj"\n')
    mismatch = finding(one("farm", plan, code=1), "estimate-mismatch")
    assert (mismatch["buffers"], mismatch["bytes"]) == (["norm1_raw"], -131072)


def test_a_program_without_the_network_does_not_pass(here):
    assert "network-not-found" in codes(measure("--on-board", "/bin/true", "--project", EXAMPLE, "-t", here, code=1))


def test_what_cannot_be_asked(tmp_path, here):
    refused = devprof("flash-and-measure", "--example", "--project", EXAMPLE, "-t", here, code=2)
    assert "goes with an application" in refused.stderr
    project = Path(shutil.copytree(EXAMPLE, tmp_path / "binary-only.prj"))
    (project / "Makefile").write_text((project / "Makefile").read_text().replace("static dynamic", "none"))
    assert "would make no shared library" in devprof("build", project, "--library", "shared", code=2).stderr

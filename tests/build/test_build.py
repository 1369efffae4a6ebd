import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import projects, tflite_models
from support.cli import codes, devprof, measure, one, sizes, start

from devprof.build import firmware
from devprof.build.toolchain import find_toolchain
from devprof.formats.elf import needs_of
from devprof.target import ToolchainSettings
from devprof.target.arch import AARCH64, ARM, X86_64

pytestmark = pytest.mark.compiler

REPOSITORY = Path(__file__).parents[2]


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_only_what_changed_is_compiled_and_the_project_is_untouched(tmp_path, here):
    root = projects.chain(tmp_path / "my 'n\u00e9t' $x", [(1, 2, 2, 4)], kernels='#include "extra.h"\n')
    projects.write(root, {"include/extra.h": "// one\n"})
    before = snapshot(root)
    assert one("build", root, "-t", here)["build"]["compiled_files"] == 3
    assert snapshot(root) == before
    assert one("build", root, "-t", here)["build"]["compiled_files"] == 0
    projects.edit(root / "include/extra.h", "one", "two")  # this Makefile does not track headers
    assert one("build", root, "-t", here)["build"]["compiled_files"] == 1
    projects.edit(root / "src/network.cpp", "1*2*2*4", "1*2*2*8")
    result = measure(root, "-t", here)
    assert (result["build"]["compiled_files"], sizes(result, "measured")) == (1, {"layer0_raw": 128})


def test_binaries_are_handed_over_and_run_by_hand(tmp_path):
    root = projects.chain(
        tmp_path / "p", [(1, 2, 2, 4)], top="#include <sstream>\nstd::ostream_iterator<int> *unincluded;\n"
    )
    build = one("build", root, "-t", "armv7-neon-user", "--out", tmp_path / "out")["build"]
    assert needs_of(Path(build["elf"])).has_symbols  # although the Makefile links with -s
    assert not needs_of(Path(build["stripped_elf"])).has_symbols
    command = ["qemu-arm", "-L", "/usr/arm-linux-gnueabihf", build["stripped_elf"]]
    (tmp_path / "log").write_bytes(subprocess.check_output(command))
    assert "This network will try to allocate 6.10352e-05 MB on the heap\n" in (tmp_path / "log").read_text()
    result = one("reconcile", root, "--log", tmp_path / "log", "-t", "armv7-neon")
    assert (sizes(result, "measured"), result["rss"]) == ({"layer0_raw": 64}, None)
    assert subprocess.check_output(command, env={"DEVPROF_HOOKS": "off"}) == b"Comparison: fixture succeeded!!!\n"


def test_get_debug_info_can_be_called_by_the_program(tmp_path, here):
    root = projects.chain(
        tmp_path / "p", [(1, 2, 2, 4)], announce='std::printf("[%zu]\\n", nn.get_debug_info().size());'
    )
    result = measure(root, "-t", here)
    assert f"[{len(result['debug_info'])}]" in result["run"]["output"]


def test_a_failed_build_shows_the_first_error_at_the_users_line(tmp_path, here):
    root = projects.project(tmp_path / "p", members="float *a;", init="a = new float[4];\nundeclared();")
    result = measure(root, "-t", here, code=3)
    assert result["status"] == "build-failed"
    assert "src/network.cpp:5:1: error: 'undeclared' was not declared" in result["error"]["message"]
    assert result["error"]["message"].endswith("5 | undeclared();")
    assert Path(result["error"]["hint"].split(" in ")[1]).is_file()


def test_source_that_resists_the_detailed_hooks_is_measured_without_them(tmp_path, here):
    root = projects.project(
        tmp_path / "p", members="float *a;", init="struct Local { float x[2]; };\na = (float *)new Local[500];"
    )
    result = measure(root, "-t", here)
    assert sizes(result, "measured") == {"a": 4000}
    assert "hooks-limited" in codes(result)


def test_a_missing_compiler_names_its_package(tmp_path):
    for tool in ("make", "sh"):
        (tmp_path / tool).symlink_to(shutil.which(tool))
    assert (
        "g++-aarch64-linux-gnu"
        in devprof("build", "--example", "-t", "ultra96", env={"PATH": str(tmp_path)}, code=3).stderr
    )


@pytest.mark.parametrize(
    "toolchain",
    [
        'sdk_env = "sdk"',
        'cxx = "aarch64-linux-gnu-g++ -DCHOSEN=7"\nsysroot = "/"',
        'prefix = "aarch64-linux-gnu-"\nflags = ["-DCHOSEN=7"]',
    ],
)
def test_each_kind_of_toolchain(tmp_path, toolchain):
    (tmp_path / "sdk").write_text(
        '[ -z "$LD_LIBRARY_PATH" ] || return 1\nexport CC=aarch64-linux-gnu-gcc CXX="aarch64-linux-gnu-g++ '
        '-DCHOSEN=7"\n'
    )
    (tmp_path / "t.toml").write_text(f'arch = "aarch64-neon"\n[toolchain]\n{toolchain}\n')
    root = projects.project(tmp_path / "p", top="static_assert(CHOSEN == 7);")
    build = one("build", root, "-t", tmp_path / "t.toml", env={"LD_LIBRARY_PATH": "/nowhere"})["build"]
    assert needs_of(Path(build["elf"])).abi.name == "aarch64"


def test_two_processes_share_one_cache(tmp_path):
    root = projects.chain(tmp_path / "p", [(1, 2, 2, 4)])
    outputs = [process.communicate()[0] for process in [start("build", root, "-t", "x86", "--json") for _ in range(2)]]
    assert sorted('"compiled_files": 3' in output for output in outputs) == [False, True]
    assert all('"status": "ok"' in output for output in outputs)


@pytest.mark.parametrize("isa", [X86_64, ARM, AARCH64], ids=lambda isa: isa.machine)
def test_the_board_code_compiles_without_warnings(monkeypatch, tmp_path, isa):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(firmware, "WARNINGS", ("-Wall", "-Wextra", "-Werror"))
    toolchain = find_toolchain(ToolchainSettings(), isa)
    assert firmware.agent(toolchain).stat().st_size < 76 << 10
    assert b"GLIBC_" not in firmware.preload_library(toolchain).read_bytes()
    assert needs_of(firmware.baseline_program(toolchain, openmp=True, static=True)).has_hooks
    assert all(needs_of(firmware.model_runner(toolchain, engine)).loader for engine in ("litert", "onnx"))


@pytest.mark.parametrize("compiler", ["g++", "arm-linux-gnueabihf-g++", "aarch64-linux-gnu-g++"])
def test_the_probe_compiles_without_warnings(compile_c, compiler):
    source = """
        struct Network { bool init() { return true; } void run(float *, float *) {} };
        #include <devprof/probe_main.hpp>
        int main() { return devprof_probe::run<Network>(1, 1); }
    """
    flags = ("-std=c++11", "-Wall", "-Wextra", "-Werror", f"-I{firmware.source_folder() / 'project'}")
    assert compile_c(source, *flags, compiler=compiler).exists()


@pytest.mark.engine
def test_an_installed_wheel_runs_the_example_and_a_model(tmp_path, here):
    pip = [sys.executable, "-m", "pip", "-q"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, REPOSITORY], check=True)
    subprocess.run(
        [*pip, "install", "--no-deps", "--no-index", "--target", tmp_path / "site", *tmp_path.glob("*.whl")], check=True
    )
    assert (tmp_path / "site/devprof/py.typed").is_file()
    for folder, _, _ in os.walk(tmp_path / "site"):
        os.chmod(folder, 0o555)
    result = measure("--example", "-t", here, env={"PYTHONPATH": str(tmp_path / "site")}, cwd=tmp_path)
    assert result["run"]["output_check"] == "passed"
    assert (
        str(tmp_path / "site/devprof/data/firmware_hooks")
        in (Path(result["build"]["log"]).parent / "bin/devprof-cxx").read_text()
    )
    model = tflite_models.conv_net(tmp_path / "net.tflite")
    result = measure(model, "-t", here, env={"PYTHONPATH": str(tmp_path / "site")}, cwd=tmp_path)
    assert result["engine"]["statistics"]["operators"] == 5

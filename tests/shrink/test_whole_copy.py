"""A copy of a project has every file but those that its own build makes."""

import os
import subprocess

import pytest
from support import projects
from support.projects import edit, example_copy, write
from support.stripenet import contents

from devprof import api
from devprof.engines.blueoil.project.files import source_files
from devprof.engines.blueoil.shrink.rewriting.copy import write_copy

USERS = ["vendor/lib_camera.a", "vendor/blob.o", "vendor/blob.c", "tools/probe.d", "boot.elf", "libdlk_old.so"]
HIDDEN = [".git/HEAD", ".clang-format", "tools/__pycache__/a.pyc", "data/frame.npy"]


@pytest.mark.parametrize(
    ("make", "built"),
    [
        (example_copy, ["src/network.o", "src/network.d", "src/func/arm_neon/kernels.o", "lm_arm.elf", "libdlk_x86.a"]),
        (projects.project, ["src/network.o", "mains/main.o", "lm_x86.elf"]),
    ],
)
def test_only_what_the_makefile_makes_is_left_out(tmp_path, make, built):
    project = write(make(tmp_path / "net.prj"), dict.fromkeys(USERS + HIDDEN, "the user's"))
    expected = contents(project)
    write(project, dict.fromkeys(built, "#"))
    before = contents(project)
    write_copy(project, tmp_path / "copy", {})
    assert contents(tmp_path / "copy") == expected and contents(project) == before
    assert source_files(project).keys() & {*USERS, *built} == set(USERS)


def test_products_are_found_wherever_the_makefile_puts_them(tmp_path):
    makefile = "detector: out/a.o\n\t$(CXX) $< -o $@\nout/%.o: %.cpp\n\t$(CXX) -MMD -c $< -o $@\n"
    project = write(tmp_path / "net", dict.fromkeys(["a.cpp", "a.o", "out/a.o", "out/a.d", "detector"], ""))
    write(project, {"Makefile": makefile})
    write_copy(project, tmp_path / "copy", {})
    assert contents(tmp_path / "copy").keys() == {"Makefile", "a.cpp", "a.o"} and (tmp_path / "copy/out").is_dir()


def test_modes_times_and_empty_folders_are_kept(tmp_path):
    project = write(tmp_path / "net", {"run.sh": "", "key": "", "src/a.cpp": "old"})
    (project / "logs").mkdir(0o750)
    for name, mode in (("run.sh", 0o755), ("key", 0o400), ("src/a.cpp", 0o640)):
        (project / name).chmod(mode)
        os.utime(project / name, (1000, 1000))
    write_copy(project, copy := tmp_path / "copy", {"src/a.cpp": b"new"})
    for name in ("run.sh", "key", "src/a.cpp", "logs"):
        assert (copy / name).stat().st_mode == (project / name).stat().st_mode
    assert (copy / "key").stat().st_mtime == 1000 < (copy / "src/a.cpp").stat().st_mtime


def test_no_link_leads_from_the_copy_to_the_originals_files(tmp_path):
    project = write(tmp_path / "work/net", {"include/a.h": "old", "lib/libcam.so.1": ""})
    write(tmp_path / "sdk", {"sdk.h": "old"})
    links = {"inc": "include", "lib/libcam.so": "libcam.so.1", "gone": "nowhere", "loop": "."}
    for name, target in {**links, "absolute": project / "include", "sdk": "../../sdk", "up": ".."}.items():
        (project / name).symlink_to(target)
    write_copy(project, copy := tmp_path / "copy", {"absolute/a.h": b"new", "sdk/sdk.h": b"new"})
    assert {name: os.readlink(copy / name) for name in links} == links
    assert [(copy / name).read_text() for name in ("include/a.h", "inc/a.h", "sdk/sdk.h")] == ["new"] * 3
    assert [(project / name).read_text() for name in ("include/a.h", "sdk/sdk.h")] == ["old"] * 2
    assert {"inc/a.h", "include/a.h", "sdk/sdk.h"} <= source_files(project).keys()


@pytest.mark.compiler
def test_the_private_copy_links_a_vendors_files_and_has_the_empty_folders(tmp_path):
    project = projects.project(tmp_path / "net.prj", top='extern "C" int camera(), lens();', init="camera(); lens();")
    (project / "vendor").mkdir()
    (project / "maps").mkdir()
    for name in ("camera", "lens"):
        command = ["gcc", "-xc", "-c", "-", "-o", project / f"vendor/{name}.o"]
        subprocess.run(command, input=f"int {name}(void) {{ return 0; }}", text=True, check=True)
    subprocess.run(["ar", "rc", "lib_camera.a", "camera.o"], cwd=project / "vendor", check=True)
    edit(project / "Makefile", "-pthread", "vendor/lib_camera.a vendor/lens.o -pthread -Wl,-Map=maps/net.map")
    write(project, {"src/network.o": "stale"})
    (result,) = api.build(project, ["x86"]).results
    assert result.build and result.exit_code == 0, result.error

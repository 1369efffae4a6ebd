"""Shared libraries among the user's files are found by the loader, however deep they lie."""

import shutil
from pathlib import Path

import pytest

from devprof import api
from devprof.board.user_libraries import UserLibraries
from devprof.formats import elf
from devprof.target.arch import ARCHES

pytestmark = pytest.mark.compiler

MIB = 1 << 20
DEEP = "int deep(void) { return 4 << 20; }"
PLUG = "#include <stdlib.h>\nint deep(void);\nvoid *work(void) { return malloc(deep()); }"
LINKED = "void *work(void);\nint main(void) { return !work(); }"
OPENER = """
#include <dlfcn.h>
int main(void) {
    void *plug = dlopen("libplug.so", RTLD_NOW);
    return !plug || !((void *(*)(void))dlsym(plug, "work"))();
}
"""


@pytest.fixture
def build(tmp_path, compile_c):
    """Makes sdk/lib/libplug.so, which needs sdk/lib/more/libdeep.so.1, and returns a program that uses it."""

    def build_with(compiler, source):
        more = tmp_path / "sdk/lib/more"
        more.mkdir(parents=True)
        shared = ("-shared", "-fPIC", f"-Wl,-rpath-link,{more}")
        real = compile_c(
            DEEP, *shared, "-Wl,-soname,libdeep.so.1", compiler=compiler, name="sdk/lib/more/libdeep.so.1.0"
        )
        (more / "libdeep.so.1").symlink_to(real.name)
        compile_c(PLUG, *shared, real, compiler=compiler, name="sdk/lib/libplug.so")
        links = (f"-L{more.parent}", "-lplug", shared[-1]) if source is LINKED else ()
        return compile_c(source, *links, compiler=compiler)

    return build_with


def heap_of(program, target, **options):
    (result,) = api.flash_and_measure(api.make_request(program, **options), [target]).results
    assert result.status == "ok", result.findings
    return result.heap.peak_bytes


@pytest.mark.parametrize("source", [LINKED, OPENER], ids=["linked", "opened"])
def test_on_this_machine_beside_the_users_own_search_path(tmp_path, here, build, source):
    program = build("gcc", source)
    assert heap_of(program, here, files=[tmp_path / "sdk"], env={"LD_LIBRARY_PATH": "/opt/none"}) >= 4 * MIB


def test_under_emulation(tmp_path, build):
    program = build("arm-linux-gnueabihf-gcc", LINKED)
    (target := tmp_path / "emulated.toml").write_text(f'extends = "armv7-neon-user"\nwork_root = "{tmp_path}/root"\n')
    assert heap_of(program, target, files=[tmp_path / "sdk/lib"]) >= 4 * MIB


def test_with_a_carried_loader(tmp_path, here, build):
    Path(here).write_text(Path(here).read_text() + 'runtime = "carried"\n')
    assert heap_of(build("gcc", LINKED), here, files=[tmp_path / "sdk"]) >= 4 * MIB


def test_which_folders_are_searched_and_what_the_libraries_need(tmp_path, build):
    program = build("gcc", LINKED)
    plug, deep = tmp_path / "sdk/lib/libplug.so", tmp_path / "sdk/lib/more/libdeep.so.1"
    other = Path(shutil.copy(plug, tmp_path / "other.so"))
    files = {
        "run/a/b/libplug.so": other,
        "run/a/libplug.so": plug,
        "run/c/libdeep.so.1": deep,
        "run/notes/about.source": tmp_path / "program.c",
        "run/rootfs/libc.so.6": other,
        "run/rootfs/libz.so.1": other,
    }
    libraries = UserLibraries(files, ARCHES["x86"].isa)
    assert libraries.folders == ["run/a", "run/c", "run/a/b"]
    assert libraries.found == {"libplug.so": plug, "libdeep.so.1": deep}
    assert "libdeep.so.1" in libraries.added_to(elf.needs_of(program)).libraries
    assert UserLibraries(files, ARCHES["armv7-neon"].isa).folders == []

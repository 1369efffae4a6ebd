"""Code is named through the toolchain's own addr2line."""

import shutil
import subprocess

import pytest
from support.cli import codes, finding, measure

from devprof.formats.binutils import SourceLine, parse_addr2line

SOURCE = """#include <memory>
namespace camera {
template <class T> __attribute__((noipa)) T *make_ring(int frames, const char *) {
  return std::make_unique<T[]>(frames).release();
}
}
int main(int count, char **words) { return !camera::make_ring<long>(count << 17, words[0]); }
"""


def largest_site(program, target):
    site = measure(program, "-t", target)["heap"]["sites"][0]
    return site["bytes"], site["function"], site["source"]


@pytest.mark.compiler
def test_a_function_is_demangled_and_its_line_is_found_past_inlined_headers(compile_c, here):
    program = compile_c(SOURCE, "-O2", compiler="g++")
    assert largest_site(program, here) == (1 << 20, "camera::make_ring<long>", f"{program}.cpp:4")


@pytest.mark.compiler
@pytest.mark.parametrize("way", ["debug link", "build id"])
def test_a_stripped_program_is_named_from_its_debug_file(compile_c, here, tmp_path, monkeypatch, way):
    source = (
        "#include <stdlib.h>\nstatic void *make(void) {\nreturn calloc(1, 5000);\n}\nint main() { return !make(); }"
    )
    program = compile_c(source, "-O0", "-Wl,--build-id=0xabcdef01")
    shutil.copy(program, tmp_path / "whole")
    subprocess.run(["strip", program], check=True)
    assert largest_site(program, here)[2] is None
    debug_file = tmp_path / ("program.debug" if way == "debug link" else ".build-id/ab/cdef01.debug")
    debug_file.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["objcopy", "--only-keep-debug", tmp_path / "whole", debug_file], check=True)
    if way == "debug link":
        subprocess.run(["objcopy", f"--add-gnu-debuglink={debug_file}", program], check=True)
    assert largest_site(program, here) == (5000, "make", f"{program}.c:3")


@pytest.mark.compiler
def test_split_dwarf_gives_lines_and_its_loss_is_said(compile_c, here, tmp_path):
    program = compile_c(SOURCE, "-O2", "-gsplit-dwarf", "-gdwarf-4", compiler="g++")
    (dwo,) = tmp_path.glob("*.dwo")
    dwo.rename(tmp_path / "hidden")
    result = measure(program, "-t", here)
    site = result["heap"]["sites"][0]
    assert (site["function"], site["source"]) == ("camera::make_ring<long>", None)
    assert "program" in finding(result, "split-dwarf-unread")["message"]
    (tmp_path / "hidden").rename(dwo)
    result = measure(program, "-t", here)
    assert result["heap"]["sites"][0]["source"] == f"{program}.cpp:4" and "split-dwarf-unread" not in codes(result)


def test_what_addr2line_prints():
    output = (
        "addr2line: DWARF error: can't find .debug_ranges section.\n"
        "0x0000000000001139: _ZN1A3getEv at /my dir/./a.h:7 (discriminator 2)\n"
        " (inlined by) main at /my dir/src/../a.cpp:12\n"
        "0x0000000000002000: nearest_symbol at ??:?\n"
        "0x0000000000003000: ?? ??:0\n"
    )
    assert parse_addr2line(output) == {
        0x1139: [SourceLine("_ZN1A3getEv", "/my dir/a.h:7"), SourceLine("main", "/my dir/a.cpp:12")]
    }

"""Each form of symbols and debug information names one call, whose functions and lines the source shows."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from devprof.board.copies import find_copies
from devprof.capture.naming import HostCopies, _name_addresses
from devprof.formats import binutils
from devprof.formats.debug_files import DebugInfo
from devprof.formats.symbols import symbols_of

pytestmark = pytest.mark.compiler

HEADER = """extern "C" void *malloc(__SIZE_TYPE__);
struct Ring { char *slots; long first, last, count, lost; double rate, delay;
  __attribute__((always_inline)) void reserve_all_slots() { slots = (char *)malloc(6 << 20); first = 1; } };
"""
SOURCE = """#include "ring.h"
extern "C" void exported(Ring *ring);
__attribute__((noinline)) static void fill(Ring *ring) { ring->reserve_all_slots(); }
void exported(Ring *ring) { fill(ring); ring->last = 2; }
"""
WHOLE = ("fill", [("Ring::reserve_all_slots", "ring.h:3"), ("fill", "cam.cpp:3")])
ON_BOARD = "/usr/lib/libcam.so"
STRIP = "objcopy --only-keep-debug libcam.so cam.dbg && strip libcam.so"
LINK = f"{STRIP} && objcopy --add-gnu-debuglink=cam.dbg libcam.so"
BY_ID = ".build-id/ab/cdef01.debug"


class Library:
    """A library whose debug information a test moves about. `call` is an address in its call of malloc."""

    def __init__(self, folder, flags="", compiler="g++", build_id="0xabcdef01"):
        self.folder, self.prefix = folder, compiler.removesuffix("g++") if "-" in compiler else ""
        folder.mkdir(exist_ok=True)
        (folder / "ring.h").write_text(HEADER)
        (folder / "cam.cpp").write_text(SOURCE)
        self.run(f"{compiler} -g -O1 -fPIC {flags} -c cam.cpp")
        self.run(f"{compiler} -shared -nostdlib -Wl,--build-id={build_id} cam.o -o libcam.so")
        self.build_id = symbols_of(folder / "libcam.so").build_id
        code = self.run(f"{self.prefix}objdump -d libcam.so").partition("fill")[2]
        self.call = next(int(line.split(":")[0], 16) for line in code.splitlines() if "<malloc@plt>" in line)

    def run(self, script):
        return subprocess.run(script, shell=True, cwd=self.folder, check=True, capture_output=True, text=True).stdout

    def move(self, name, destination):
        (self.folder / destination).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).rename(self.folder / destination)

    def names(self, *, sent=True, find_tool=None):
        def locate(path, build_id):
            copies = [self.folder / "libcam.so"] if sent and path == ON_BOARD else []
            return find_copies(path, build_id, copies, self.folder / "root")

        copies = HostCopies("", locate, find_tool or (lambda name: self.prefix + name))
        name = _name_addresses(locate(ON_BOARD, self.build_id), {self.call}, copies, with_lines=True)[self.call]
        return name.function, [(frame.function, os.path.basename(frame.source or "")) for frame in name.frames]


@pytest.mark.parametrize("version", [4, 5])
@pytest.mark.parametrize(
    "compiler", ["g++", "arm-linux-gnueabihf-g++", pytest.param("clang++", marks=pytest.mark.matrix)]
)
def test_split_dwarf_where_it_was_built_moved_and_packed(tmp_path, compiler, version):
    library = Library(tmp_path / "build", f"-gsplit-dwarf -gdwarf-{version}", compiler)
    assert library.names() == WHOLE
    library.folder = library.folder.rename(tmp_path / "moved")
    assert library.names() == WHOLE
    library.run("llvm-dwp cam.dwo -o libcam.so.dwp && rm cam.dwo")
    assert library.names() == WHOLE
    library.run(LINK.replace("objcopy", library.prefix + "objcopy").replace("strip", library.prefix + "strip"))
    assert library.names() == WHOLE
    library.run("rm libcam.so.dwp")
    assert library.names() == ("fill", [])


@pytest.mark.matrix
def test_clangs_dwarf_5_has_the_inlined_functions_of_its_dwarf_4(tmp_path):
    source = tmp_path / "words.cpp"
    source.write_text(
        "#include <map>\n#include <string>\nint main(int, char **v) { std::map<std::string, int> m; m[*v]++; }"
    )
    chains = []
    for version in (4, 5):
        program = tmp_path / f"words{version}"
        subprocess.run(["clang++", "-O2", f"-gdwarf-{version}", source, "-o", program], check=True)
        main = next(symbol for symbol in symbols_of(program).functions if symbol.name == "main")
        lines = binutils.source_lines(str, DebugInfo(program), range(main.start, main.end))
        chains.append([[line.place for line in chain[1:]] for chain in lines.values()])
    assert chains[0] == chains[1] and any(chains[0])


def test_split_dwarf_without_the_symbolizer_gives_no_line_of_another_function(tmp_path, monkeypatch):
    monkeypatch.setattr(binutils, "find_symbolizer", lambda: None)
    assert Library(tmp_path, "-gsplit-dwarf -gdwarf-4").names() == ("fill", [])


@pytest.mark.parametrize("build_id", ["0xabcdef01", "none"])
@pytest.mark.parametrize("place", ["", ".debug", "root/usr/lib/debug/{folder}"])
def test_a_debug_link_leads_to_the_debug_file(tmp_path, place, build_id):
    library = Library(tmp_path, build_id=build_id)
    library.run(LINK)
    library.move("cam.dbg", Path(place.format(folder=tmp_path), "cam.dbg"))
    assert library.names() == WHOLE


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_the_debug_file_of_another_build_names_nothing(tmp_path, build_id):
    library, other = Library(tmp_path, build_id=build_id), Library(tmp_path / "other", "-O2", build_id=build_id)
    library.run(LINK)
    other.run(f"{STRIP} && mv cam.dbg ..")
    assert library.names() == (None, [])


@pytest.mark.parametrize("place", ["usr/lib/.debug/cam.dbg", "usr/lib/debug/usr/lib/cam.dbg", f"usr/lib/debug/{BY_ID}"])
def test_a_library_of_the_board_is_named_from_the_sysroot(tmp_path, place):
    library = Library(tmp_path)
    library.run(LINK)
    library.move("libcam.so", f"root{ON_BOARD}")
    library.move("cam.dbg", f"root/{place}")
    assert library.names(sent=False) == WHOLE


def test_a_file_that_kept_its_symbols_gets_lines_from_its_debug_file(tmp_path):
    library = Library(tmp_path)
    library.run(STRIP.replace("strip", "strip --strip-debug"))
    library.move("cam.dbg", f"root/usr/lib/debug/{BY_ID}")
    assert library.names() == WHOLE


@pytest.mark.parametrize("method", ["zlib", "zlib-gnu", "zstd"])
def test_compressed_sections(tmp_path, method):
    library = Library(tmp_path)
    library.run(f"objcopy --compress-debug-sections={method} libcam.so")
    assert library.names() == WHOLE


def test_what_addr2line_cannot_read_goes_to_the_symbolizer(tmp_path):
    assert Library(tmp_path).names(find_tool=lambda name: "false" if name == "addr2line" else name) == WHOLE


@pytest.mark.parametrize(
    ("link", "place"),
    [
        ("/usr/lib/debug/.dwz/cam.debug", "root/usr/lib/debug/.dwz/cam.debug"),
        ("../../.dwz/cam.debug", "root/usr/lib/debug/.dwz/cam.debug"),
        ("/gone/cam.debug", None),
    ],
)
def test_the_file_that_dwz_made(tmp_path, link, place):
    library = Library(tmp_path)
    library.run(f"cp libcam.so twin.so && dwz -m common -M {link} libcam.so twin.so && {STRIP}")
    library.move("cam.dbg", f"root/usr/lib/debug/{BY_ID}")
    assert library.names() != WHOLE
    build_id = symbols_of(tmp_path / "common").build_id
    library.move("common", place or f"root/usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug")
    assert library.names() == WHOLE


def test_mini_debug_info_names_what_is_not_exported(tmp_path):
    library = Library(tmp_path)
    library.run(f"{STRIP} && objcopy -S -w -K '*fill*' cam.dbg mini && rm cam.dbg && xz mini")
    shutil.copy(tmp_path / "libcam.so", tmp_path / "stripped")
    library.run("objcopy --add-section .gnu_debugdata=mini.xz libcam.so")
    assert library.names() == ("fill", [])
    assert "exported" in [symbol.name for symbol in symbols_of(tmp_path / "libcam.so").functions]
    library.run("objcopy --add-section .gnu_debugdata=cam.cpp stripped libcam.so")
    assert library.names() == (None, [])


def test_exported_symbols_alone_lend_no_name_to_a_neighbour(tmp_path):
    (tmp_path / "first.h").write_text('extern "C" int first() { return 1; }')
    library = Library(tmp_path, "-fno-toplevel-reorder -include first.h")
    library.run("strip libcam.so")
    first = min(symbols_of(tmp_path / "libcam.so").functions)
    assert first.name == "first" and first.start < library.call
    assert library.names() == (None, [])


def test_names_are_cached_for_a_build_wherever_it_lies_but_not_for_another_with_its_id(tmp_path):
    library = Library(tmp_path / "build")
    assert library.names() == WHOLE
    library.folder = library.folder.rename(tmp_path / "moved")
    assert library.names(find_tool=lambda name: "false") == WHOLE
    library.run("sed -i '1s/^/\\n/' cam.cpp && g++ -g -O1 -fPIC -c cam.cpp")
    library.run(f"g++ -shared -nostdlib -Wl,--build-id=0x{library.build_id} cam.o -o libcam.so")
    assert library.names()[1][-1] == ("fill", "cam.cpp:4")


@pytest.mark.parametrize("missing", ["addr2line", "c++filt"])
def test_names_that_were_read_without_a_tool_are_read_again(tmp_path, monkeypatch, missing):
    monkeypatch.setattr(binutils, "find_symbolizer", lambda: None)
    library = Library(tmp_path)
    assert library.names(find_tool=lambda name: "false" if name == missing else name) != WHOLE
    assert library.names() == WHOLE

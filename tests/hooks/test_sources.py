"""Rules that the C sources keep to, checked without a compiler."""

import re
import shutil

import pytest

from devprof.build import firmware
from devprof.capture.names import is_hooks_file
from devprof.target.arch import ARCHES

ROOT = firmware.source_folder()
SOURCES = sorted(path for path in ROOT.rglob("*") if path.suffix in (".c", ".h", ".cpp", ".hpp"))
# The compiler's macros that say nothing of the architecture.
PORTABLE_MACROS = {"__cplusplus", "__GNUC__", "__ELF__", "_OPENMP"}


def code_of(path):
    return re.sub(r"/\*.*?\*/|//[^\n]*|\\\n", " ", path.read_text(), flags=re.DOTALL)


def architecture_dependence(code):
    """Returns the compiler's macros that the code tests, and its uses of registers and machine instructions."""
    conditions = " ".join(re.findall(r"^\s*#\s*(?:if|elif).*", code, re.MULTILINE))
    macros = set(re.findall(r"\b_\w+", conditions)) - PORTABLE_MACROS
    return macros | set(re.findall(r'\bregister \w+|__asm__ volatile\("[^"]|uc_mcontext\.\w+', code))


def test_only_the_arch_folder_depends_on_the_architecture():
    dependent = {path.relative_to(ROOT) for path in SOURCES if architecture_dependence(code_of(path))}
    assert {path.parts[0] for path in dependent} == {"arch"}, dependent


@pytest.mark.parametrize("machine", sorted({arch.isa.machine for arch in ARCHES.values()}))
def test_each_architecture_has_one_header_that_only_arch_h_includes(machine):
    assert (ROOT / f"arch/{machine}.h").is_file()
    assert [path.name for path in SOURCES if re.search(rf'["/]{machine}\.h"', code_of(path))] == ["arch.h"]


@pytest.mark.parametrize("changed", ["arch/arm.h", "arch/arm_exidx.c", "runner/engines/onnx.c", "baseline.cpp"])
def test_a_change_in_any_folder_misses_the_cache(tmp_path, monkeypatch, changed):
    copy = shutil.copytree(ROOT, tmp_path / "copy")
    monkeypatch.setattr(firmware, "source_folder", lambda: copy)
    before = firmware.version.__wrapped__()
    (copy / changed).write_text("")
    assert firmware.version.__wrapped__() != before


def test_the_host_knows_the_same_files_of_the_hooks_as_the_agent():
    header = (ROOT / "common/process_table.h").read_text()
    names = dict(re.findall(r'#define (DP_\w+_NAME) "(.*)"', header))
    paths = [f"/work/out/{names['DP_PROCESS_TABLE_NAME']}", f"/memfd:{names['DP_PROFILES_NAME']}"]
    assert all(map(is_hooks_file, [*paths, "/work/lib/devprof-hooks.so"]))
    assert not is_hooks_file(f"/work/run/{names['DP_PROCESS_TABLE_NAME']}")

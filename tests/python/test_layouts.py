"""The offsets by which the hooks read CPython, against each version's own headers."""

import re
import shutil
import subprocess

import pytest

from devprof.build import firmware

pytestmark = pytest.mark.compiler

CHECKS = r"""
#define Py_BUILD_CORE 1
#include <Python.h>
#include <stddef.h>
#include "python_layouts.h"
#define V PY_MINOR_VERSION
#if V < 11
#include <frameobject.h>
#elif V < 14
#include <internal/pycore_frame.h>
#else
#include <internal/pycore_interpframe_structs.h>
#endif
#define IS(field, value) \
  void wrong_##field(void) __attribute__((error(#field))); \
  if (dp_python_layouts[V - DP_OLDEST_PYTHON].field != (value)) wrong_##field();
#define FRAME(field) offsetof(_PyInterpreterFrame, field)
#define CODE(field) offsetof(PyCodeObject, field)
void check(void) {
#if V < 11
  IS(thread_frame, offsetof(PyThreadState, frame))
  IS(previous, offsetof(PyFrameObject, f_back)) IS(code, offsetof(PyFrameObject, f_code))
  IS(instruction, offsetof(PyFrameObject, f_lasti)) IS(locals, offsetof(PyFrameObject, f_localsplus))
  IS(code_size, sizeof(PyCodeObject))
#else
  IS(previous, FRAME(previous)) IS(locals, FRAME(localsplus)) IS(code_size, CODE(co_code_adaptive))
#endif
#if V >= 10 && V <= 12
  IS(thread_c_frame, offsetof(PyThreadState, cframe))
#endif
#if V == 11 || V == 12
  IS(c_frame_frame, offsetof(_PyCFrame, current_frame)) IS(code, FRAME(f_code)) IS(instruction, FRAME(prev_instr))
#elif V > 12
  IS(thread_frame, offsetof(PyThreadState, current_frame))
  IS(code, FRAME(f_executable)) IS(instruction, FRAME(instr_ptr))
#endif
#if V >= 12
  IS(owner, FRAME(owner))
#endif
#if V == 9
  IS(line_table, CODE(co_lnotab))
#else
  IS(line_table, CODE(co_linetable))
#endif
  IS(file, CODE(co_filename)) IS(name, CODE(co_name)) IS(first_line, CODE(co_firstlineno))
  IS(ascii, sizeof(PyASCIIObject)) IS(compact, sizeof(PyCompactUnicodeObject))
}
"""
WORD_SIZES = r"(#define (?:SIZEOF|ALIGNOF)_(?:LONG|VOID_P|SIZE_T|UINTPTR_T|PTHREAD_T)) 8"


@pytest.mark.parametrize("compiler", ["gcc", "aarch64-linux-gnu-gcc", "arm-linux-gnueabihf-gcc"])
def test_the_offsets_are_those_of_the_headers(python, compiler, tmp_path):
    asked = [python, "-c", "import sysconfig; print(sysconfig.get_path('include'))"]
    headers = shutil.copytree(subprocess.check_output(asked, text=True).strip(), tmp_path / "include")
    # Debian's only includes the one for the architecture.
    configuration = subprocess.check_output(
        ["gcc", "-E", "-dM", "-undef", "-D__linux__", "-D__x86_64__", "-D__LP64__", headers / "pyconfig.h"], text=True
    )
    lines = [line for line in configuration.splitlines() if not re.match(r"#define (__|HAVE_(GCC_ASM|CRYPT))", line)]
    configuration = "\n".join(lines)
    if compiler.startswith("arm"):
        configuration = re.sub(WORD_SIZES, r"\1 4", configuration)
    (headers / "pyconfig.h").write_text(configuration)
    command = [compiler, "-O2", "-w", f"-I{headers}", f"-I{firmware.source_folder()}/hooks", "-c", "-xc", "-"]
    done = subprocess.run([*command, "-o", tmp_path / "checks.o"], input=CHECKS, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
